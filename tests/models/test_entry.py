import json
from datetime import UTC, datetime, timedelta

import pytest
from django.core.exceptions import ValidationError
from django.db import DatabaseError, connection, models

from django_periodic import ScheduleError
from django_periodic.models import Entry, Node, Run

pytestmark = pytest.mark.django_db


def build(**fields):
    return Entry(**{"name": "e", "job": "note", "schedule": "every 5m", **fields})


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


REFUSED = [
    ({"name": ""}, "name", "required"),
    ({"name": "x" * 192}, "name", "the limit is 191"),
    ({"name": "a\nb"}, "name", "not one line"),
    ({"description": "a\0"}, "description", "NUL"),
    ({"schedule": "0 0 31 2 *"}, "schedule", "never"),
    ({"schedule": "*/90 * * * *"}, "schedule", "every 90m"),
    ({"schedule": "1," * 600}, "schedule", "1,000"),
    ({"schedule": "at 2020-01-01 09:00"}, "schedule", "is in the past"),
    ({"timezone": "Europe/Berln"}, "timezone", "Europe/Berlin"),
    ({"job": "ad"}, "job", 'Did you mean "add"?'),
    ({"job": "doubel"}, "job", 'Did you mean "tests.project.tasks.double"?'),
    ({"job": "clearsessions"}, "job", 'Did you mean "command:clearsessions"?'),
    ({"job": "os.system"}, "job", "No job is named"),
    ({"job": "command:flush"}, "job", 'PERIODIC["COMMANDS"]'),
    ({"job": "command:check", "args": ["--nope"]}, "args", "unrecognized arguments: --nope"),
    ({"job": "command:check", "args": ["--help"]}, "args", "would not run"),
    ({"job": "command:check", "kwargs": {"nope": 1}}, "kwargs", "Unknown option(s)"),
    ({"args": "seven"}, "args", "not a JSON list"),
    ({"args": {}}, "args", "not a JSON list"),
    ({"kwargs": []}, "kwargs", "not a JSON object"),
    ({"kwargs": {1: 2}}, "kwargs", "is not text"),
    ({"args": [{1}]}, "args", "is a set"),
    ({"args": [float("inf")]}, "args", "not a JSON number"),
    ({"args": ["a\0"]}, "args", "NUL"),
    ({"args": nested(33)}, "args", "32 levels"),
    ({"args": ["é" * 33_000]}, "args", "64 KB"),
    ({"args": [[[[0] * 1000] * 1000] * 1000]}, "args", "64 KB"),
    ({"job": "add"}, "args", "missing a required argument: 'a'"),
    ({"job": "add", "kwargs": {"aa": 1}}, "kwargs", "unexpected keyword argument 'aa'"),
    ({"starts_at": "2027-02-01", "ends_at": "2027-01-01"}, "ends_at", "before the start"),
    ({"timeout": "5m", "backend": "thread"}, "timeout", "A thread cannot be killed"),
    ({"timeout": 0}, "timeout", "zero"),
    ({"overlap": "replace", "backend": "thread"}, "overlap", 'needs "process"'),
    ({"catch_up": "al"}, "catch_up", 'Did you mean "all"?'),
    ({"jitter": "soon"}, "jitter", "soon"),
    ({"options": {"queue": "x"}}, "options", "has no use for queue"),
    ({"options": {"priority": "9"}, "backend": "celery"}, "options", "must be of type int"),
]


@pytest.mark.parametrize(("fields", "field", "message"), REFUSED, ids=[m for *_, m in REFUSED])
def test_save_and_full_clean_name_the_field_and_the_cause(fields, field, message):
    for attempt in (build(**fields).save, build(**fields).full_clean):
        with pytest.raises(ValidationError) as error:
            attempt()
        assert list(error.value.message_dict) == [field]
        assert message in error.value.message_dict[field][0]
    assert not Entry.objects.exists()


def test_a_bad_schedule_is_also_a_schedule_error():
    with pytest.raises(ScheduleError, match="schedule: "):
        build(schedule="0 24 * * *").save()


