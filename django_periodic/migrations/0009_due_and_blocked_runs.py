from django.db import migrations

import django_periodic.models.columns


class Migration(migrations.Migration):
    dependencies = [
        ("django_periodic", "0008_days_moved"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="run",
            index=django_periodic.models.columns.StartableIndex(
                fields=["status", "cancel_requested", "due_at"], name="periodic_run_due"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=django_periodic.models.columns.BlockedIndex(
                fields=["status", "lane", "entry", "is_patient", "id"], name="periodic_run_blocked"
            ),
        ),
    ]
