"""No value in any column of any row stops the other entries, the alerts or the pages.

TEST_SEED combines the values differently, and TEST_PAGES=999 opens the page of every row.
"""

import logging
import math
import os
import random
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import cycle

import pytest
from django.apps import apps
from django.db import DatabaseError, connection, transaction

from django_periodic.core.conf import get_settings
from django_periodic.explaining import explain
from django_periodic.models import (
    Calendar,
    Deployment,
    Entry,
    Environment,
    Family,
    Halt,
    Incident,
    Node,
    Period,
    Run,
    Token,
    UnsentAlert,
)
from django_periodic.monitoring.alerts import send_alerts
from tests.admin.pages import inputs, text, url
from tests.faults.scenes import FAILING, only_on
from tests.management.conftest import periodic
from tests.monitoring.conftest import ADMINS
from tests.project import jobs
from tests.support.sql import execute

SEED, PAGES = os.environ.get("TEST_SEED", "1"), int(os.environ.get("TEST_PAGES", "2"))
BRISK = {
    "heartbeat": timedelta(seconds=10),
    "dead_after": timedelta(seconds=30),
    "concurrency": 200,
}

NUMBERS = [0, -1, 1, 3, 2**31 - 1, -(2**31), 2**63 - 1, -(2**63)]
#: By the kind of column, as SQL literals. Those that a database refuses are passed over.
EXTREMES = {
    "DateTimeField": [
        *("'0001-01-01 00:00:00'", "'9999-12-31 23:59:59.999999'", "'1969-12-31 23:59:59'"),
        *("'infinity'", "'-infinity'", "'20000-01-01'", "'0044-03-15 BC'"),
        *("'0000-00-00 00:00:00'", "'2026-13-45 00:00:00'", "'2026-00-10 00:00:00'"),
    ],
    "DurationField": [*NUMBERS, "'-5 seconds'", "'178000000 years'", "'-178000000 years'"],
    "JSONField": [
        *("'null'", "'7'", "'\"text\"'", "'[[]]'", "'{\"a\": {}}'", "'[1e999]'", "'not json'"),
        *(f"'{'[' * 2000}{']' * 2000}'", f"'[{'9' * 5000}]'", '\'{"backend": [], "later": 1}\''),
        *('\'{"expires": "x", "starts_at": 5, "backend": "later"}\'', "'[\"\\ud800\"]'"),
    ],
    "CharField": ["''", "' '", "'zzzzzzzzzz'", "'é😀%%s{0}'", "'<b>\n''\"'", "'running'"],
    "BooleanField": ["true", "false", 7],
}
EXTREMES["TextField"] = [*EXTREMES["CharField"], f"'{'x' * 100_000}'"]
#: SQLite takes any value in any column.
WRONG_TYPES = ["'few'", "x'00ff'", 1.5, "9e999", -7] if connection.vendor == "sqlite" else []


def extremes(field):
    """The values for one column, in a seeded order."""
    values = [*EXTREMES.get(field.get_internal_type(), NUMBERS), *WRONG_TYPES]
    values += ["NULL"] * field.null
    if field.primary_key:  # with the largest key, no table can take another row
        values.remove(2**63 - 1)
    return random.Random(f"{SEED} {field}").sample(values, len(values))


COLUMNS = {
    model: {field: extremes(field) for field in model._meta.concrete_fields if not field.generated}
    for model in apps.get_app_config("django_periodic").get_models()
    if model is not Environment  # any row in that table is meant to stop the node
}
ROUNDS = max(len(values) for fields in COLUMNS.values() for values in fields.values())


def spoil(model, ids, turn):
    """Give each of these rows an extreme value in a different column."""
    columns = COLUMNS[model].items()
    for pk, (field, values) in zip(ids, cycle(columns)):
        column, value = connection.ops.quote_name(field.column), values[turn % len(values)]
        with suppress(DatabaseError), transaction.atomic():
            execute(f"UPDATE {model._meta.db_table} SET {column} = {value} WHERE id = %s", pk)
            yield field


