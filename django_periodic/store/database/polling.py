"""The one statement by which a tick learns whether there is anything to do. It locks nothing."""

from collections import defaultdict
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from typing import Any, NamedTuple

from django.db.models import Min

from django_periodic.core.discovery import all_jobs
from django_periodic.core.policies import Policy
from django_periodic.core.queues import QueueSet
from django_periodic.core.stoppages import Stoppage, StoppageKind
from django_periodic.core.tuning import POLL_WINDOW, WARM_UP_AHEAD
from django_periodic.core.validation import EARLIEST_PAUSE_END, UNREADABLE_INSTANT
from django_periodic.engine.admission import Route, TickTime
from django_periodic.engine.planning import stable_number
from django_periodic.engine.runs import REVOKED_WHILE_RUNNING
from django_periodic.models import Entry, Environment, Halt, Token
from django_periodic.models.edits import EDIT_FLAGS
from django_periodic.models.readable import Readable, stored_instant
from django_periodic.models.records import BLOCKED_LANE, LIMITED_BELOW
from django_periodic.store.database import calendars, entries, keys, runs, sql
from django_periodic.store.database.dialect import RUN
from django_periodic.store.database.entries import ENTRY, IS_PLANNED
from django_periodic.store.database.membership import Membership

#: Stands for the due time of a lane that is of no interest yet.
NOT_SOON = datetime.max.replace(tzinfo=UTC)
_WARM_UP_AHEAD = timedelta(seconds=WARM_UP_AHEAD)


class LaneHead(NamedTuple):
    """The first pending run of a lane."""

    lane: int
    due_at: datetime
    job: str
    policy: Policy

    @property
    def route(self) -> Route:
        return self.job, self.policy.backend


class Snapshot(NamedTuple):
    """What the tables hold, as far as one tick needs to know."""

    time: TickTime
    #: When the next entries are due, and which of those have been edited since they were planned.
    next_entries: list[datetime]
    urgent_edits: list[int]
    lanes: list[LaneHead]
    #: Whether too many runs are due for the earliest of them to show every lane that has one.
    has_backlog: bool
    tokens: dict[int, datetime]
    cancellations: dict[int, str]
    has_edits: bool
    has_ended_pauses: bool
    has_expired_runs: bool
    has_freed_keys: bool
    #: The halts that are in force, the last to end first.
    halts: list[Stoppage]
    environment: str | None
    #: Differs after any change of the calendars.
    calendars_version: str
    has_calendar_edits: bool


