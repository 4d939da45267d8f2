"""The points on which crons read the same crontab differently."""

import re
from dataclasses import dataclass

from django_periodic.core.wording import show
from django_periodic.importers.source import SourceError
from django_periodic.schedules.cron_syntax import descending_ranges


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """How one cron behaves. The defaults are cronie's, and apply when no cron is named."""

    name: str = ""
    #: The variables that it ignores, although another cron schedules by them.
    ignores: tuple[str, ...] = ()
    #: Whether a variable applies to the lines above it too.
    has_global_variables: bool = False
    #: Whether a bare % ends the command.
    ends_at_percent: bool = True
    #: Whether it starts a line whose last run has not ended.
    overlaps: bool = True
    #: Whether a day must match both day fields when one of them is a step such as `*/2`.
    joins_stepped_days: bool = True
    #: Whether every release of it selects nothing for a range such as `sat-sun`.
    skips_descending_ranges: bool = False

    def schedule(self, text: str) -> str:
        """Return schedule text that fires when this cron fired for `text`."""
        fields = text.split()
        if not self.joins_stepped_days and fields[2:] and not {fields[2], fields[4]} & {"*", "?"}:
            fields[2] = re.sub(r"^\*/", "1-31/", fields[2])
            fields[4] = re.sub(r"^\*/", "0-6/", fields[4])
        return " ".join(fields)

    def range_notes(self, schedule: str) -> list[str]:
        """Point out a valid schedule's descending ranges, or refuse them if they never fired."""
        if not (ranges := descending_ranges(schedule)):
            return []
        shown = " and ".join(map(show, ranges))
        if self.skips_descending_ranges:
            raise SourceError(
                f"Debian's cron selects nothing for the descending range {shown}, so this line "
                "never ran at those times, and an entry would. Remove the range, or list its "
                "values if it should run then."
            )
        return [
            f"Vixie cron, as on Debian, selects nothing for the descending range {shown}, so this "
            "line may never have run at those times. The entry wraps round, and does run then."
        ]


DIALECTS = {
    "debian": Dialect(
        name="Debian's cron", ignores=("CRON_TZ", "RANDOM_DELAY"), skips_descending_ranges=True
    ),
    "cronie": Dialect(name="cronie"),
    "supercronic": Dialect(
        name="supercronic",
        ignores=("RANDOM_DELAY",),
        has_global_variables=True,
        ends_at_percent=False,
        overlaps=False,
        joins_stepped_days=False,
    ),
}
