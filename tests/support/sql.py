from django.db import connection


def execute(statement, *params):
    """Raw SQL, in which `ENTRY` stands for the table of entries."""
    with connection.cursor() as cursor:
        cursor.execute(statement.replace("ENTRY", "django_periodic_entry"), params)