def read(
    time: TickTime,
    until: datetime,
    active: Collection[int],
    node: Membership,
    queues: QueueSet,
    *,
    by_lanes: bool,
) -> Snapshot:
    """Read the snapshot. Entries and lanes that are due after `until` are of no interest yet.

    Nor are the entries of other queues than these. The lanes are found from the earliest pending
    runs, unless `by_lanes` has it visit each lane, which it must in a backlog.
    """
    dialect, (ours, foreign) = sql.dialect(), node.entry_filter()
    now, soon = sql.parameter(time.now), sql.parameter(until)
    parts: list[str] = []
    params: list[Any] = []

    def part(kind: str, source: str, *values: Any, **columns: str) -> None:
        """Add a select whose rows are a kind with any of `key`, `at`, `job` and `text`."""
        at = dialect.instant(columns["at"]) if "at" in columns else dialect.no_instant
        given = {"key": "0", "job": "''", "text": "''"} | columns | {"at": at, "kind": kind}
        selected = "{kind} AS k, {key} AS n, {at} AS t, {job} AS j, {text} AS x".format(**given)
        parts.append(f"SELECT {selected} FROM {source}")
        params.extend(values)

    kind = "CASE WHEN due_at <= %s THEN 'due' WHEN due_at <= %s THEN 'soon' ELSE 'later' END"
    policy = f"CAST(policy AS {dialect.text_type})"
    times = sql.parameter(time.horizon), soon, sql.parameter(until + _WARM_UP_AHEAD)
    head = {"key": "lane", "at": "due_at", "job": "job", "text": policy}
    earliest = [f"{source} AND due_at <= %s ORDER BY due_at" for source in dialect.startable_runs]
    if by_lanes:  # the CASE keeps the planner from looking for the heads by their time
        part(kind, f"{_lane_heads()} AND CASE WHEN due_at <= %s THEN 1 END = 1", *times, **head)
    for source in earliest:
        if by_lanes:
            part("'backlog'", f"{source} LIMIT 1 OFFSET {POLL_WINDOW - 1}", soon)
        else:
            part(kind, f"{source} LIMIT {POLL_WINDOW}", *times, **head)
    kind = f"CASE WHEN {IS_PLANNED} THEN 'entry' ELSE 'urgent' END"
    served, names = entries.in_queues(queues)
    first = f"next_run_at <= %s {ours} {served} ORDER BY next_run_at LIMIT {POLL_WINDOW}"
    # Going by lanes, the entries that are overdue in other queues do not have to be read.
    by_lane = f"{entries.lane_heads()} AND", f"{ENTRY} WHERE lane = {entries.MIXED_LANE} AND"
    for source in by_lane if served else [f"{ENTRY} WHERE"]:
        part(kind, f"{source} {first}", soon, *foreign, *names, key="id", at="next_run_at")
    # Each is ordered by its index, so that stale statistics cannot lead to a scan.
    for flag in EDIT_FLAGS:
        part("'edit'", f"{ENTRY} WHERE {flag} IS NOT NULL {ours} ORDER BY {flag} LIMIT 1", *foreign)
    pauses = f"{ENTRY} WHERE paused_until BETWEEN %s AND %s ORDER BY paused_until LIMIT 1"
    part("'pause'", pauses, sql.parameter(EARLIEST_PAUSE_END), now)
    expired = f"{RUN} WHERE status = 'pending' AND expires_at < %s ORDER BY expires_at LIMIT 1"
    part("'expired'", expired, now)
    part("'freed'", f"{RUN} WHERE {keys.HAS_FREED_SLOT} LIMIT 1")
    part(
        "'halt'",
        f"{Halt._meta.db_table} WHERE NOT is_lifted AND (until IS NULL OR until > %s)",
        now,
        key="id",
    )
    part("'environment'", Environment._meta.db_table, text="name")
    version = f"CAST({calendars.VERSION} AS {dialect.text_type})"
    part("'calendars'", calendars.VERSION_SOURCE, key="COUNT(is_edited)", text=version)
    if active:
        cancelled = f"{RUN} WHERE id IN {sql.numbers(active)} AND cancel_requested"
        part("'cancel'", cancelled, key="id", text="reason")
    if limited := [stable_number(j.name) for j in all_jobs().values() if j.min_start_interval]:
        tokens = f"{Token._meta.db_table} WHERE id IN {sql.numbers(limited)}"
        part("'token'", tokens, key="id", at="ready_at")

    found = defaultdict(list)
    for kind, key, at, job, text in dialect.query_on_indexes(dialect.union(parts), params):
        is_timed = kind in ("due", "soon", "entry", "urgent", "token")
        found[kind].append((key, stored_instant(at) if is_timed else NOT_SOON, job, text))
    # The database's order decides. On SQLite, a time with an offset may sort before it is due.
    due = [(lane, min(at, time.horizon), job, text) for lane, at, job, text in found["due"]]
    pending = [*due, *found["soon"], *found["later"]]
    first_of_each = {row[0]: row for row in sorted(pending, key=itemgetter(1), reverse=True)}
    near = len(due) + len(found["soon"])
    return Snapshot(
        time=time,
        next_entries=[at for _, at, *_ in found["entry"] + found["urgent"]],
        urgent_edits=[pk for pk, *_ in found["urgent"]],
        lanes=[
            LaneHead(lane, at, job, Policy.from_json(sql.json_or_text(policy)))
            for lane, at, job, policy in first_of_each.values()
            if type(lane) is int and lane > LIMITED_BELOW and lane != BLOCKED_LANE
        ],
        has_backlog=bool(found["backlog"]) if by_lanes else near >= POLL_WINDOW,
        tokens={key: at for key, at, *_ in found["token"]},
        cancellations={pk: text or REVOKED_WHILE_RUNNING for pk, _, _, text in found["cancel"]},
        has_edits=bool(found["edit"]),
        has_ended_pauses=bool(found["pause"]),
        has_expired_runs=bool(found["expired"]),
        has_freed_keys=bool(found["freed"]),
        halts=_halts([pk for pk, *_ in found["halt"]]),
        calendars_version=found["calendars"][0][-1],
        has_calendar_edits=bool(found["calendars"][0][0]),
        environment=next((name for *_, name in found["environment"]), None),
    )


def _halts(ids: list[int]) -> list[Stoppage]:
    names, clause = ("until", "reason", "by", "queue"), (f"id IN {sql.numbers(ids)}", ())
    halts = [
        Stoppage(
            StoppageKind.HALT,
            None,
            None if until == UNREADABLE_INSTANT else until,
            str(reason),
            str(by),
            (str(queue),) if queue else (),
        )
        for until, reason, by, queue in (sql.select(Halt, names, clause) if ids else ())
    ]
    return sorted(halts, key=lambda halt: halt.until or NOT_SOON, reverse=True)


def _lane_heads() -> str:
    """Return a FROM clause for the first run of each lane from which runs can start."""
    heads = sql.dialect().lane_heads(RUN, "periodic_run_lane", "due_at", LIMITED_BELOW, "pending")
    return f"{heads} AND lane <> {BLOCKED_LANE}"


def lane_heads(until: datetime) -> list[LaneHead]:
    """Return the first run of each lane that has one due before this instant."""
    dialect, heads = sql.dialect(), _lane_heads()
    columns = f"lane, {dialect.instant('due_at')}, job, CAST(policy AS {dialect.text_type})"
    select = f"SELECT {columns}, due_at < %s FROM {heads}"
    found = dialect.query_on_indexes(select, [sql.parameter(until)])
    return [
        LaneHead(lane, stored_instant(at), str(job), Policy.from_json(sql.json_or_text(policy)))
        for lane, at, job, policy, is_due in found
        if is_due
    ]


def next_instant(now: datetime) -> datetime | None:
    """Return the next time at which anything is due, for a clock that is moved by hand."""
    sources = [
        (sql.rows(Entry), "next_run_at"),
        (sql.rows(Entry), "paused_until"),
        (sql.rows(Token).filter(id__gte=0), "ready_at"),  # the others are turns, which start no run
        (runs.pending(), "due_at"),
    ]
    later = (
        table.filter(**{f"{column}__gt": now}).aggregate(first=Readable(Min(column)))["first"]
        for table, column in sources
    )
    return min((instant for instant in later if instant and instant > now), default=None)
