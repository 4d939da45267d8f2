"""`periodic list`, which shows entries and their states."""

from argparse import ArgumentParser
from typing import Any

from django_periodic import clock
from django_periodic.core.conf import get_settings
from django_periodic.core.payloads import storable_text
from django_periodic.core.tags import tag
from django_periodic.core.times import default_timezone, local_time
from django_periodic.core.validation import ARGUMENT_FIELDS
from django_periodic.core.wording import show
from django_periodic.management.subcommands import Subcommand, arguments
from django_periodic.management.subcommands.terminal import shorten, table, write_lines
from django_periodic.models import Entry
from django_periodic.models.edits import IS_EDITED, IS_PLANNED
from django_periodic.models.forecast import FORECAST_COLUMNS, forecast
from django_periodic.models.routing import primary
from django_periodic.models.states import State, in_state
from django_periodic.models.stoppages import current_stoppages
from django_periodic.monitoring.health_queries import stuck_runs

_SHOWN = (
    *("name", "job", "schedule", "timezone", "args", "kwargs", "enabled", "state", "next_run_at"),
    *("last_run_at", "last_status", "run_count", "failing_since", "failure_streak", "error"),
    *("pause_reason", "paused_until", "last_success_for"),
)
_COLUMNS = tuple({*_SHOWN, *FORECAST_COLUMNS})
#: A page of one state works out this many entries that no node has planned yet, and ends there.
_MOST_UNPLANNED = 5000


class List(Subcommand):
    name = "list"
    help = "Show entries by name, with their state, next run and last outcome."

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("text", nargs="?", metavar="TEXT", help="Only names that contain it.")
        parser.add_argument("--state", choices=State.values)
        parser.add_argument("--failing", action="store_true", help="Only those that last failed.")
        parser.add_argument("--after", metavar="NAME", help="Go on after this name.")
        limit = arguments.number_up_to(arguments.MOST_ROWS)
        parser.add_argument("-n", "--limit", type=limit, default=1000, help="Default: 1000.")
        arguments.add_json_flag(parser)

    def handle(self, **options: Any) -> None:
        limit, chosen, last_searched = options["limit"], _chosen(options), None
        if options["state"]:
            chosen, last_searched = _shown_in_state(chosen, State(options["state"]))
        found = list(chosen.order_by("name").values(*_COLUMNS)[: limit + 1])
        entries = [_shown(row) for row in found[:limit]]
        if options["json"]:
            self.write_json(entries)
        elif entries:
            headings = ("NAME", "STATE", "SCHEDULE", "NEXT RUN", "LAST RUN", "OUTCOME", "NOTE")
            stuck = stuck_runs(clock.now(), get_settings().overdue_after)
            stuck_ids = {run.entry_id: run.id for run in reversed(stuck)}
            pairs = zip(entries, found, strict=False)
            cells = (_cells(entry, stuck_ids.get(row["id"])) for entry, row in pairs)
            write_lines(self.stdout, table(headings, cells))
            write_lines(self.stderr, (f"Nothing starts. {each}" for each in current_stoppages()))
        elif options["text"]:
            others = " with those options" if _is_narrowed(options) else ""
            hint = "" if others else arguments.advice_on_missing(options["text"])
            write_lines(self.stdout, [f"No entry matches {show(options['text'])}{others}.{hint}"])
        else:
            self.stdout.write("No entry matches." if _is_narrowed(options) else "No entries.")
        if len(found) > limit:
            last = entries[-1]["name"]
            write_lines(self.stderr, [f'There are more: raise --limit, or add --after "{last}".'])
        elif last_searched:
            write_lines(self.stderr, [f'There may be more: add --after "{last_searched}".'])


def _is_narrowed(options: dict[str, Any]) -> bool:
    return bool(options["state"] or options["failing"] or options["after"])


def _chosen(options: dict[str, Any]) -> Any:
    entries: Any = Entry.objects.using(primary()).with_state()
    if options["text"]:
        entries = entries.filter(name__icontains=storable_text(options["text"]))
    if options["after"]:
        entries = entries.filter(name__gt=storable_text(options["after"]))
    if options["failing"]:
        entries = entries.failing()
    return entries


def _shown_in_state(entries: Any, state: State) -> tuple[Any, str | None]:
    """Return the entries that are shown in this state, and the last name that was searched.

    The name is None unless the search stopped early, after `_MOST_UNPLANNED` edited entries.
    """
    edited = entries.filter(IS_EDITED).order_by("name")
    rows, last_searched = list(edited.values(*_COLUMNS)[: _MOST_UNPLANNED + 1]), None
    if len(rows) > _MOST_UNPLANNED:
        rows.pop()
        last_searched = rows[-1]["name"]
        entries = entries.filter(name__lte=last_searched)
    found = in_state(entries.filter(IS_PLANNED), state)
    if keys := [row["id"] for row in rows if _shown(row)["state"] == state]:
        found |= entries.filter(pk__in=keys)
    return found, last_searched


def _shown(row: dict[str, Any]) -> dict[str, Any]:
    row = {**row, **forecast(row, State(row["state"]))}
    return {name: tag(row[name]) if name in ARGUMENT_FIELDS else row[name] for name in _SHOWN}


def _cells(entry: dict[str, Any], stuck_run: int | None) -> list[str]:
    zone = entry["timezone"] if entry["timezone"] != default_timezone() else ""
    notes = [entry["error"], f"Run {stuck_run} is stuck." if stuck_run else ""]
    if entry["failing_since"]:
        notes.append(f"Failed {entry['failure_streak']} in a row.")
    if not entry["enabled"]:
        until = entry["paused_until"]
        notes += [f"Until {local_time(until)}." if until else "", entry["pause_reason"]]
    return [
        entry["name"],
        entry["state"],
        shorten(entry["schedule"], 40) + (f" ({zone})" if zone else ""),
        local_time(entry["next_run_at"]),
        local_time(entry["last_run_at"]),
        entry["last_status"] or "-",
        shorten(" ".join(filter(None, notes)), 120),
    ]
