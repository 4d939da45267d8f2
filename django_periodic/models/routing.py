"""Which database holds the tables, and how its nodes hear of a change."""

from django.apps import apps
from django.db import connections, router

from django_periodic.core.conf import get_settings

CHANNEL = "django_periodic"


def primary() -> str:
    """The alias that is written to. Decisions read from it too, since a replica may lag."""
    return router.db_for_write(apps.get_model("django_periodic", "Entry"))


def wake_nodes(alias: str) -> None:
    """Have nodes tick as soon as the current transaction commits, where the database can."""
    connection = connections[alias]
    if connection.vendor == "postgresql" and get_settings().notify:
        with connection.cursor() as cursor:
            cursor.execute(f"NOTIFY {CHANNEL}")
