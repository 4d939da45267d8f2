"""Judges the log of starts that the jobs write."""

from collections import Counter


def repeats(starts):
    """The scheduled occurrences that started more than once."""
    scheduled = (start for start in starts if start["trigger"] == "schedule")
    counts = Counter((s["entry"], s["scheduled_for"], s["attempt"]) for s in scheduled)
    return [occurrence for occurrence, count in counts.items() if count > 1]


def holes(starts, every):
    """The occurrences between one entry's first and last that did not start."""
    numbers = {round(start["scheduled_for"] / every) for start in starts}
    return [n * every for n in range(min(numbers), max(numbers)) if n not in numbers]
