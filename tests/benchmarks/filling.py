"""Fills our tables fast: the real planner makes a few rows, and the database multiplies them."""

import functools
import math
from datetime import timedelta
from zoneinfo import ZoneInfo, available_timezones

from django.db import connection, transaction
from django.db.models import Min

from django_periodic import clock
from django_periodic.core.policies import Policy
from django_periodic.core.validation import ENTRY_FIELDS
from django_periodic.engine.planning import JUST_BEFORE, EntryState
from django_periodic.engine.runs import new_run
from django_periodic.models import Entry, Run
from django_periodic.models.edits import FINGERPRINT
from django_periodic.models.records import columns_of, lane_of
from django_periodic.models.timing import Timing

_DISTINCT_RUNS = 1000


@functools.cache
def _zones():
    return sorted(zone for zone in available_timezones() if "/" in zone)


def _timing(group, index):
    entry = group.entry(index)
    if group.rule == "cron":
        zone = _zones()[index % len(_zones())]
        local = entry.due.astimezone(ZoneInfo(zone))
        return {"schedule": f"{local.minute} {local.hour} * * *", "timezone": zone}
    return {"schedule": f"every {group.every:g}s", "starts_at": entry.last_run}


def _planned_entry(group, index, job):
    entry = group.entry(index)
    fields = {"name": entry.name, "job": job, "args": [entry.name], **_timing(group, index)}
    row = Entry(**fields | (group.fields or {}))
    plan = EntryState({name: getattr(row, name) for name in ENTRY_FIELDS}, 0)
    plan.replan(entry.due - JUST_BEFORE, entry.due)
    assert plan.next_run_at == entry.due, f"{entry} is planned as {plan}"
    for name in ("next_run_at", "delay_ms", "changed_at", "planned_grid"):
        setattr(row, name, getattr(plan, name))
    row.lane = lane_of(row.job, plan.policy)
    row.claimed_through = row.last_run_at = entry.last_run
    row.planned_at, row.last_status, row.run_count = clock.now(), "succeeded", 1
    row.last_success_for, row.noted_run_count = entry.last_run, 1
    row.logged_timing = Timing.of_row(vars(row)).to_json()
    return row


def _numbers(count):
    """A table of `k` from 1 to at least count - 1, in SQL that every database takes."""
    digits = " UNION ALL ".join(f"SELECT {digit} AS d" for digit in range(10))
    places = range(len(str(count - 1)))
    total = " + ".join(f"p{place}.d * {10**place}" for place in places)
    tables = " CROSS JOIN ".join(f"({digits}) p{place}" for place in places)
    return f"(SELECT {total} AS k FROM {tables} WHERE {total} BETWEEN 1 AND {count - 1}) numbers"


def _multiply(model, originals, count, changed, derived):
    """Store the originals, and copies of them to make `count` rows in all.

    `changed` gives columns as SQL in the copy's number `{n}`; `derived`, in its other columns.
    """
    table, quote = model._meta.db_table, connection.ops.quote_name
    model.objects.bulk_create(originals, batch_size=500)
    first, last = originals[0].pk, originals[-1].pk
    assert last - first + 1 == len(originals), "copies are numbered by consecutive ids"
    if count > len(originals):
        n = f"(k * {len(originals)} + id - {first})"
        fields = model._meta.concrete_fields
        names = [field.column for field in fields if not (field.primary_key or field.generated)]
        copied = (
            f"{changed.get(name, quote(name)).format(n=n)} AS {quote(name)}" for name in names
        )
        with connection.cursor() as cursor:
            cursor.execute(
                f"INSERT INTO {table} ({', '.join(map(quote, names))})"
                f" SELECT {', '.join(derived.get(name, quote(name)) for name in names)} FROM ("
                f" SELECT {', '.join(copied)}"
                f" FROM {_numbers(math.ceil(count / len(originals)))} CROSS JOIN {table}"
                f" WHERE id BETWEEN {first} AND {last} AND {n} < {count}) {table}"
            )


def _fingerprint_sql():
    query = Entry.objects.all().query
    return query.get_compiler(connection=connection).compile(FINGERPRINT.resolve_expression(query))[
        0
    ]


@transaction.atomic
def fill_entries(group, job):
    """Entries as they stand after a normal run: planned, and with nothing left to replan."""
    if not group.count:
        return
    originals = [_planned_entry(group, i, job) for i in range(min(group.phases, group.count))]
    name = f"'{group.prefix}' || {{n}}"
    if connection.vendor == "mysql":
        name = f"CONCAT('{group.prefix}', {{n}})"
    array = "JSONB_BUILD_ARRAY" if connection.vendor == "postgresql" else "JSON_ARRAY"
    changed = {"name": name, "args": f"{array}({name})"}
    _multiply(Entry, originals, group.count, changed, {"planned_from": _fingerprint_sql()})
    stored = Entry.objects.filter(pk__range=(originals[0].pk, originals[-1].pk))
    stored.update(planned_from=FINGERPRINT)
    assert not Entry.objects.filter(needs_planning__isnull=False).exists()


def _runs(count, job, first_due, **columns):
    """Runs that are due a second apart."""
    instants = (first_due + timedelta(seconds=i) for i in range(min(count, _DISTINCT_RUNS)))
    common = {"job": job, "args": ["run"], "kwargs": {}, "policy": Policy(), **columns}
    return [Run(**columns_of(new_run(scheduled_for=at, due_at=at, **common))) for at in instants]


def fill_history(count, job, age):
    """Finished runs, of as many stored entries as it takes to give each a thousand."""
    first = Entry.objects.aggregate(first=Min("id"))["first"]
    ended = {"trigger": "schedule", "status": "succeeded", "is_scheduled": True, "entry_id": first}
    originals = _runs(count, job, clock.now() - age, **ended)
    for run in originals:
        run.started_at = run.finished_at = run.due_at
    _multiply(Run, originals, count, {"entry_id": "entry_id + k"}, {})


def fill_calls(count, job, first_due):
    _multiply(Run, _runs(count, job, first_due, trigger="call"), count, {}, {})
