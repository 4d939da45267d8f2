"""Nodes plan with calendars, and follow their edits."""

from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError
from django.db import connection

from django_periodic import ConfigurationError
from django_periodic.beat import PersistentScheduler, Scheduler
from django_periodic.checks import check_project
from django_periodic.models import Calendar, Entry, Run
from tests.business.conftest import create
from tests.support.stepping import UNHURRIED, SteppedNode, run_together

HOUR, DAY = 3600, 86400


def days(node, entry=None):
    return [f"{run.scheduled_for:%a %H}" for run in node.runs(entry)]


def planned():
    return {
        name: at and f"{at:%a %d}" for name, at in Entry.objects.values_list("name", "next_run_at")
    }


def raw(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement.replace("CALENDAR", "django_periodic_calendar"))


@pytest.fixture
def shop(db):
    """The clock starts on Monday the 4th."""
    return Calendar.objects.create(name="shop", days_off="2027-01-05")


def test_days_off_are_skipped_or_moved_and_the_job_knows_its_previous_occurrence(node, shop):
    create("skip", "0 9 * * *", "describe_run", calendar="shop")
    create("next", "0 9 * * tue,sat,sun", calendar="shop", on_day_off="next")
    create("previous", "0 9 * * tue", calendar="shop", on_day_off="previous")
    node.run_for(7.5 * DAY)
    assert days(node, "skip") == ["Mon 09", "Wed 09", "Thu 09", "Fri 09", "Mon 09"]
    assert days(node, "next") == ["Mon 09", "Wed 09", "Mon 09"]
    assert days(node, "previous") == ["Mon 09"]
    assert (
        Run.objects.filter(entry_name="skip").latest("pk").result[0] == "2027-01-08T09:00:00+00:00"
    )


EDITS = {
    "update": lambda: Calendar.objects.update(days_off="2027-01-04"),
    "raw SQL": lambda: raw("UPDATE CALENDAR SET days_off = '2027-01-04'"),
    "replacement": lambda: (
        raw("DELETE FROM CALENDAR"),
        raw("INSERT INTO CALENDAR (name, days_off) VALUES ('shop', '2027-01-04')"),
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_by_any_means_replans_its_entries_by_the_next_tick(node, shop, edit):
    create("later", "0 9 * * *", calendar="shop"), create("sooner", "0 9 * * tue", calendar="shop")
    create("plain", "0 9 * * *")
    node.tick()
    assert planned() == {"later": "Mon 04", "sooner": "Tue 12", "plain": "Mon 04"}
    EDITS[edit]()
    node.scheduler.tick()
    assert planned() == {"later": "Tue 05", "sooner": "Tue 05", "plain": "Mon 04"}


def test_an_edit_of_an_entrys_own_calendar_is_followed(node, shop):
    create("e", "0 9 * * tue")
    node.tick()
    for change, expected in [({"calendar": "shop"}, "Tue 12"), ({"on_day_off": "next"}, "Wed 06")]:
        Entry.objects.update(**change)
        node.tick()
        assert planned() == {"e": expected}


def test_an_occurrence_that_an_edit_moves_into_the_past_runs_late(node, shop):
    create("payroll", "0 9 * * fri", calendar="shop", on_day_off="previous")
    create("daily", "0 9 * * tue", calendar="shop")
    node.run_for(3 * DAY + 12 * HOUR)
    Calendar.objects.update(days_off="2027-01-08")
    node.run_for(2 * DAY)
    assert [(run.name, f"{run.started_at:%a %H}") for run in node.runs()] == [("payroll", "Thu 12")]


def test_a_calendar_that_is_gone_breaks_only_its_entries_which_then_catch_up(node, shop):
    create("own", "0 9 * * *", calendar="shop"), create("other", "0 9 * * *", calendar="DE")
    node.tick()
    raw("DELETE FROM CALENDAR")
    node.run_for(10 * HOUR)
    assert 'no calendar is named "shop"' in Entry.objects.get(name="own").error
    assert (days(node, "own"), days(node, "other")) == ([], ["Mon 09"])
    Calendar.objects.create(name="shop")
    node.tick()
    assert (days(node, "own"), Entry.objects.get(name="own").error) == (["Mon 09"], "")


def test_a_row_takes_the_place_of_a_code_and_every_node_sees_it(start_node, clock):
    nodes = [start_node(), start_node()]
    create("e", "0 9 * * *", calendar="DE")
    run_together(clock, nodes, 1)
    Calendar.objects.create(name="DE", days_off="2027-01-04")
    nodes[0].tick()
    nodes[1].run_for(1.5 * DAY)
    assert days(nodes[1]) == ["Tue 09"]


def test_entries_that_were_planned_with_another_release_of_holidays_are_planned_at_start(
    start_node, clock
):
    create("e", "0 9 * * wed", calendar="DE-BY")
    start_node().tick()
    assert planned() == {"e": "Wed 13"}  # the 6th is Epiphany
    Entry.objects.update(planned_calendar=1, next_run_at=clock.now() + timedelta(days=16, hours=9))
    start_node().tick()
    assert planned() == {"e": "Wed 13"}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"calendar": "XX"}, 'no calendar is named "XX"'),
        ({"calendar": "shop", "schedule": "0 9 * * sat"}, "never fires on a working day"),
        ({"on_day_off": "next"}, "needs a calendar"),
        ({"calendar": "shop", "on_day_off": "nxt"}, 'Did you mean "next"'),
    ],
)
def test_saving_an_entry_names_the_problem(shop, fields, cause):
    with pytest.raises(ValidationError, match=cause):
        create("e", **{"schedule": "0 9 * * *", **fields})


