"""Works out the state that an entry will have once a node has seen its latest edit."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, TypedDict

from django_periodic import clock
from django_periodic.core.tuning import BATCH_ROWS
from django_periodic.core.validation import ENTRY_FIELDS
from django_periodic.engine.planning import EntryState
from django_periodic.models.calendar import Calendars, find_calendars
from django_periodic.models.chains import find_links
from django_periodic.models.edits import EDIT_FLAGS
from django_periodic.models.states import State
from django_periodic.schedules import Manual, parent_in, parse_schedule
from django_periodic.schedules.calendars import WorkingDays

FORECAST_COLUMNS = (
    *ENTRY_FIELDS,
    *("id", "retired", "next_run_at", "error", "claimed_through", "changed_at", "paused_until"),
    *EDIT_FLAGS,
)
STATE_COLUMNS = (
    *ENTRY_FIELDS,
    *("id", "retired", "paused_until", "next_run_at", "delay_ms", "claimed_through", "changed_at"),
    *("owed_from", "planned_grid", "days_moved", "error"),
)


class Forecast(TypedDict):
    state: State
    next_run_at: datetime | None
    error: str


def parent_problems(rows: Iterable[Mapping[str, Any]]) -> dict[int, str]:
    """Say by id what a node will find wrong with the parents that these rows' edits name."""
    edited = (row for row in rows if any(row[flag] for flag in EDIT_FLAGS))
    named = [(row["id"], parent) for row in edited if (parent := parent_in(row["schedule"]))]
    batches = (named[start : start + BATCH_ROWS] for start in range(0, len(named), BATCH_ROWS))
    return {pk: link.problem for batch in batches for pk, link in find_links(dict(batch)).items()}


def forecast(
    row: Mapping[str, Any],
    state: State,
    calendars: Calendars | None = None,
    parent_problem: str = "",
) -> Forecast:
    """Return the forecast for a row of `FORECAST_COLUMNS` and its stored state.

    Unless `calendars` is given, an entry with a calendar and an unseen edit costs one query.
    """
    if not any(row[flag] for flag in EDIT_FLAGS):
        return Forecast(state=state, next_run_at=row["next_run_at"], error=row["error"])
    calendar = _calendar_of(row) if calendars is None else calendars.get(row["calendar"])
    plan = _planned(row, calendar, since=None, parent_problem=parent_problem)
    if row["retired"]:
        state = State.RETIRED
    elif plan.error:
        state = State.BROKEN
    elif not row["enabled"]:
        state = State.PAUSED
    elif state not in (State.RUNNING, State.CUT_OFF, State.OVERDUE):
        # Its last occurrence may have passed since the edit, and still be owed.
        has_more = plan.next_run_at or _planned(row, calendar, since=row["changed_at"]).next_run_at
        state = State.ACTIVE if has_more or _has_no_times(row) else State.FINISHED
    return Forecast(state=state, next_run_at=plan.next_run_at, error=plan.error)


def _has_no_times(row: Mapping[str, Any]) -> bool:
    return isinstance(
        parse_schedule(row["schedule"], row["timezone"] or "UTC", row["starts_at"]), Manual
    )


def entry_state(row: Mapping[str, Any]) -> EntryState:
    """Return the state of a row of `STATE_COLUMNS`, as a node would read it."""
    names = STATE_COLUMNS[len(ENTRY_FIELDS) :]
    fields, state = ({name: row[name] for name in each} for each in (ENTRY_FIELDS, names))
    return EntryState(fields, **state, calendar=_calendar_of(row))


def _calendar_of(row: Mapping[str, Any]) -> WorkingDays | str | None:
    return find_calendars([row["calendar"]]).get(row["calendar"])


def _planned(
    row: Mapping[str, Any],
    calendar: WorkingDays | str | None,
    since: datetime | None,
    parent_problem: str = "",
) -> EntryState:
    plan = EntryState(
        {name: row[name] for name in ENTRY_FIELDS},
        row["id"],
        retired=row["retired"],
        paused_until=row["paused_until"],
        claimed_through=row["claimed_through"],
        changed_at=since,
        calendar=calendar,
    )
    plan.replan(clock.now(), clock.now(), parent_problem)
    return plan
