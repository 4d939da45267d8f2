"""The schedules that have no instants of their own: "after extract" and "manual"."""

from dataclasses import dataclass
from zoneinfo import ZoneInfo

from django_periodic.errors import ScheduleError
from django_periodic.schedules.base import Schedule


@dataclass(frozen=True, kw_only=True)
class Manual(Schedule):
    """Never fires by itself."""

    def describe(self) -> str:
        return "Only when it is run by hand"

    def _first_from(self, first: int) -> None:
        return None

    def _latest(self, first: int, last: int, count: int) -> list[int]:
        return []


@dataclass(frozen=True, kw_only=True)
class After(Manual):
    """Its entry runs whenever a run of the entry named `parent` succeeds."""

    parent: str

    def describe(self) -> str:
        return f'After each success of "{self.parent}"'


def parse_after(text: str, zone: ZoneInfo) -> After:
    """Read what follows "after"."""
    if not text or len(text.splitlines()) > 1:
        raise ScheduleError('"after" needs the name of one entry, as in "after extract"')
    return After(zone=zone, parent=text)
