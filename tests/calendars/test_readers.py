"""Whatever shows an entry's times goes by its calendar."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_periodic import ScheduleError, next_runs
from django_periodic.admin.timeline import timeline
from django_periodic.core.policies import Policy
from django_periodic.core.validation import empty_entry
from django_periodic.explaining.past import present_timing
from django_periodic.models import Calendar, Entry
from django_periodic.models.backfill import past_occurrences
from django_periodic.models.timing import Timing
from django_periodic.telemetry.monitors import monitor_of
from tests.admin.pages import make_entry, text, url
from tests.management.conftest import periodic


@pytest.fixture
def entry(db, clock):
    """An entry for 09:00 each day. It is Monday 4 January, and Tuesday is off."""
    Calendar.objects.create(name="office", days_off="2027-01-05 <b>Stocktaking</b>")
    return make_entry("e", schedule="0 9 * * *", calendar="office")


def test_next_runs_takes_a_stored_calendar_before_a_code(entry):
    Calendar.objects.create(name="DE", weekend="mon-sat")
    assert [at.day for at in next_runs("0 9 * * *", calendar="office", count=2)] == [4, 6]
    assert [at.day for at in next_runs("0 9 * * *", calendar="DE", count=2)] == [10, 17]
    with pytest.raises(ScheduleError, match='no calendar is named "shop"'):
        next_runs("@daily", calendar="shop")
    with pytest.raises(ScheduleError, match="needs a calendar"):
        next_runs("@daily", on_day_off="next")


def test_a_code_works_without_the_table_and_leaves_the_transaction_usable(entry):
    def without_the_table(execute, sql, *rest):
        return execute(sql.replace("django_periodic_calendar", "no_such_table"), *rest)

    with connection.execute_wrapper(without_the_table):
        assert next_runs("0 9 * * *", calendar="DE-BY", count=3)[2].day == 7
        with pytest.raises(ScheduleError, match="stored calendars cannot be read"):
            next_runs("0 9 * * *", calendar="office")
    assert Entry.objects.count() == 1


def test_a_backfill_leaves_out_the_days_off(entry, clock):
    found = past_occurrences(entry, datetime(2026, 12, 31, tzinfo=UTC), clock.now())
    assert [at.day for at in found] == [31, 1]


def test_next_says_what_is_left_out_and_what_is_moved(entry):
    assert "Left out: Tue 2027-01-05 (<b>Stocktaking</b>)." in periodic("next", "e", "-n", 2).out
    moved = periodic("next", "0 9 6 1 *", "--calendar", "DE-BY", "--on-day-off", "next").out
    assert "Thu 2027-01-07 09:00:00 UTC  Moved from Wed 2027-01-06 (Epiphany)." in moved
    assert "for a schedule text" in periodic("next", "e", "--calendar", "DE").err


def test_a_day_off_is_explained_by_name_before_and_after_it(entry, node):
    def explained(*arguments):
        answer = periodic("explain", "e", *arguments, "--json").json
        return f"{answer['verdict']}: {answer['text']}"

    expected = (
        'day_off: Tue 2027-01-05 is a day off in the calendar "office": <b>Stocktaking</b>. '
        "What falls on that day is left out."
    )
    assert explained("--at", "2027-01-05 09:00") == expected
    node.run_for(1)
    node.clock.advance(timedelta(hours=34))
    assert explained("--at", "2027-01-05 09:00") == expected
    assert explained().endswith("Left out: Tue 2027-01-05 (<b>Stocktaking</b>).")
    Entry.objects.update(on_day_off="next")
    assert explained("--at", "2027-01-09 09:00").endswith("moves to Mon 2027-01-11.")
    Calendar.objects.all().delete()
    assert explained("--at", "2027-01-05 09:00").startswith('unknown: Its calendar "office"')


def test_a_timing_that_was_logged_before_calendars_is_unchanged(entry):
    logged = json.dumps({"schedule": "0 9 * * *", "timezone": "UTC", "is_first": True})
    assert present_timing(entry).differs_from(Timing.from_json(logged))
    entry.calendar = ""
    assert not present_timing(entry).differs_from(Timing.from_json(logged))


def test_sentry_is_given_no_schedule_that_has_days_off():
    fields = empty_entry() | {"name": "e", "schedule": "0 9 * * *"}
    assert monitor_of(fields, Policy())["config"]
    assert monitor_of(fields | {"calendar": "DE"}, Policy())["config"] is None


def test_the_preview_names_the_days_off_as_text(entry, admin_client):
    typed = {"schedule": "0 9 * * *", "calendar": "office"}
    shown = text(admin_client.get(url("entry_preview"), typed))
    assert "Left out: Tue 2027-01-05 (<b>Stocktaking</b>), Sat 2027-01-09 (weekend) and" in shown
    shown = text(admin_client.get(url("entry_preview"), typed | {"on_day_off": "previous"}))
    assert "Mon 4 Jan, 09:00 UTC in 9h Moved from Tue 2027-01-05 (<b>Stocktaking</b>)." in shown
    shown = text(admin_client.get(url("entry_preview"), typed | {"calendar": "de"}))
    assert 'did you mean "DE"?' in shown


def test_the_timeline_draws_nothing_on_a_day_off(entry, clock):
    make_entry("plain", schedule="0 9 * * *")
    clock.advance(timedelta(hours=12))
    assert [lane["name"] for lane in timeline(Entry.objects.all())["lanes"]] == ["plain"]


@pytest.mark.parametrize("page", ["entry_changelist", "entry_overview", "calendar_changelist"])
def test_more_calendars_cost_a_page_no_more_queries(entry, admin_client, page):
    with CaptureQueriesContext(connection) as before:
        admin_client.get(url(page))
    count = len(before)
    for name in "abc":
        make_entry(name, calendar=Calendar.objects.create(name=name).name)
    with CaptureQueriesContext(connection) as after:
        shown = text(admin_client.get(url(page)))
    assert len(after) == count
    assert ('except on days off in "office"' in shown) == (page == "entry_changelist")
