import sys
from datetime import UTC, date, datetime

import holidays
import pytest

from django_periodic import ScheduleError
from django_periodic.schedules import parse_schedule
from django_periodic.schedules.calendars import code_calendar, on_working_days, parse_calendar

WEEKDAYS_ONLY = parse_calendar("office")


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def under(days, text, on_day_off="skip", zone="UTC", starts_at=None):
    return on_working_days(parse_schedule(text, zone, starts_at), days, on_day_off)


@pytest.mark.parametrize(
    ("fields", "day", "reason"),
    [
        ({"country": "DE-BY"}, "2027-01-06", "Epiphany"),
        ({"country": "DE"}, "2027-01-06", None),
        ({"country": "XNYS"}, "2027-03-26", "Good Friday"),
        ({"country": "IL"}, "2027-01-08", "weekend"),
        ({"country": "IL"}, "2027-01-10", None),
        ({"country": "CN"}, "2024-02-04", None),
        ({"country": "CN", "weekend": "sun"}, "2024-02-04", None),
        ({"country": "DE", "weekend": "none"}, "2027-01-02", None),
        ({"country": "DE", "weekend": "none"}, "2027-01-01", "New Year's Day"),
        ({"country": "DE", "working_days": "2027-01-01"}, "2027-01-01", None),
        ({"country": "DE"}, "2101-01-03", "no holidays are known after 2100"),
        ({"weekend": "Friday - Mon"}, "2027-01-03", "weekend"),
        ({"weekend": "fri and sat"}, "2027-01-03", None),
        ({"days_off": "2027-01-04"}, "2027-01-04", "listed day off"),
    ],
)
def test_a_calendar_says_why_a_day_is_off(fields, day, reason):
    assert parse_calendar("c", **fields).why_off(date.fromisoformat(day)) == reason


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff2027-12-24 Christmas Eve\r\n\r\n",
        "# winter\n  2027/12/24\t# Christmas Eve",
        '"2027-12-24","Christmas Eve"\n,\n',
        "Fri, 24 Dec 2027 \u2013 Christmas Eve",
        "December 24th, 2027: Christmas Eve",
        "2027-12-24\n2027\u201112\u201124;Christmas\u00a0Eve\u200b",
    ],
)
def test_dates_are_read_as_people_paste_them(text):
    assert parse_calendar("c", days_off=text).days_off == {date(2027, 12, 24): "Christmas Eve"}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"days_off": "\n01/02/2027"}, "line 2: .* put the year first"),
        ({"days_off": "2027-02-30"}, "not a date that exists"),
        ({"days_off": "2027-12-245"}, "does not begin with one date"),
        ({"days_off": "2027-12-24 to 2027-12-31"}, "more than one date"),
        ({"days_off": "2027-12-24, 2027-12-31"}, "more than one date"),
        ({"days_off": "2027-12-24 - 31"}, "more than one date"),
        ({"days_off": "2027-12-24..31"}, "one date"),
        ({"days_off": "\n".join(f"{year}-01-01" for year in range(2000, 7001))}, "5,000 dates"),
        ({"days_off": "2027-01-04", "working_days": "2027-01-04"}, "also a day off"),
        ({"weekend": "saterday"}, 'did you mean "saturday"'),
        ({"weekend": "mon-sun"}, "has no working day"),
        ({"country": "Germany"}, 'did you mean "DE"'),
        ({"country": "de-by"}, 'did you mean "DE-BY"'),
        ({"country": "GB-XX"}, "the regions of GB are ENG"),
    ],
)
def test_a_bad_calendar_is_refused_with_the_cause(fields, cause):
    with pytest.raises(ScheduleError, match=cause):
        parse_calendar("c", **fields)


def test_only_a_code_needs_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "holidays", None)
    with pytest.raises(ScheduleError, match=r"django-periodic\[holidays\]"):
        code_calendar("DE")
    assert parse_calendar("c").why_off(date(2027, 1, 2)) == "weekend"


def test_the_digest_follows_the_days_and_the_release_of_holidays(monkeypatch):
    listed, german = parse_calendar("a", days_off="2027-01-04").digest, code_calendar("DE").digest
    assert parse_calendar("b", weekend="sat-sun", days_off="4 Jan 2027 x").digest == listed
    assert parse_calendar("a", working_days="2027-01-04").digest != listed
    monkeypatch.setattr(holidays, "__version__", "99")
    assert code_calendar("DE").digest != german
    assert parse_calendar("a", days_off="2027-01-04").digest == listed


@pytest.mark.parametrize(
    "text", ["* * * * sat", "0 9 25 12 *", "at 2027-01-01 09:00", "RRULE:FREQ=WEEKLY;BYDAY=SU"]
)
def test_a_schedule_that_has_only_days_off_is_refused(text):
    with pytest.raises(ScheduleError, match='never fires on a working day of "DE"'):
        under(code_calendar("DE"), text)


def test_a_schedule_with_no_times_or_an_unknown_rule_is_refused():
    with pytest.raises(ScheduleError, match="first entry of the chain"):
        under(WEEKDAYS_ONLY, "after extract")
    with pytest.raises(ScheduleError, match='not "later"'):
        under(WEEKDAYS_ONLY, "@daily", "later")


@pytest.mark.parametrize("on_day_off", ["skip", "next", "previous"])
def test_every_second_crosses_easter_in_one_step(on_day_off):
    schedule = under(code_calendar("DE"), "every 1s", on_day_off, "Europe/Berlin")
    before, after = at("2027-03-25 22:59:59"), at("2027-03-29 22:00")
    assert schedule.next_after(before) == after
    assert schedule.latest(at("2020-01-01"), after, 2) == [before, after]


@pytest.mark.parametrize("text", ["30 2 * * sun", "at 2027-03-28 02:30"])
def test_a_time_that_its_day_off_skips_moves_as_it_is_written(text):
    schedule = under(WEEKDAYS_ONLY, text, "next", "Europe/Berlin")
    assert schedule.next_after(at("2027-03-27")) == at("2027-03-29 00:30")


@pytest.mark.parametrize("text", ["30 2 * * sat", "at 2027-03-27 02:30"])
def test_a_time_that_moves_into_a_gap_runs_at_its_end_with_a_note(text):
    schedule = under(parse_calendar("c", weekend="sat"), text, "next", "Europe/Berlin")
    assert schedule.next_after(at("2027-03-27")) == at("2027-03-28 01:00")
    assert "go forward" in schedule.clock_note(at("2027-03-28 01:00"))


def test_nothing_moves_to_before_the_start():
    schedule = under(WEEKDAYS_ONLY, "0 9 * * sun", "previous", starts_at=at("2027-01-02"))
    assert schedule.next_after(at("2026-01-01")) == at("2027-01-08 09:00")


def test_a_list_of_working_days_alone_is_a_calendar_that_ends():
    days = parse_calendar("c", weekend="mon-sun", working_days="2027-03-01\n2027-06-01")
    schedule = under(days, "0 9 * * *", "previous")
    expected = [at("2027-03-01 09:00"), at("2027-06-01 09:00")]
    assert schedule.latest(at("0001-01-01"), at("9999-12-31"), 5) == expected
    assert schedule.next_after(expected[1]) is None


def test_moving_times_that_differ_by_day_is_warned_of():
    assert "differ from day to day" in under(WEEKDAYS_ONLY, "sunset 52 13", "next").warnings()[0]
    assert under(WEEKDAYS_ONLY, "every 5m", "next").warnings() == []
