import django.db.models.deletion
from django.db import migrations, models

import django_periodic.fields


class Migration(migrations.Migration):
    dependencies = [
        ("shop", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Supplier",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=100, unique=True)),
                ("email", models.EmailField(max_length=254)),
                ("zone", models.CharField(max_length=64)),
                (
                    "country",
                    models.CharField(help_text="Nothing is ordered on its holidays.", max_length=2),
                ),
                (
                    "takes_orders",
                    django_periodic.fields.ScheduleField(
                        default="every day at 09:00",
                        max_length=200,
                        min_interval="1h",
                        timezone_field="zone",
                    ),
                ),
                ("active", models.BooleanField(default=True)),
            ],
        ),
        migrations.AddField(
            model_name="product",
            name="on_order",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="product",
            name="supplier",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                to="shop.supplier",
            ),
        ),
    ]
