"""Short ways to write and list instants."""

from datetime import UTC, datetime

from django_periodic.schedules import parse_schedule


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def utcs(text):
    return [utc(word) for word in text.split()]


def following(schedule, after, count):
    found = []
    while len(found) < count and (after := schedule.next_after(after)):
        found.append(after)
    return found


def upcoming(text, zone="UTC", after="2027-01-01", count=3, starts_at=None):
    return following(parse_schedule(text, zone, starts_at and utc(starts_at)), utc(after), count)
