"""`periodic list`, which shows entries and their states."""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from django_periodic import clock
from django_periodic.core.conf import get_settings
from django_periodic.core.discovery import queue_of
from django_periodic.core.payloads import storable_text
from django_periodic.core.tags import tag
from django_periodic.core.times import default_timezone, local_time
from django_periodic.core.validation import ARGUMENT_FIELDS
from django_periodic.core.wording import printable, sentences, show, suggest
from django_periodic.management.subcommands import Subcommand, arguments
from django_periodic.management.subcommands.terminal import shorten, table, write_lines
from django_periodic.models import Entry, Family
from django_periodic.models.edits import IS_EDITED, IS_PLANNED
from django_periodic.models.forecast import FORECAST_COLUMNS, forecast, parent_problems
from django_periodic.models.members import FamilySummary, all_families, summarize_families
from django_periodic.models.node import Coverage
from django_periodic.models.routing import primary
from django_periodic.models.states import State, in_state
from django_periodic.models.stoppages import current_stoppages
from django_periodic.monitoring.health_queries import stuck_runs

_SHOWN = (
    *("name", "job", "schedule", "timezone", "args", "kwargs", "enabled", "state", "next_run_at"),
    *("last_run_at", "last_status", "run_count", "failing_since", "failure_streak", "error"),
    *("pause_reason", "paused_until", "last_success_for", "family"),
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
        parser.add_argument("--family", metavar="NAME", help="Only the members of this family.")
        parser.add_argument("--after", metavar="NAME", help="Go on after this name.")
        limit = arguments.number_up_to(arguments.MOST_ROWS)
        parser.add_argument("-n", "--limit", type=limit, default=1000, help="Default: 1000.")
        arguments.add_json_flag(parser)

    def handle(self, **options: Any) -> None:
        limit, chosen, last_searched = options["limit"], _chosen(options), None
        if options["state"]:
            chosen, last_searched = _shown_in_state(chosen, State(options["state"]))
        families = _folded(options)
        chosen = chosen.exclude(family__in=[family.name for family in families])
        found = list(chosen.order_by("name").values(*_COLUMNS)[: limit + 1])
        entries = _shown(found[:limit])
        lines = _family_lines([] if options["after"] else families)
        if options["json"]:
            self.write_json(entries)
        elif entries or lines:
            headings = ("NAME", "STATE", "SCHEDULE", "NEXT RUN", "LAST RUN", "OUTCOME", "NOTE")
            stuck = stuck_runs(clock.now(), get_settings().overdue_after)
            stuck_ids = {run.entry_id: run.id for run in reversed(stuck)}
            pairs = zip(entries, found, strict=False)
            nodes = Coverage.read()
            lines += (_cells(entry, row, stuck_ids.get(row["id"]), nodes) for entry, row in pairs)
            write_lines(self.stdout, table(headings, lines))
            write_lines(self.stderr, (f"{each.effect}. {each}" for each in current_stoppages()))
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
    return bool(options["state"] or options["failing"] or options["after"] or options["family"])


def _folded(options: dict[str, Any]) -> list[Family]:
    """Return the families that have one line each. Members are listed once any are asked for."""
    is_unfolded = any(options[name] for name in ("text", "state", "failing", "family", "json"))
    return [] if is_unfolded else list(all_families())


def _chosen(options: dict[str, Any]) -> Any:
    entries: Any = Entry.objects.using(primary()).with_state()
    if options["text"]:
        entries = entries.filter(name__icontains=storable_text(options["text"]))
    if options["after"]:
        entries = entries.filter(name__gt=storable_text(options["after"]))
    if family := options["family"]:
        if family not in (known := list(all_families().values_list("name", flat=True))):
            raise CommandError(
                printable(f"No family is named {show(family)}.{suggest(family, known)}")
            )
        entries = entries.filter(family=family)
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
    pairs = zip(rows, _shown(rows), strict=True)
    if keys := [row["id"] for row, shown in pairs if shown["state"] == state]:
        found |= entries.filter(pk__in=keys)
    return found, last_searched


def _shown(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    orphans = parent_problems(rows)
    planned = (
        {**row, **forecast(row, State(row["state"]), parent_problem=orphans.get(row["id"], ""))}
        for row in rows
    )
    return [
        {name: tag(row[name]) if name in ARGUMENT_FIELDS else row[name] for name in _SHOWN}
        for row in planned
    ]


def _family_lines(families: list[Family]) -> list[list[str]]:
    """Return a line for each family. They come before the entries, on the first page."""
    return [
        [
            each.family.name,
            "retired" if each.family.retired else "family",
            shorten(each.family.schedule, 40),
            local_time(each.next_run_at),
            local_time(each.last_run_at),
            "-",
            shorten(sentences(_counts(each), each.family.error), 240),
        ]
        for each in summarize_families(families, Entry.objects.using(primary()))
    ]


def _counts(summary: FamilySummary) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in summary.counts.items()) or "No members"


def _cells(
    entry: dict[str, Any], row: dict[str, Any], stuck_run: int | None, nodes: Coverage
) -> list[str]:
    zone = entry["timezone"] if entry["timezone"] != default_timezone() else ""
    notes = [entry["error"], f"Run {stuck_run} is stuck." if stuck_run else ""]
    if not row["retired"]:
        notes.append(nodes.queue_problem(row["job"], queue_of(row["job"], row["queue"])))
    if entry["failing_since"]:
        notes.append(f"Failed {entry['failure_streak']} in a row.")
    if not entry["enabled"]:
        until = entry["paused_until"]
        notes.append(f"Until {local_time(until)}." if until else "")
    reason = "" if entry["enabled"] else entry["pause_reason"]
    return [
        entry["name"],
        entry["state"],
        shorten(entry["schedule"], 40) + (f" ({zone})" if zone else ""),
        local_time(entry["next_run_at"]),
        local_time(entry["last_run_at"]),
        entry["last_status"] or "-",
        shorten(" ".join(filter(None, [sentences(*notes), reason])), 120),
    ]
