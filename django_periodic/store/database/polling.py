"""The one statement by which a tick learns whether there is anything to do. It locks nothing."""

from collections import defaultdict
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any, NamedTuple

from django.db.models import Min

from django_periodic.core.discovery import all_jobs
from django_periodic.core.policies import Policy
from django_periodic.core.stoppages import Stoppage, StoppageKind
from django_periodic.core.tuning import POLL_WINDOW
from django_periodic.core.validation import EARLIEST_PAUSE_END, UNREADABLE_INSTANT
from django_periodic.engine.admission import Route, TickTime
from django_periodic.engine.planning import stable_number
from django_periodic.engine.runs import REVOKED_WHILE_RUNNING
from django_periodic.models import Entry, Environment, Halt, Token
from django_periodic.models.edits import EDIT_FLAGS
from django_periodic.models.readable import Readable, stored_instant
from django_periodic.models.records import BLOCKED_LANE
from django_periodic.store.database import runs, sql
from django_periodic.store.database.entries import ENTRY, IS_PLANNED
from django_periodic.store.database.membership import Membership
from django_periodic.store.database.runs import RUN

#: Stands for the due time of a lane that is of no interest yet.
NOT_SOON = datetime.max.replace(tzinfo=UTC)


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
    tokens: dict[int, datetime]
    cancellations: dict[int, str]
    has_edits: bool
    has_ended_pauses: bool
    has_expired_runs: bool
    #: The halt that ends last, of those in force.
    halt: Stoppage | None
    environment: str | None


def read(time: TickTime, until: datetime, active: Collection[int], node: Membership) -> Snapshot:
    """Read the snapshot. Entries and lanes that are due after `until` are of no interest yet."""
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

    heads = dialect.lane_heads(RUN, "periodic_run_lane", "due_at", BLOCKED_LANE, "pending")
    kind = "CASE WHEN due_at <= %s THEN 'due' WHEN due_at <= %s THEN 'soon' ELSE 'later' END"
    policy = f"CAST(policy AS {dialect.text_type})"
    horizon = sql.parameter(time.horizon)
    part(kind, heads, horizon, soon, key="lane", at="due_at", job="job", text=policy)
    kind = f"CASE WHEN {IS_PLANNED} THEN 'entry' ELSE 'urgent' END"
    window = f"{ENTRY} WHERE next_run_at <= %s {ours} ORDER BY next_run_at LIMIT {POLL_WINDOW}"
    part(kind, window, soon, *foreign, key="id", at="next_run_at")
    # Each is ordered by its index, so that stale statistics cannot lead to a scan.
    for flag in EDIT_FLAGS:
        part("'edit'", f"{ENTRY} WHERE {flag} IS NOT NULL {ours} ORDER BY {flag} LIMIT 1", *foreign)
    pauses = f"{ENTRY} WHERE paused_until BETWEEN %s AND %s ORDER BY paused_until LIMIT 1"
    part("'pause'", pauses, sql.parameter(EARLIEST_PAUSE_END), now)
    expired = f"{RUN} WHERE status = 'pending' AND expires_at < %s ORDER BY expires_at LIMIT 1"
    part("'expired'", expired, now)
    halts = f"{Halt._meta.db_table} WHERE NOT is_lifted AND"
    part("'halt'", f"{halts} until IS NULL", job="halted_by", text="reason")
    part("'timed halt'", f"{halts} until > %s", now, at="until", job="halted_by", text="reason")
    part("'environment'", Environment._meta.db_table, text="name")
    if active:
        cancelled = f"{RUN} WHERE id IN {sql.numbers(active)} AND cancel_requested"
        part("'cancel'", cancelled, key="id", text="reason")
    if limited := [stable_number(j.name) for j in all_jobs().values() if j.min_start_interval]:
        tokens = f"{Token._meta.db_table} WHERE id IN {sql.numbers(limited)}"
        part("'token'", tokens, key="id", at="ready_at")

    found = defaultdict(list)
    for kind, key, at, job, text in dialect.query(dialect.union(parts), params):
        is_timed = kind in ("due", "soon", "entry", "urgent", "token", "timed halt")
        found[kind].append((key, stored_instant(at) if is_timed else NOT_SOON, job, text))
    # The database's order decides. On SQLite, a time with an offset may sort before it is due.
    due = [(lane, min(at, time.horizon), job, text) for lane, at, job, text in found["due"]]
    return Snapshot(
        time=time,
        next_entries=[at for _, at, *_ in found["entry"] + found["urgent"]],
        urgent_edits=[pk for pk, *_ in found["urgent"]],
        lanes=[
            LaneHead(lane, at, job, Policy.from_json(sql.json_or_text(policy)))
            for lane, at, job, policy in (*due, *found["soon"], *found["later"])
        ],
        tokens={key: at for key, at, *_ in found["token"]},
        cancellations={pk: text or REVOKED_WHILE_RUNNING for pk, _, _, text in found["cancel"]},
        has_edits=bool(found["edit"]),
        has_ended_pauses=bool(found["pause"]),
        has_expired_runs=bool(found["expired"]),
        halt=_last_to_end([*found["halt"], *found["timed halt"]]),
        environment=next((name for *_, name in found["environment"]), None),
    )


def _last_to_end(halts: list[Any]) -> Stoppage | None:
    if not halts:
        return None
    _, until, by, reason = max(halts, key=lambda halt: halt[1])
    until = None if until in (NOT_SOON, UNREADABLE_INSTANT) else until
    return Stoppage(StoppageKind.HALT, None, until, str(reason), str(by))


def lane_heads(until: datetime) -> list[LaneHead]:
    """Return the first run of each lane that has one due before this instant."""
    dialect = sql.dialect()
    heads = dialect.lane_heads(RUN, "periodic_run_lane", "due_at", BLOCKED_LANE, "pending")
    columns = f"lane, {dialect.instant('due_at')}, job, CAST(policy AS {dialect.text_type})"
    with sql.on_indexes():
        found = dialect.query(f"SELECT {columns}, due_at < %s FROM {heads}", [sql.parameter(until)])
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
        (sql.rows(Token), "ready_at"),
        (runs.pending(), "due_at"),
    ]
    later = (
        table.filter(**{f"{column}__gt": now}).aggregate(first=Readable(Min(column)))["first"]
        for table, column in sources
    )
    return min((instant for instant in later if instant and instant > now), default=None)
