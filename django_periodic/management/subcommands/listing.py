from argparse import ArgumentParser
from typing import Any

from django.db.models import Q

from django_periodic import clock
from django_periodic.core.payloads import storable_text
from django_periodic.core.planning import Plan
from django_periodic.core.statuses import Status
from django_periodic.core.validation import ENTRY_FIELDS, default_timezone
from django_periodic.management.subcommands import Subcommand, arguments
from django_periodic.management.subcommands.terminal import local_time, shorten, table, write_lines
from django_periodic.models import Entry, Run
from django_periodic.models.entry_query import State
from django_periodic.models.routing import primary

_SHOWN = (
    *("name", "job", "schedule", "timezone", "args", "kwargs", "enabled", "state", "next_run_at"),
    *("last_run_at", "last_status", "run_count", "failing_since", "failure_streak", "error"),
    *("pause_reason", "paused_until"),
)
_PLANNING = ("id", "retired", "claimed_through", "needs_planning")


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
        limit = options["limit"]
        columns = {*_SHOWN, *_PLANNING, *ENTRY_FIELDS}
        found = list(_chosen(options).order_by("name").values(*columns)[: limit + 1])
        entries = [_as_planned(row) for row in found[:limit]]
        if options["json"]:
            self.write_json(entries)
        elif entries:
            headings = ("NAME", "STATE", "SCHEDULE", "NEXT RUN", "LAST RUN", "OUTCOME", "NOTE")
            write_lines(self.stdout, table(headings, map(_cells, entries)))
        else:
            self.stdout.write("No entries.")
        if len(found) > limit:
            last = entries[-1]["name"]
            write_lines(self.stderr, [f'There are more: raise --limit, or add --after "{last}".'])


def _chosen(options: dict[str, Any]) -> Any:
    entries: Any = Entry.objects.using(primary()).with_state()
    if options["text"]:
        entries = entries.filter(name__icontains=storable_text(options["text"]))
    if options["after"]:
        entries = entries.filter(name__gt=storable_text(options["after"]))
    if options["failing"]:
        entries = entries.failing()
    if (state := options["state"]) == State.OVERDUE:
        entries = entries.overdue()
    # Spares the database working out the state of every row.
    under_way = Run.objects.filter(status__in=(Status.QUEUED, Status.RUNNING)).values("entry")
    likely = {
        State.RETIRED: Q(retired=True),
        State.BROKEN: ~Q(error=""),
        State.PAUSED: Q(enabled=False),
        State.RUNNING: Q(pk__in=under_way),
        State.FINISHED: Q(next_run_at=None),
    }
    return entries.filter(likely.get(state, Q()), state=state) if state else entries


def _as_planned(row: dict[str, Any]) -> dict[str, Any]:
    """For an edit that no node has seen yet, work out what a node will make of it."""
    if row["needs_planning"] and not row["retired"]:
        fields = {name: row[name] for name in ENTRY_FIELDS}
        plan = Plan(fields, row["id"], claimed_through=row["claimed_through"])
        plan.replan(clock.now())
        row |= {"next_run_at": plan.next_run_at, "error": plan.error}
        if plan.error:
            row["state"] = State.BROKEN
        elif row["state"] == State.BROKEN:
            row["state"] = State.ACTIVE if row["enabled"] else State.PAUSED
    return {name: row[name] for name in _SHOWN}


def _cells(entry: dict[str, Any]) -> list[str]:
    zone = entry["timezone"] if entry["timezone"] != default_timezone() else ""
    notes = [entry["error"]]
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
