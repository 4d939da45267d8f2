import gc
import time
from pathlib import Path

from django.conf import settings
from django.db import connection
from django.db.backends.base.base import BaseDatabaseWrapper

from django_periodic import job
from tests.project.jobs import witness


@job(name="wait_for_file")
def wait_for_file(name):
    witness()
    while not Path(name).exists():
        time.sleep(0.02)
    Path(f"{name}.seen").touch()
    return "the true outcome"


@job(name="describe_connection")
def describe_connection(release):
    """Holds its connection, and keeps using it, until that file exists."""
    with connection.cursor() as cursor:
        ask = "SELECT pid, ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
        [(server_process, is_encrypted)] = cursor.execute(ask).fetchall()
        witness(server_process=server_process, is_encrypted=is_encrypted)
        while not Path(release).exists():
            assert cursor.execute(ask).fetchall() == [(server_process, is_encrypted)]
            time.sleep(0.02)


@job(name="count_kept_queries")
def count_kept_queries():
    for _ in range(10):
        connection.cursor().execute("SELECT 1")
    every_threads = (o for o in gc.get_objects() if issubclass(type(o), BaseDatabaseWrapper))
    witness(debug=settings.DEBUG, kept=max(len(each.queries_log) for each in every_threads))
