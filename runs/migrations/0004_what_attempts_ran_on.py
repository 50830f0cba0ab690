from typing import Any

import django.db.models.deletion
from django.db import migrations, models

import runs.models.fields


def count_reused_units(apps: Any, _: Any) -> None:
    reused = apps.get_model("runs", "Attempt").objects.filter(outcome="succeeded", cached_from__isnull=False)
    by_task: dict[int, dict[str, int]] = {}
    counted = (
        reused.order_by("cached_from").values_list("lease__task", "cached_from").annotate(models.Count("id"))
    )
    for task, run, units in counted:
        by_task.setdefault(task, {})[str(run)] = units
    for task, counts in by_task.items():
        apps.get_model("runs", "Task").objects.filter(id=task).update(reused=counts)


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0003_submission_notes"),
    ]

    operations = [
        migrations.AddField(
            model_name="attempt",
            name="platform",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="runs.platform",
            ),
        ),
        migrations.AddField(
            model_name="platform",
            name="dependencies",
            field=runs.models.fields.ExactJSON(null=True),
        ),
        migrations.AddField(
            model_name="task",
            name="reused",
            field=runs.models.fields.ExactJSON(null=True),
        ),
        migrations.RunPython(count_reused_units, migrations.RunPython.noop),
    ]
