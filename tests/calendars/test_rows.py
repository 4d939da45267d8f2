from datetime import UTC, date, datetime

import pytest
from django.core.exceptions import ValidationError
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_periodic import ScheduleError
from django_periodic.models import Calendar
from django_periodic.models.calendar import find_calendars, schedule_of

pytestmark = pytest.mark.django_db

FIELDS = {"schedule": "0 9 * * *", "timezone": "UTC", "starts_at": None, "on_day_off": ""}


def test_a_name_is_its_exact_row_or_else_a_code_or_else_an_error(django_assert_num_queries):
    Calendar.objects.create(name="US", weekend="none")
    Calendar.objects.create(name="office")
    with django_assert_num_queries(1):
        found = find_calendars(["US", "DE", "office", "Office", "office ", "a\0b", ""])
    assert found["US"].why_off(date(2027, 1, 1)) is None
    assert found["DE"].why_off(date(2027, 1, 1)) == "New Year's Day"
    assert found["office"].why_off(date(2027, 1, 2)) == "weekend"
    for name in ("Office", "office ", "a\0b"):
        assert found[name].startswith("no calendar is named")
    with django_assert_num_queries(0):
        assert find_calendars([""]) == {}


def test_a_spoiled_row_gives_its_error_and_leaves_the_others_alone():
    Calendar.objects.bulk_create([Calendar(name="bad", days_off="\nsoon"), Calendar(name="good")])
    found = find_calendars(["bad", "good"])
    assert 'the calendar "bad" cannot be used: days_off: line 2: "soon"' in found["bad"]
    assert found["good"].name == "good"
    with pytest.raises(ScheduleError, match="line 2"):
        schedule_of(FIELDS | {"calendar": "bad"})


def test_a_schedule_needs_no_query_once_its_calendar_is_found(django_assert_num_queries):
    Calendar.objects.create(name="office", days_off="2027-01-04")
    found = find_calendars(["office"])
    with django_assert_num_queries(0):
        schedule = schedule_of(FIELDS | {"calendar": "office"}, found)
        assert schedule_of(FIELDS | {"calendar": ""}).describe() == "At 09:00 every day"
    assert schedule.next_after(datetime(2027, 1, 2, tzinfo=UTC)).day == 5


@pytest.mark.parametrize("method", ["save", "full_clean"])
def test_problems_are_keyed_by_field(method):
    calendar = Calendar(name=" a", country="de", weekend="x" * 101, days_off="1", working_days=None)
    with pytest.raises(ValidationError) as raised:
        getattr(calendar, method)()
    assert len(raised.value.message_dict) == 5
    assert 'did you mean "DE"?' in raised.value.message_dict["country"][0]
    assert not Calendar.objects.exists()


def test_saving_a_stale_instance_leaves_the_revision_alone():
    calendar = Calendar.objects.create(name="office")
    Calendar.objects.update(revision=7)
    calendar.weekend = "sun"
    calendar.save()
    stored = Calendar.objects.get_by_natural_key(*calendar.natural_key())
    assert (stored.weekend, stored.revision) == ("sun", 7)


@pytest.mark.postgresql
@pytest.mark.skipif(connection.vendor != "postgresql", reason="only PostgreSQL notifies")
def test_every_write_wakes_the_nodes():
    with CaptureQueriesContext(connection) as queries:
        calendar = Calendar.objects.create(name="a")
        Calendar.objects.bulk_create([Calendar(name="b")])
        Calendar.objects.update(weekend="sun")
        calendar.delete()
        Calendar.objects.all().delete()
    assert sum(query["sql"].startswith("NOTIFY") for query in queries) == 5