def make_rows(start_node, settings, clock):
    """Make a row for each column, in each state that a row can be in. Their node is then dead."""
    entries, runs = range(len(COLUMNS[Entry])), range(len(COLUMNS[Run]))
    entry = {"job": "fail", "schedule": "every 10s", "retries": 1, "retry_delay": 1}
    settings.PERIODIC = {"SCHEDULE": {f"bad{number}": entry for number in entries}}
    dead = start_node(**BRISK)
    groups = [[jobs.sleep.enqueue(1000).pk for _ in runs], [jobs.add.enqueue(1).pk for _ in runs]]
    jobs.limited.enqueue()
    dead.run_for(12)
    bad = list(Entry.objects.all())
    groups.append([jobs.fail_until.enqueue(2).pk for _ in runs])
    groups.append([bad[number].run_now().pk for number in runs])
    jobs.limited.enqueue()
    now = clock.now()
    for number in range(1, len(COLUMNS[Node]) + 1):
        Node.objects.create(
            id=100 + number,
            pid=1,
            started_at=now,
            last_tick_at=now,
            alive_until=now + BRISK["dead_after"] * 9,
        )
        Deployment.objects.create(id=100 + number, rank=0, last_seen_at=now)
    yield Entry, [entry.pk for entry in bad]
    yield from ((Run, ids) for ids in groups)
    for model in (Node, Deployment):
        yield model, range(101, 101 + len(COLUMNS[model]))
    yield Token, [Token.objects.get().pk] * 2
    about = {"entry_id": bad[0].pk, "run_id": groups[1][0], "summary": "s"}
    made = [(Period, {"entry_id": key, "until": now}) for key in (None, bad[0].pk)]
    made += [(Halt, {"since": now, "until": now, "is_lifted": True})]
    made += [(UnsentAlert, about | {"kind": "failing", "mail_from": now})]
    for kind in ("stuck", "retired", "call_failed", "call_stranded"):
        made.append((Incident, about | {"kind": kind, "job": "add", "occurred_at": now}))
    for model, fields in made:
        yield model, [model.objects.create(**fields).pk for _ in COLUMNS[model]]
    for model in (Calendar, Family):
        names = [f"{model.__name__}{number}" for number in range(len(COLUMNS[model]))]
        yield model, [model.objects.create(name=name).pk for name in names]


def open_pages(client, rng):
    for name in ("entry_changelist", "entry_overview", "node_changelist"):
        assert client.get(url(name)).status_code == 200
    spoiled_runs = Run.objects.filter(pk__gt=0).exclude(trigger="schedule")
    for page in range(math.ceil(Run.objects.count() / 50))[-6:]:  # the spoiled runs are the oldest
        assert client.get(url("run_changelist"), {"p": page + 1}).status_code == 200
    for rows in (list(Entry.objects.all()), list(spoiled_runs), list(Node.objects.all())):
        for row in rng.sample(rows, min(PAGES, len(rows))):
            assert client.get(url(f"{row._meta.model_name}_change", row)).status_code in (200, 302)
    for entry in Entry.objects.all()[:: 1 + len(COLUMNS[Entry]) // (4 * PAGES)]:
        assert explain(entry).text
    for command in (["list"], ["list", "--json"], ["history", "-n999"], ["export"]):
        assert periodic(*command).status == 0
    assert periodic("history", "-n999", "--json").status == periodic("health").status == 0


@pytest.mark.parametrize(
    "turn", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, ROUNDS))]
)
def test_extreme_values_in_every_column_harm_only_their_own_rows(
    turn, start_node, clock, settings, admin_client, caplog
):
    caplog.set_level(logging.CRITICAL, "django_periodic.runs")
    made = list(make_rows(start_node, settings, clock))
    spoiled = {field for model, ids in made for field in spoil(model, ids, turn)}
    assert len(spoiled) > 30
    open_pages(admin_client, rng := random.Random(f"{SEED} {turn}"))

    Entry.objects.create(name="good", job="note", schedule="every 10s")
    calls = {
        job.enqueue(*args).pk for job, *args in ((jobs.add, 1), (jobs.sleep, 1), (jobs.limited,))
    }
    node = start_node(**BRISK)
    node.run_for(40)  # long enough to recover the other node's runs
    settings.ADMINS = ADMINS
    for _ in range(2):
        send_alerts(get_settings(), clock.now())
    open_pages(admin_client, rng)

    assert node.slots("good") == ["00:00:20", "00:00:30", "00:00:40", "00:00:50"]
    assert calls <= {run.id for run in node.runs()}
    assert Run.objects.filter(job="sleep", status="lost").count() >= len(COLUMNS[Run]) - 8
    assert Entry.objects.filter(alerted="failing").count() >= len(COLUMNS[Entry]) - 8
    assert FAILING not in caplog.text
    assert "maintenance task failed" not in caplog.text
    assert "Could not mail" not in caplog.text


BAD_PAUSE_ENDS = {"postgresql": ["'-infinity'"], "mysql": ["'0000-00-00'"], "sqlite": ["'0'"]}


