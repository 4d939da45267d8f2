"""Any committed edit takes effect by the next tick, and a bad one harms only its own entry."""

from datetime import timedelta
from decimal import Decimal

import pytest
from django.contrib.sessions.management.commands import clearsessions
from django.db import OperationalError, connection
from django.test.utils import CaptureQueriesContext

from django_periodic.models import Entry, Run
from tests.support.sql import execute

HOUR = 3600


def create(name="e", schedule="every 10s", job="note", **fields):
    return Entry.objects.create(name=name, job=job, schedule=schedule, **fields)


def by_save(**changes):
    entry = Entry.objects.get(name="e")
    for name, value in changes.items():
        setattr(entry, name, value)
    entry.save()


def by_update(**changes):
    Entry.objects.filter(name="e").update(**changes)


def by_sql(**changes):
    assignments = ", ".join(f"{connection.ops.quote_name(name)} = %s" for name in changes)
    execute(f"UPDATE ENTRY SET {assignments} WHERE name = 'e'", *changes.values())


every_way = pytest.mark.parametrize("edit", [by_save, by_update, by_sql])


@every_way
def test_a_new_schedule_counts_from_the_edit(node, edit):
    create(schedule="@daily")
    node.run_for(25)
    edit(schedule="every 10s")
    node.run_for(15)
    assert node.slots() == ["00:00:30", "00:00:40"]


@every_way
def test_time_spent_paused_is_not_missed_time(node, edit):
    create(schedule="0 * * * *", catch_up="all")
    node.run_for(55 * 60)
    edit(enabled=False)
    node.run_for(HOUR)
    edit(enabled=True)
    node.run_for(5 * 60)
    assert node.slots() == ["02:00:00"]
    assert Run.objects.count() == 1


@every_way
def test_an_edit_of_something_else_keeps_the_occurrence_that_is_just_due(node, clock, edit):
    create()
    node.run_for(9)
    clock.advance(timedelta(seconds=2))
    edit(job="fail", priority=3)
    node.tick()
    assert [(run.job, run.policy.priority) for run in node.runs()] == [("fail", 3)]


@every_way
def test_an_occurrence_that_an_edit_overtakes_leaves_a_record(node, clock, edit):
    create()
    node.run_for(9)
    clock.advance(timedelta(seconds=2))
    edit(schedule="@daily")
    node.tick()
    run = Run.objects.get()
    assert (run.status, run.scheduled_for.second) == ("skipped", 10)
    assert "rescheduled" in run.reason


def test_a_saved_schedule_counts_from_the_save_even_if_the_tick_comes_later(node, clock):
    create(schedule="@yearly")
    node.run_for(57)
    by_save(schedule="* * * * *")
    clock.advance(timedelta(seconds=5))
    node.tick()
    assert node.slots() == ["00:01:00"]


def test_saving_one_entry_does_not_affect_another(node, clock):
    create("noon", "0 12 * * *")
    other = create(schedule="@yearly")
    node.run_for(12 * HOUR - 3)
    other.save()
    clock.advance(timedelta(seconds=5))
    node.run_for(60)
    assert node.slots() == ["12:00:00"]


def test_a_row_made_before_any_node_ran_is_planned_from_its_creation(start_node, clock):
    Entry.objects.bulk_create([Entry(name="e", job="note", schedule="@hourly", catch_up="all")])
    clock.advance(timedelta(hours=2, minutes=1))
    node = start_node()
    node.tick()
    assert node.slots() == ["01:00:00", "02:00:00"]


def test_raw_sql_need_only_give_a_name_a_job_and_a_schedule(node, clock):
    execute("INSERT INTO ENTRY (name, job, schedule) VALUES ('e', 'note', 'at 2999-01-01 00:00')")
    node.tick()
    entry = Entry.objects.get()
    assert (entry.next_run_at.year, entry.error, entry.args, entry.kwargs) == (2999, "", [], {})


def test_an_edit_in_case_alone_is_seen(node):
    create()
    node.tick()
    by_sql(job="Note")
    node.tick()
    assert "No job is named 'Note'. Did you mean \"note\"?" in Entry.objects.get().error