def test_saving_gives_the_next_run_on_a_working_day(clock, shop):
    assert f"{create('e', '0 9 * * tue', calendar='shop').next_run_at:%d}" == "12"


@pytest.mark.parametrize("scheduler", [Scheduler, PersistentScheduler])
def test_codes_work_without_tables_and_other_names_are_refused(
    settings, clock, tmp_path, scheduler
):
    def start(calendar):
        entry = {"job": "note", "schedule": "0 9 * * *", "calendar": calendar}
        settings.PERIODIC = {"SCHEDULE": {"e": entry}}
        return SteppedNode(clock, scheduler, **UNHURRIED, schedule_file=str(tmp_path / "shelf"))

    (node := start("DE-BY")).run_for(4 * DAY)
    node.stop()
    assert days(node) == ["Mon 09", "Tue 09", "Thu 09"]
    with pytest.raises(ConfigurationError, match="need the database scheduler"):
        start("DE-XX")
    assert [message.id for message in check_project()] == ["django_periodic.W004"]


@pytest.mark.parametrize(
    ("schedule", "mode", "edits", "ran"),
    [
        # Each edit is an hour since Monday the 4th, and the day that is off from then on.
        ("0 9 6 * *", "previous", [(40, "06"), (44, "20")], ["Tue 09"]),
        ("at 2027-01-06 09:00", "previous", [(0, "06"), (40, "20"), (41, "21")], ["Tue 09"]),
        ("0 9 6 * *", "next", [(60, "06")], ["Wed 09"]),
        ("0 9 6 * *", "previous", [(50, "20"), (51, "06")], ["Tue 09"]),
        ("0 9 6 * *", "next", [(0, "06"), (60, "20")], ["Wed 09"]),
        ("0 9,17 6 * *", "next", [(60, "06")], ["Wed 09", "Thu 17"]),
        ("0 9,17 6 * *", "previous", [(0, "06"), (36, "20")], ["Tue 09", "Wed 17"]),
        ("0 9 5-7 * *", "next", [(36, "05"), (37, "06")], ["Tue 09", "Thu 09"]),
    ],
)
def test_an_edit_neither_repeats_nor_loses_an_occurrence_that_moves(
    node, schedule, mode, edits, ran
):
    Calendar.objects.create(name="shop")
    create("payroll", schedule, calendar="shop", on_day_off=mode)
    hours = 0
    for at, day in edits:
        node.run_for((at - hours) * HOUR)
        Calendar.objects.update(days_off=f"2027-01-{day}")
        hours = at
    node.run_for(2 * DAY)
    assert days(node) == ran