def test_values_are_stored_in_one_form_however_they_were_given(settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    build(
        schedule=timedelta(minutes=90),
        args=(None, nested(31)),
        kwargs={"id": 39},
        timeout="1h30m",
        jitter=2.5,
        starts_at=datetime(2027, 1, 1, 9),
    ).save()
    entry = Entry.objects.get()
    assert (entry.schedule, entry.timezone) == ("every 1h30m", "Asia/Tokyo")
    assert (entry.args, entry.kwargs) == ([None, nested(31)], {"id": 39})
    assert (entry.timeout, entry.jitter) == (timedelta(minutes=90), timedelta(seconds=2.5))
    assert entry.starts_at == datetime(2027, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("fields", "backend"),
    [
        ({}, "thread"),
        ({"timeout": 5}, "process"),
        ({"overlap": "replace"}, "process"),
        ({"job": "tests.project.tasks.explode"}, "tasks"),
    ],
)
def test_the_backend_follows_from_the_job_and_the_policies(fields, backend):
    (entry := build(**fields)).save()
    assert entry.run_now().backend == backend


def test_an_empty_policy_comes_from_the_job_and_zero_is_not_empty():
    for name, retries, expected in (("a", None, 3), ("b", 0, 0)):
        (entry := build(name=name, job="fail_until", args=[1], retries=retries)).save()
        assert entry.run_now().policy.get("retries", 0) == expected


def test_a_finished_one_off_can_still_be_edited(clock):
    (entry := build(schedule="at 2027-01-04 01:00")).save()
    clock.advance(timedelta(days=1))
    entry.description = "done"
    entry.save()
    assert Entry.objects.get().description == "done"


def test_a_broken_entry_can_still_be_paused():
    build().save()
    Entry.objects.update(job="gone")
    entry = Entry.objects.get()
    entry.enabled = False
    entry.save(update_fields=["enabled"])
    assert not Entry.objects.get().enabled


def test_a_stale_instance_does_not_bring_a_deleted_entry_back():
    (entry := build()).save()
    Entry.objects.all().delete()
    with pytest.raises(DatabaseError):
        entry.save()


def test_a_copy_starts_with_no_past(node):
    build().save()
    node.run_for(300)
    copy = Entry.objects.get()
    copy.pk, copy.name = None, "copy"
    copy.save()
    node.run_for(300)
    assert dict(Entry.objects.values_list("name", "run_count")) == {"e": 2, "copy": 1}


def test_update_or_create_works_as_for_any_model():
    for schedule in ("@daily", "@hourly"):
        Entry.objects.update_or_create(name="e", defaults={"job": "note", "schedule": schedule})
    assert Entry.objects.get().schedule == "@hourly"


def test_indexed_text_fits_a_767_byte_key():
    indexed_text = [
        field
        for model in (Entry, Run, Node)
        for index in (*model._meta.indexes, *model._meta.constraints)
        for field in map(model._meta.get_field, index.fields)
        if isinstance(field, models.CharField | models.TextField)
    ]
    assert max(field.max_length for field in indexed_text) == 191
    with connection.cursor() as cursor:
        assert "periodic_entry_name" in connection.introspection.get_constraints(
            cursor, Entry._meta.db_table
        )


def test_times_and_durations_can_be_grouped_sorted_and_made_distinct(node):
    build(timeout=5).save()
    node.run_for(600)
    latest, runs = Run.objects.latest("due_at").due_at, Run.objects.all()
    by_time = runs.values("due_at").annotate(end=models.Max("finished_at"))
    queries = [
        runs.values("job").annotate(n=models.Count("id")).order_by("due_at"),
        runs.values("due_at").annotate(took=models.Max("finished_at") - models.F("due_at")),
        by_time.filter(end__gte=models.F("due_at")),
        runs.values("due_at").annotate(n=models.Count("id")).order_by("entry__timeout"),
        runs.values("due_at").order_by(models.F("due_at").desc()).distinct(),
        runs.select_related("entry").order_by("entry__next_run_at").distinct(),
        runs.values("due_at").union(runs.values("scheduled_for")).order_by("due_at"),
    ]
    if connection.features.can_distinct_on_fields:
        queries.append(runs.values("due_at").order_by(models.F("due_at").desc()).distinct("due_at"))
    assert [len(query) for query in queries] == [2] * len(queries)
    assert by_time.order_by("-due_at")[0] == {"due_at": latest, "end": latest}


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda entry: None, "01:00"),
        (lambda entry: setattr(entry, "schedule", "0 5 * * *") or entry.save(), "05:00"),
        (lambda entry: setattr(entry, "ends_at", "2027-01-04 00:30") or entry.save(), None),
        (lambda entry: setattr(entry, "jitter", "1ms") or entry.save(), "01:00"),
        (lambda entry: entry.pause(), None),
        (lambda entry: entry.pause() or entry.resume(), "01:00"),
    ],
)
def test_next_run_at_is_right_as_soon_as_an_edit_returns(node, edit, expected):
    entry = Entry.objects.create(name="e", job="note", schedule="@hourly")
    assert entry.next_run_at == Entry.objects.get().next_run_at
    node.tick()
    edit(entry)
    assert (entry.next_run_at and f"{entry.next_run_at:%H:%M}") == expected
    node.tick()
    assert Entry.objects.get().next_run_at == entry.next_run_at


@pytest.mark.parametrize("is_broken", [False, True])
def test_rescheduling_still_leaves_a_record_of_what_the_entry_owed(node, clock, is_broken):
    entry = Entry.objects.create(name="e", job="note", schedule="@hourly")
    Entry.objects.update(job="gone" if is_broken else "note")
    node.tick()
    clock.advance(timedelta(minutes=150))
    entry.schedule = "@daily"
    entry.save()
    node.tick()
    assert [(run.status, run.scheduled_for.hour) for run in entry.runs.all()] == [("skipped", 1)]


def test_an_edit_while_an_occurrence_waits_out_its_jitter_does_not_erase_it(node):
    entry = Entry.objects.create(name="e", job="note", schedule="@hourly", jitter="10m")
    due = entry.next_run_at
    node.run_for(3601)
    entry.priority = 1
    entry.save()
    assert entry.next_run_at == due
    entry.pause()
    node.tick()
    assert [(run.status, run.scheduled_for.hour) for run in entry.runs.all()] == [("skipped", 1)]