@pytest.mark.parametrize("value", ["'0001-01-01 00:00:00'", *BAD_PAUSE_ENDS[connection.vendor]])
def test_a_pause_with_an_impossible_end_is_broken_and_named_until_it_is_mended(node, value, caplog):
    for name in ("bad", "good"):
        Entry.objects.create(name=name, job="note", schedule="every 10s")
    Entry.objects.filter(name="bad").pause()
    node.tick()
    execute(f"UPDATE ENTRY SET paused_until = {value} WHERE name = 'bad'")
    node.run_for(10)
    assert Entry.objects.with_state().get(name="bad").state == "broken"
    assert "Entry 'bad' is broken: paused_until: " in caplog.text

    Entry.objects.update(paused_until=None)
    node.run_for(10)
    assert Entry.objects.with_state().get(name="bad").state == "paused"
    assert (node.slots("bad"), node.slots("good")) == ([], ["00:00:10", "00:00:20"])


def test_an_unreadable_end_is_alerted_and_can_be_mended_in_the_admin(
    node, admin_client, settings, mailoutbox
):
    entry = Entry.objects.create(name="e", job="note", schedule="every 10s")
    value = {"postgresql": "infinity", "mysql": "2027-00-00", "sqlite": "soon"}[connection.vendor]
    execute("UPDATE ENTRY SET ends_at = %s", value)
    node.run_for(5)
    send_alerts(get_settings(), node.clock.now())
    assert Entry.objects.get().alerted == "failing"
    assert "cannot be read as a time" in text(admin_client.get(url("entry_changelist")))
    assert "cannot be read as a time" in periodic("list").out

    form = inputs(admin_client.get(url("entry_change", entry)))
    assert form["ends_at"] == "unreadable"
    assert admin_client.post(url("entry_change", entry), form | {"ends_at": ""}).status_code == 302
    node.run_for(5)
    assert node.slots() == ["00:00:10"]


def test_the_first_and_the_last_time_that_python_holds_are_read_back_as_they_are(db):
    first, last = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
    Entry.objects.create(name="e", job="note", schedule="@daily", starts_at=first, ends_at=last)
    assert Entry.objects.values_list("starts_at", "ends_at").get() == (first, last)


@only_on("sqlite")
def test_a_due_time_with_an_offset_holds_up_no_other_run(node):
    later, good = jobs.note.enqueue(), jobs.note.enqueue()
    update = "UPDATE django_periodic_run SET due_at = '2027-01-03 23:00:00-05:00' WHERE id = %s"
    execute(update, later.pk)
    node.run_for(5 * 3600)
    assert [run.id for run in node.runs()] == [good.pk, later.pk]
    assert node.start_times() == ["00:00:00", "04:00:00"]


@contextmanager
def refusing(table, condition):
    """Have the database refuse rows that meet a condition, as a constraint of the user's would."""
    execute(f"ALTER TABLE django_periodic_{table} ADD CONSTRAINT refusal CHECK (NOT ({condition}))")
    try:
        yield
    finally:
        execute(f"ALTER TABLE django_periodic_{table} DROP CONSTRAINT refusal")


@only_on("postgresql", "mysql")
def test_rows_that_the_database_refuses_are_set_aside_and_their_batch_goes_on(halting, clock):
    for number in range(20):
        Entry.objects.create(name=f"e{number}", job="note", schedule="every 10s")
    node = halting(concurrency=50)
    calls = [jobs.add.using(countdown=10, priority=n).enqueue(n) for n in range(5)]
    refused = (
        "entry_name = 'e7' OR (priority = 3 AND status = 'running') OR output LIKE 'adding 1%%'"
    )
    with refusing("run", refused):
        clock.advance(timedelta(seconds=10))
        node.tick()

    assert node.is_well
    assert len(node.stepped.runs()) == 19 + 4
    assert Entry.objects.exclude(error="").get(error__contains="refusal").name == "e7"
    stored = [Run.objects.get(pk=call.pk) for call in calls]
    assert [run.status for run in stored] == ["succeeded"] * 3 + ["failed", "succeeded"]
    assert ["refusal" in run.reason for run in stored] == [False, True, False, True, False]

    Entry.objects.filter(name="e7").update(priority=1)
    node.tick()
    assert node.stepped.slots("e7") == ["00:00:10"]


@pytest.mark.parametrize("depth", [101, 600])
def test_arguments_that_are_nested_too_deeply_to_copy_fail_only_their_run(node, depth):
    bad, good = jobs.note.enqueue(), jobs.note.enqueue()
    execute(
        "UPDATE django_periodic_run SET args = %s WHERE id = %s", "[" * depth + "]" * depth, bad.pk
    )
    node.tick()
    assert "not a JSON list" in Run.objects.get(pk=bad.pk).error
    assert Run.objects.get(pk=good.pk).status == "succeeded"
