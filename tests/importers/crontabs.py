"""Reads crontab text without a database, for the tests that have many lines to try."""

from django_periodic.importers.crontab import CrontabFormat, read_crontab


def read(text, **form):
    return read_crontab(text.split("\n"), CrontabFormat(**form))


def candidate(text, **form):
    parsed = read(text, **form)
    assert parsed.problems == []
    (found,) = parsed.candidates
    return found


def cause(text, **form):
    parsed = read(text, **form)
    assert parsed.candidates == []
    (problem,) = parsed.problems
    return problem.cause
