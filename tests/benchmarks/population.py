"""The entries of a trial, described briefly enough to pass a million to another process."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

DAY = 86400


class Entry(NamedTuple):
    name: str
    every: timedelta
    due: datetime

    @property
    def last_run(self):
        return self.due - self.every


class Group(NamedTuple):
    """Entries named prefix0, prefix1 and so on, in `phases` sets that are `step` seconds apart."""

    prefix: str
    count: int
    #: Seconds from the instant that the group is `placed` at; from then on, a Unix time.
    due: float = 0
    every: float = DAY
    phases: int = 1
    step: float = 0
    #: For django_periodic alone: "cron" gives each phase a daily rule in a zone of its own.
    rule: str = "interval"
    #: For django_periodic alone: further fields of each entry.
    fields: dict | None = None

    def placed(self, instant):
        return self._replace(due=instant + self.due)

    def entry(self, index):
        due = datetime.fromtimestamp(self.due + index % self.phases * self.step, UTC)
        return Entry(f"{self.prefix}{index}", timedelta(seconds=self.every), due)


def idle_entries(count):
    return Group("idle", count, due=DAY / 2, phases=1000, step=40)


def entries_of(groups):
    return [group.entry(index) for group in groups for index in range(group.count)]