def test_a_stale_save_does_not_rewind_the_scheduler(node):
    stale = create()
    node.run_for(25)
    stale.description = "edited"
    stale.save()
    node.run_for(5)
    assert node.slots() == ["00:00:10", "00:00:20", "00:00:30"]
    assert Entry.objects.values_list("run_count", "description").get() == (3, "edited")


def test_the_scheduler_does_not_overwrite_an_edit_made_while_a_job_runs(node):
    create(job="sleep", args=[5])
    node.run_for(12)
    by_update(description="edited", enabled=False, args=[6])
    node.run_for(20)
    entry = Entry.objects.get()
    assert (entry.description, entry.enabled, entry.args, entry.run_count) == (
        "edited",
        False,
        [6],
        1,
    )


def test_deleting_and_recreating_a_name_takes_effect(node):
    create()
    node.run_for(15)
    execute("DELETE FROM ENTRY")
    create(schedule="every 7s", starts_at=node.clock.now())
    node.run_for(15)
    assert node.slots() == ["00:00:10", "00:00:22", "00:00:29"]


DELETIONS = {
    "instance": lambda: Entry.objects.get().delete(),
    "queryset": lambda: Entry.objects.all().delete(),
    "sql": lambda: execute("DELETE FROM ENTRY"),
}


@pytest.mark.parametrize("how", DELETIONS)
def test_deleting_an_entry_revokes_pending_runs_and_lets_started_ones_end_unretried(
    start_node, how
):
    node = start_node(concurrency=1)
    create(job="sleep", args=[100], overlap="allow", retries=3)
    node.run_for(25)
    DELETIONS[how]()
    node.pool.end(next(iter(node.pool.ends)), "failed")
    node.run_for(100)
    history = Run.objects.order_by("id").values_list("entry_name", "status", "reason")
    assert list(history) == [("e", "failed", ""), ("e", "revoked", "Its entry was deleted.")]


def test_pausing_skips_waiting_scheduled_runs_but_not_manual_ones(start_node):
    node = start_node(concurrency=1)
    entry = create(job="sleep", args=[15], overlap="allow")
    node.run_for(21)
    entry.pause()
    manual = entry.run_now()
    node.run_for(60)
    assert [run.id for run in node.runs()][1:] == [manual.pk]
    assert "paused" in Run.objects.get(status="skipped").reason


def test_a_pause_with_an_end_ends_by_itself(node):
    entry = create(schedule="@hourly")
    entry.pause(reason="migration", until=node.clock.now() + timedelta(hours=3))
    node.run_for(3 * HOUR)
    assert node.slots() == ["03:00:00"]
    assert Entry.objects.values_list("enabled", "pause_reason", "paused_until").get() == (
        True,
        "",
        None,
    )


def test_a_manual_run_does_not_move_the_schedule(node):
    entry = create()
    node.run_for(3)
    entry.run_now()
    node.run_for(7)
    assert [(run.trigger, run.started_at.second) for run in node.runs()] == [
        ("manual", 3),
        ("schedule", 10),
    ]


def test_neighbours_that_start_later_or_finish_cost_an_entry_no_slot(node):
    create("a", "every 30s")
    node.run_for(40)
    create("b", "@daily", starts_at=node.clock.now() + timedelta(minutes=1))
    for name in ("c", "d"):
        create(name, "at 2027-01-04 00:01:00")
    node.run_for(80)
    assert node.slots("a") == ["00:00:30", "00:01:00", "00:01:30", "00:02:00"]
    assert node.slots("c") == node.slots("d") == ["00:01:00"]
    assert dict(Entry.objects.with_state().values_list("name", "state")) == {
        "a": "active",
        "b": "active",
        "c": "finished",
        "d": "finished",
    }


def test_missed_occurrences_leave_one_record_for_the_stretch(node, clock):
    create(schedule="* * * * *")
    node.tick()
    clock.advance(timedelta(hours=12, seconds=30))
    node.run_for(30)
    assert node.slots() == ["12:00:00", "12:01:00"]
    record = Run.objects.get(status="skipped")
    assert (f"{record.scheduled_for:%T}", f"{record.covers_until:%T}") == ("00:01:00", "11:59:00")
    assert 'catch_up is "latest"' in record.reason


