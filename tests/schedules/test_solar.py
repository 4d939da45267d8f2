import random
import sys
from datetime import UTC, timedelta
from itertools import pairwise

import pytest
from celery.schedules import solar

from django_periodic.errors import ScheduleError
from django_periodic.schedules import convert_schedule, parse_schedule
from tests.schedules.instants import following, upcoming, utc


@pytest.mark.parametrize("event", sorted(solar._all_events))
def test_events_agree_with_celery_and_do_not_depend_on_where_the_search_began(event):
    rng = random.Random(event)
    for _ in range(15):
        after = utc("2027-01-01") + timedelta(seconds=rng.randrange(10**8))
        place = round(rng.uniform(-47, 47), 2), round(rng.uniform(-180, 180), 2)
        theirs = solar(event, *place, nowfun=lambda after=after: after)
        ours = parse_schedule(convert_schedule(theirs).text, "UTC")
        found = ours.next_after(after)
        assert abs(found - after - theirs.remaining_estimate(after)) < timedelta(seconds=2)
        assert (found.microsecond, found.tzinfo) == (0, UTC)
        for lead in (0.000001, 1, 4000, 80_000):
            assert ours.next_after(found - timedelta(seconds=lead)) == found


def test_polar_night_and_day_are_waited_out():
    assert upcoming("sunrise 78.22 15.65", after="2026-11-15")[0].month == 2
    assert upcoming("sunset 78.22 15.65", after="2027-05-15")[0].month == 8


def test_the_sun_rises_once_a_year_at_the_pole():
    found = upcoming("sunrise -90 0")
    assert [(at.year, at.month) for at in found] == [(2027, 9), (2028, 9), (2029, 9)]


def test_an_event_that_drifts_across_utc_midnight_is_never_lost():
    found = following(parse_schedule("sunset 40.71 -74.01", "UTC"), utc("2027-01-01"), 366)
    gaps = [later - earlier for earlier, later in pairwise(found)]
    assert all(abs(gap - timedelta(days=1)) < timedelta(minutes=3) for gap in gaps)


def test_without_ephem_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ephem", None)
    with pytest.raises(ScheduleError, match=r"pip install .*\[solar\]"):
        parse_schedule("sunset 1.234 5.678", "UTC")
