import pytest
from django.db import connection

from django_periodic.models import Entry
from tests.admin.pages import edit, make_entry, update, url

pytestmark = pytest.mark.slow


def test_a_schedule_changed_in_the_admin_by_update_or_by_sql_takes_effect(processes, admin_client):
    def by_sql(entry):
        with connection.cursor() as cursor:
            query = "UPDATE django_periodic_entry SET schedule = %s WHERE id = %s"
            cursor.execute(query, ["every 200ms", entry.pk])

    changes = {
        "admin": lambda entry: edit(admin_client, entry, schedule="every 200ms"),
        "update": lambda entry: update(entry, schedule="every 200ms"),
        "sql": by_sql,
    }
    entries = [make_entry(name, schedule="at 2099-01-01 00:00") for name in changes]
    processes.runbeat()
    processes.wait_for(lambda: not Entry.objects.filter(next_run_at=None).exists())
    for entry in entries:
        assert not processes.starts(entry.name)
        changes[entry.name](entry)
        processes.wait_for(lambda name=entry.name: len(processes.starts(name)) >= 2)


@pytest.mark.parametrize("atomic_requests", [False, True])
def test_edits_get_through_beside_a_busy_scheduler(
    processes, admin_client, monkeypatch, atomic_requests
):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", atomic_requests)
    entry, *_ = (make_entry(str(n), schedule=f"every {100 + 7 * n}ms") for n in range(8))
    processes.runbeat()
    for number in range(15):
        admin_client.post(url("entry_change", entry), {"priority": number, "enabled": "on"})
        assert Entry.objects.get(pk=entry.pk).priority == number
        assert admin_client.post(url("entry_run", entry)).status_code == 302