BAD_COLUMNS = [
    ("schedule", "0 0 31 2 *", "schedule: "),
    ("schedule", "", "schedule: This field is required"),
    ("timezone", "Europe/Berln", "Europe/Berlin"),
    ("job", "os.system", "No job is named 'os.system'"),
    ("job", "command:flush", 'list it in PERIODIC["COMMANDS"]'),
    ("args", '{"a": 1}', "args: {'a': 1} is not a JSON list"),
    ("args", "[1, 2, 3]", "too many positional arguments"),
    ("args", "[" * 40 + "]" * 40, "32 levels"),
    ("kwargs", '"text"', "kwargs: 'text' is not a JSON object"),
    ("options", '{"link": "x"}', "options: 'link' is not one of"),
    ("overlap", "sometimes", "overlap: 'sometimes' is not one of"),
    ("retries", -1, "retries: -1 is not a whole number"),
]
#: What only one database lets through.
BAD_COLUMNS += {
    "sqlite": [
        ("ends_at", "tomorrow", "ends_at: "),
        ("ends_at", "2027-13-45 00:00:00", "cannot be read"),
        ("timeout", "a while", "timeout: "),
        ("retries", "few", "retries: 'few'"),
    ],
    "postgresql": [("ends_at", "infinity", "cannot be read"), ("jitter", "-5 seconds", "jitter: ")],
    "mysql": [("args", "['single quotes']", "is not a JSON list")],
}[connection.vendor]


@pytest.mark.parametrize(("column", "value", "message"), BAD_COLUMNS)
def test_a_bad_row_shows_its_reason_disturbs_nothing_and_recovers(node, column, value, message):
    good = Entry.objects.filter(pk=create(job="add", args=[1]).pk).values(column).get()
    create("healthy")
    node.tick()
    by_sql(**{column: value})
    node.run_for(15)
    assert message in Entry.objects.values_list("error", flat=True).get(name="e")
    assert (node.slots("e"), node.slots("healthy")) == ([], ["00:00:10"])

    by_update(**good)
    node.run_for(5)
    assert Entry.objects.get(name="e").error == ""
    assert node.slots("e")[-1] == "00:00:20"


def test_occurrences_missed_while_broken_are_accounted_for_once_mended(node):
    create(job="add", args=[1])
    node.tick()
    by_update(args=[])
    node.run_for(35)
    by_update(args=[1])
    node.tick()
    assert node.slots() == ["00:00:30"]
    assert Run.objects.get(status="skipped").covers_until.second == 20


def test_a_bulk_change_is_worked_off_in_batches_after_the_entry_that_is_due(node, clock):
    create("z")
    node.tick()
    Entry.objects.bulk_create(
        Entry(name=f"n{n}", job="note", schedule="@daily") for n in range(700)
    )
    Entry.objects.filter(name="z").update(priority=1)
    clock.advance(timedelta(seconds=10))
    node.scheduler.tick()
    assert node.slots() == ["00:00:10"]
    assert Entry.objects.filter(needs_planning=True).count() == 700
    node.tick()
    assert not Entry.objects.filter(next_run_at=None).exists()


@pytest.mark.parametrize("schedule", ["@yearly", "every 1s"])
def test_a_bulk_edit_counts_from_the_first_tick_that_saw_it(start_node, clock, schedule):
    node = start_node(concurrency=1000)
    Entry.objects.bulk_create(
        Entry(name=f"n{n}", job="note", schedule=schedule) for n in range(800)
    )
    node.tick()
    Entry.objects.update(schedule="at 2027-01-04 00:00:01")
    for _ in range(3):  # as if each batch took a while
        node.scheduler.tick()
        clock.advance(timedelta(seconds=2))
    node.run_for(1)
    assert node.slots() == ["00:00:01"] * 800

    Entry.objects.filter(name="n0").update(schedule="every 1s", catch_up="all")
    node.run_for(1)
    assert node.slots()[800:] == ["00:00:08"]


def test_once_is_not_idle_while_edits_are_left_to_plan(node, clock):
    Entry.objects.bulk_create(
        Entry(name=f"n{n}", job="note", schedule="every 1m") for n in range(40)
    )
    node.tick()
    Entry.objects.pause()
    create(schedule="every 1m")
    clock.advance(timedelta(minutes=1))
    node.scheduler.until = clock.now()
    node.scheduler.tick()
    while not node.scheduler.is_idle:
        node.scheduler.tick()
    assert node.slots() == node.slots("e") == ["00:01:00"]


