"""The one statement by which a tick learns whether there is anything to do. It locks nothing."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Min

from django_periodic.core import tuning
from django_periodic.core.discovery import all_jobs
from django_periodic.core.policies import Policy
from django_periodic.core.validation import EARLIEST_PAUSE_END
from django_periodic.engine.admission import Route, TickTime
from django_periodic.engine.planning import stable_number
from django_periodic.engine.runs import REVOKED_WHILE_RUNNING
from django_periodic.models import Entry, Token
from django_periodic.models.edits import EDIT_FLAGS
from django_periodic.models.readable import Readable, stored_instant
from django_periodic.models.records import BLOCKED_LANE
from django_periodic.store.database import runs, sql
from django_periodic.store.database.entries import ENTRY, IS_PLANNED
from django_periodic.store.database.membership import Membership
from django_periodic.store.database.runs import RUN


class LaneHead(NamedTuple):
    """The first pending run of a lane. `due_at` is None if that is not soon."""

    lane: int
    due_at: datetime | None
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


def read(time: TickTime, until: datetime, active: Collection[int], node: Membership) -> Snapshot:
    """Read the snapshot. Entries and lanes that are due after `until` are of no interest yet."""
    dialect, (ours, foreign) = sql.dialect(), node.entry_filter()
    now, soon = sql.parameter(time.now), sql.parameter(until)
    limited = [stable_number(job.name) for job in all_jobs().values() if job.min_start_interval]
    heads = dialect.lane_heads(
        RUN, "periodic_run_lane", "due_at", "status = 'pending'", BLOCKED_LANE
    )
    parts: list[tuple[str, list[Any]]] = []

    def part(
        kind: str,
        source: str,
        *params: Any,
        key: str = "0",
        at: str = "NULL",
        job: str = "NULL",
        text: str = "NULL",
    ) -> None:
        at = dialect.instant(at) if at != "NULL" else dialect.no_instant
        columns = f"{kind} AS kind, {key} AS k, {at} AS t, {job} AS j, {text} AS x"
        parts.append((f"SELECT {columns} FROM {source}", list(params)))

    is_soon, policy = (
        "CASE WHEN due_at <= %s THEN 'lane' ELSE 'later' END",
        f"CAST(policy AS {dialect.text_type})",
    )
    part(is_soon, heads, soon, key="lane", at="due_at", job="job", text=policy)
    window = (
        f"{ENTRY} WHERE next_run_at <= %s {ours} ORDER BY next_run_at LIMIT {tuning.POLL_WINDOW}"
    )
    is_planned = f"CASE WHEN {IS_PLANNED} THEN 'entry' ELSE 'urgent' END"
    part(is_planned, window, soon, *foreign, key="id", at="next_run_at")
    # Each is ordered by its index, so that stale statistics cannot lead to a scan.
    for flag in EDIT_FLAGS:
        part("'edit'", f"{ENTRY} WHERE {flag} IS NOT NULL {ours} ORDER BY {flag} LIMIT 1", *foreign)
    pauses = f"{ENTRY} WHERE paused_until BETWEEN %s AND %s ORDER BY paused_until LIMIT 1"
    part("'pause'", pauses, sql.parameter(EARLIEST_PAUSE_END), now)
    expired = f"{RUN} WHERE status = 'pending' AND expires_at < %s ORDER BY expires_at LIMIT 1"
    part("'expired'", expired, now)
    if active:
        cancelled = f"{RUN} WHERE id IN {sql.numbers(active)} AND cancel_requested"
        part("'cancel'", cancelled, key="id", text="reason")
    if limited:
        tokens = f"{Token._meta.db_table} WHERE id IN {sql.numbers(limited)}"
        part("'token'", tokens, key="id", at="ready_at")

    found = defaultdict(list)
    statement = dialect.union([select for select, _ in parts])
    for kind, key, at, job, text in dialect.query(statement, [p for _, ps in parts for p in ps]):
        found[kind].append((key, None if at is None else stored_instant(at), job, text))
    return Snapshot(
        time=time,
        next_entries=[at for _, at, *_ in found["entry"] + found["urgent"]],
        urgent_edits=[pk for pk, *_ in found["urgent"]],
        lanes=[
            LaneHead(
                lane, at if kind == "lane" else None, job, Policy.from_json(sql.json_or_text(text))
            )
            for kind in ("lane", "later")
            for lane, at, job, text in found[kind]
        ],
        tokens={key: at for key, at, *_ in found["token"]},
        cancellations={pk: text or REVOKED_WHILE_RUNNING for pk, _, _, text in found["cancel"]},
        has_edits=bool(found["edit"]),
        has_ended_pauses=bool(found["pause"]),
        has_expired_runs=bool(found["expired"]),
    )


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
