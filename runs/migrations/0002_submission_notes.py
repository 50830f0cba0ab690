from django.db import migrations

import runs.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="submission_notes",
            field=runs.models.fields.ExactJSON(default=list),
        ),
    ]