def test_an_entry_with_a_priority_overtakes_a_burst(start_node):
    node = start_node(concurrency=1)
    Entry.objects.bulk_create(
        Entry(name=f"n{n}", job="sleep", args=[1], schedule="every 1m") for n in range(600)
    )
    create("urgent", "every 1m", priority=1)
    node.run_for(60)
    assert node.runs()[0].entry_name == "urgent"


def test_queries_follow_what_is_due_not_what_is_stored(start_node):
    node = start_node(concurrency=100)

    def queries_for_a_round(due):
        Entry.objects.filter(name__startswith="due").delete()
        for n in range(due):
            create(f"due{n}")
        node.run_for(10)
        with CaptureQueriesContext(connection) as captured:
            by_update(priority=due)
            node.run_for(10)
        return len(captured)

    create(schedule="@yearly")
    few = queries_for_a_round(40)
    Entry.objects.bulk_create(
        Entry(name=f"n{n}", job="note", schedule="@yearly") for n in range(600)
    )
    assert queries_for_a_round(90) == few


def test_an_idle_tick_is_one_statement(node, django_assert_num_queries):
    create()
    node.run_for(1)
    with django_assert_num_queries(1):
        node.scheduler.tick()


def test_nothing_is_dispatched_until_its_claim_commits(node, caplog):
    def refuse_new_runs(execute, sql, *rest):
        if "INSERT INTO django_periodic_run" in sql:
            raise OperationalError("the disk is full")
        return execute(sql, *rest)

    create(schedule="@hourly")
    node.run_for(HOUR - 1)
    with connection.execute_wrapper(refuse_new_runs):
        node.run_for(61)
    assert node.runs() == []
    node.run_for(5)
    assert node.slots() == ["01:00:00"]
    assert caplog.text.count("The database failed") == caplog.text.count("works again") == 1


@pytest.mark.parametrize(
    ("zone", "schedule", "start", "slots"),
    [
        (
            "America/New_York",
            "*/30 * * * *",
            "2027-11-07T04:50Z",
            ["05:00", "05:30", "06:00", "06:30", "07:00"],
        ),
        ("Asia/Shanghai", "0 4 * * *", "2027-01-04T19:00Z", ["20:00"]),
    ],
)
def test_it_works_without_use_tz(settings, clock, start_node, zone, schedule, start, slots):
    settings.TIME_ZONE, settings.USE_TZ = zone, False
    clock.jump_to(clock.now().fromisoformat(start))
    node = start_node()
    create(schedule=schedule).save()
    node.run_for(2.5 * HOUR)
    stored = Run.objects.filter(status="succeeded").order_by("scheduled_for")
    assert [f"{run.scheduled_for:%H:%M}" for run in stored] == slots
    assert all(run.started_at == run.scheduled_for for run in stored)
    assert len(node.runs()) == Run.objects.count() == len(slots)


def test_a_command_whose_own_parsing_raises_breaks_only_its_entry(node, monkeypatch):
    monkeypatch.setattr(
        clearsessions.Command,
        "add_arguments",
        lambda _, parser: parser.add_argument("n", type=Decimal),
    )
    Entry.objects.bulk_create(
        [Entry(name="bad", job="command:clearsessions", args=["ten"], schedule="@daily")]
    )
    create()
    node.run_for(10)
    assert "InvalidOperation" in Entry.objects.get(name="bad").error
    assert node.slots() == ["00:00:10"]


def test_a_pause_accounts_for_what_fell_due_before_it_even_if_the_clock_goes_back(node, clock):
    create()
    node.run_for(1)
    clock.advance(timedelta(seconds=34))
    by_save(enabled=False)
    paused_at = clock.now()
    clock.jump_to(paused_at - timedelta(seconds=20))
    node.run_for(1)
    record = Run.objects.get()
    assert (record.status, f"{record.scheduled_for:%M:%S}") == ("skipped", "00:10")
    assert record.covers_until == paused_at
