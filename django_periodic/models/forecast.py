"""Works out the state that an entry will have once a node has seen its latest edit."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, TypedDict

from django_periodic import clock
from django_periodic.core.validation import ENTRY_FIELDS
from django_periodic.engine.planning import EntryState
from django_periodic.models.edits import EDIT_FLAGS
from django_periodic.models.states import State

FORECAST_COLUMNS = (
    *ENTRY_FIELDS,
    *("id", "retired", "next_run_at", "error", "claimed_through", "changed_at", "paused_until"),
    *EDIT_FLAGS,
)
STATE_COLUMNS = (
    *ENTRY_FIELDS,
    *("id", "retired", "paused_until", "next_run_at", "delay_ms", "claimed_through", "changed_at"),
    *("owed_from", "planned_grid", "error"),
)


class Forecast(TypedDict):
    state: State
    next_run_at: datetime | None
    error: str


def forecast(row: Mapping[str, Any], state: State) -> Forecast:
    """Return the forecast for a row of `FORECAST_COLUMNS` and its stored state, with no query."""
    if not any(row[flag] for flag in EDIT_FLAGS):
        return Forecast(state=state, next_run_at=row["next_run_at"], error=row["error"])
    plan = _planned(row, since=None)
    if row["retired"]:
        state = State.RETIRED
    elif plan.error:
        state = State.BROKEN
    elif not row["enabled"]:
        state = State.PAUSED
    elif state not in (State.RUNNING, State.OVERDUE):
        # Its last occurrence may have passed since the edit, and still be owed.
        has_more = plan.next_run_at or _planned(row, since=row["changed_at"]).next_run_at
        state = State.ACTIVE if has_more else State.FINISHED
    return Forecast(state=state, next_run_at=plan.next_run_at, error=plan.error)


def entry_state(row: Mapping[str, Any]) -> EntryState:
    """Return the state of a row of `STATE_COLUMNS`, as a node would read it."""
    names = STATE_COLUMNS[len(ENTRY_FIELDS) :]
    return EntryState({n: row[n] for n in ENTRY_FIELDS}, **{name: row[name] for name in names})


def _planned(row: Mapping[str, Any], since: datetime | None) -> EntryState:
    plan = EntryState(
        {name: row[name] for name in ENTRY_FIELDS},
        row["id"],
        retired=row["retired"],
        paused_until=row["paused_until"],
        claimed_through=row["claimed_through"],
        changed_at=since,
    )
    plan.replan(clock.now(), clock.now())
    return plan
