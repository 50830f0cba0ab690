from django.db import migrations

import runs.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0002_tolerances_and_aliases"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="submission_notes",
            field=runs.models.fields.ExactJSON(default=list),
        ),
    ]
