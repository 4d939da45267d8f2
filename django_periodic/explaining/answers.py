"""Works out the one answer for an entry and a time."""

from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet

from django_periodic import clock
from django_periodic.core.statuses import FAILURES, UNFINISHED, Status, Trigger
from django_periodic.core.times import local_time
from django_periodic.engine.planning import JUST_BEFORE
from django_periodic.engine.runs import Wait, cause_of
from django_periodic.explaining.past import Nodes, Stretch, present_timing, timing_at
from django_periodic.models import Entry, Run
from django_periodic.models.records import BLOCKED_LANE
from django_periodic.models.states import State
from django_periodic.store.database.sql import rows

#: A run that starts later than this is said to have waited.
_ON_TIME = timedelta(seconds=2)
_LONG_AGO, _FAR_AHEAD = datetime(3, 1, 1, tzinfo=UTC), datetime(9998, 1, 1, tzinfo=UTC)
_IS_MISSED = Q(status=Status.SKIPPED, is_claim=None)


class Verdict(StrEnum):
    RAN = "ran"
    FAILED = "failed"
    WAITING = "waiting"
    SKIPPED = "skipped"
    PAUSED = "paused"
    HALTED = "halted"
    NO_NODE = "no_node"
    BROKEN = "broken"
    RETIRED = "retired"
    OTHER_SCHEDULE = "other_schedule"
    NOT_DUE = "not_due"
    UNKNOWN = "unknown"


class Answer(NamedTuple):
    at: datetime
    verdict: Verdict
    text: str
    #: The run that the answer is about, and the one that was in its way.
    run_id: int | None = None
    blocked_by: int | None = None


def explain(entry: Entry, at: datetime | None = None) -> Answer:
    """Say what became of the entry at a time, by default that of its last occurrence."""
    if at and not _LONG_AGO < at < _FAR_AHEAD:
        return Answer(at, Verdict.NOT_DUE, "It was never due then.")
    question = _Question(entry, _instant_meant(entry, at))
    answer = question.answer()
    if answer.verdict != Verdict.RAN and (repeat := question.later_success()):
        return answer._replace(text=f"{answer.text} Run {repeat} has since made up for it.")
    return answer


def _instant_meant(entry: Entry, at: datetime | None) -> datetime:
    """Return the occurrence within the minute or second that was given, if there is one."""
    now = clock.now()
    scheduled = rows(Run).filter(entry=entry.pk, trigger=Trigger.SCHEDULE).order_by("scheduled_for")
    if at is None:
        last_run = scheduled.filter(scheduled_for__lte=now).only("scheduled_for").last()
        found = [
            present_timing(entry).last_occurrence(_LONG_AGO, now),
            last_run and last_run.scheduled_for,
        ]
        return max(filter(None, found), default=now)
    span = timedelta(seconds=0 if at.microsecond else 1 if at.second else 60)
    end = max(at + span - JUST_BEFORE, at)
    timings = [present_timing(entry), *([s.timing] if (s := timing_at(entry, at)) else ())]
    if any(timing.last_occurrence(at, at) for timing in timings):
        return at
    if run := scheduled.filter(scheduled_for__range=(at, end)).only("scheduled_for").first():
        return run.scheduled_for  # type: ignore[no-any-return]
    return min(filter(None, (timing.last_occurrence(at, end) for timing in timings)), default=at)


class _Question:
    def __init__(self, entry: Entry, at: datetime) -> None:
        self._entry, self._at = entry, at
        self._runs: QuerySet[Any] = rows(Run).filter(entry=entry.pk).defer("output", "result")
        self._scheduled = self._runs.filter(trigger=Trigger.SCHEDULE)

    def answer(self) -> Answer:
        attempts = self._scheduled.filter(scheduled_for=self._at).exclude(_IS_MISSED)
        # A lost attempt may turn out to have succeeded, and its retry is then called off.
        ranked = sorted(attempts, key=lambda run: (run.status == Status.SUCCEEDED, run.attempt))
        if started := [run for run in ranked if run.attempt == 1 or run.started_at]:
            return self._about_run(started[-1], ranked[-1])
        if ranked:  # pruning has taken the attempt before it
            return self._say(Verdict.FAILED, "It failed, and its retry has not run.", ranked[-1])
        return self._without_run()

    def later_success(self) -> int | None:
        others = self._runs.filter(scheduled_for=self._at, status=Status.SUCCEEDED)
        return others.values_list("id", flat=True).first()

    def _say(self, verdict: Verdict, text: str, run: Run | None = None) -> Answer:
        ids = (run.pk, run.blocked_by) if run else ()
        return Answer(self._at, verdict, " ".join(filter(None, text.split(" "))), *ids)

    def _about_run(self, run: Run, last: Run) -> Answer:
        attempt = f" (attempt {run.attempt})" if run.attempt > 1 else ""
        name, cause = f"run {run.pk}{attempt}", cause_of(run.reason, run.error)
        if run.status in FAILURES:
            retry = f" Its retry, run {last.pk}, is {last.status}." if last is not run else ""
            text = f"It failed: {name} ended {run.get_status_display()}. {_sentence(cause)}{retry}"
            return self._say(Verdict.FAILED, text, run)
        if run.status in (Status.PENDING, Status.QUEUED):
            return self._say(Verdict.WAITING, f"It is waiting, as {name}. {self._wait(run)}", run)
        if run.status == Status.SKIPPED and run.blocked_by and "overlap" in run.reason:
            text = f"It was skipped behind run {run.blocked_by}. {run.reason}"
            return self._say(Verdict.SKIPPED, text, run)
        if not run.started_at and run.status != Status.SENT:
            text = f"It did not start: {name} is {run.status}. {run.reason} {self._delay(run)}"
            return self._say(Verdict.SKIPPED, text, run)
        ending = {
            Status.SUCCEEDED.value: "succeeded",
            Status.RUNNING.value: "is still running",
            Status.SENT.value: "was sent to a worker that does not report",
        }.get(run.status, f"was {run.status} before it ended")
        late = ""
        if run.attempt == 1 and run.lateness and run.lateness > _ON_TIME:
            cause = self._delay(run) or "It waited for a free slot, a worker or its rate limit."
            late = f"It started late, at {local_time(run.started_at)}. {cause}"
        return self._say(Verdict.RAN, f"It ran: {name} {ending}. {late}", run)

    def _wait(self, run: Run) -> str:
        """Say what a run is waiting for just now."""
        nodes = Nodes(now := clock.now())
        if run.status == Status.QUEUED:
            return f"It has been sent, and no {run.backend} worker has started it."
        if run.due_at > now:
            return f"It is due at {local_time(run.due_at)}."
        if nodes.stoppage:
            return str(nodes.stoppage)
        if run.lane == BLOCKED_LANE:
            ahead = self._runs.filter(status__in=UNFINISHED, lane__gt=BLOCKED_LANE)
            if first := ahead.values_list("id", flat=True).first():
                return f"It waits for run {first} of this entry to end."
        if not nodes.ticking:
            return "No node is alive."
        return run.reason if run.reason not in ("", Wait.STOPPAGE) else Wait.SLOT.value

    def _delay(self, run: Run) -> str:
        """Say what kept a run from starting when it was due, if the log tells."""
        nodes, stretch = Nodes(run.due_at), timing_at(self._entry, self._at)
        if stretch and stretch.timing.state == State.BROKEN:
            return "The entry was broken when it fell due."
        if nodes.stoppage:
            return str(nodes.stoppage)
        if stretch and not nodes.ticking and nodes.is_logged(stretch):
            return self._no_node(nodes)
        if run.blocked_by:
            return f"It waited for run {run.blocked_by} of this entry."
        return "It was caught up, in turn, after a delay." if run.is_patient else ""

    def _no_node(self, nodes: Nodes) -> str:
        last_seen, back = nodes.gap()
        since = f" from {local_time(last_seen)}" if last_seen else ""
        until = f" until {local_time(back)}" if back else ""
        return f"No node was alive and in reach of the database{since}{until}."

    def _without_run(self) -> Answer:
        at = self._at
        if at > clock.now():
            is_due = present_timing(self._entry).last_occurrence(at, at)
            will = "it is an occurrence" if is_due else "it is no occurrence"
            return self._say(
                Verdict.NOT_DUE, f"That time has not come, and {will} of the schedule."
            )
        if (stretch := timing_at(self._entry, at)) is None:
            return self._say(Verdict.NOT_DUE, "It was never due: the entry did not exist yet.")
        timing = stretch.timing
        if not timing.schedule:
            return self._history_is_gone()
        is_due = timing.last_occurrence(at, at)
        if timing.state and (is_due or not timing.is_readable):
            return self._inactive(stretch)
        if not is_due:
            return self._not_due(stretch)
        return self._missed(stretch)

    def _inactive(self, stretch: Stretch) -> Answer:
        timing = stretch.timing
        by = f" by {timing.by}" if timing.by else ""
        since = f" from {local_time(stretch.since)}" if stretch.since else ""
        until = f" until {local_time(stretch.until and stretch.until + JUST_BEFORE)}"
        reason = "code did not declare it" if timing.state == State.RETIRED else timing.reason
        text = f"It was {timing.state}{by}{since}{until if stretch.until else ''}"
        verdict = {v.value: v for v in Verdict}.get(timing.state, Verdict.UNKNOWN)
        return self._say(verdict, _sentence(f"{text}: {reason}" if reason else text))

    def _not_due(self, stretch: Stretch) -> Answer:
        timing, present = stretch.timing, present_timing(self._entry)
        if stretch.since is None and stretch.until and not Nodes(self._at).is_logged(stretch):
            return self._history_is_gone()
        schedule = f'"{timing.schedule}" in {timing.timezone}'
        schedule += f", from {timing.starts_at}" if timing.starts_at else ""
        schedule += f", up to {timing.ends_at}" if timing.ends_at else ""
        if present.last_occurrence(self._at, self._at):
            text = f"The schedule was another then: {schedule}. It was changed at or after "
            return self._say(Verdict.OTHER_SCHEDULE, f"{text}{local_time(stretch.until)}.")
        text = f"It was never due then. The schedule was {schedule}."
        if previous := timing.last_occurrence(stretch.since or _LONG_AGO, self._at):
            text += f" The occurrence before that time is {local_time(previous)}."
        return self._say(Verdict.NOT_DUE, text)

    def _missed(self, stretch: Stretch) -> Answer:
        """Explain an occurrence of an active entry that has no run of its own."""
        at, entry = self._at, self._entry
        covers = Q(scheduled_for=at) | Q(scheduled_for__lt=at, covers_until__gte=at)
        record = self._scheduled.filter(_IS_MISSED, covers).order_by("-scheduled_for").first()
        owed = (
            entry.next_run_at - timedelta(milliseconds=entry.delay_ms)
            if entry.next_run_at
            else entry.owed_from
        )
        is_new = not entry.planned_at
        if not (record or is_new or (owed and owed <= at)):
            return self._history_is_gone()
        nodes = Nodes(at)
        fate = f"Run {record.pk} records that it was missed." if record else _STILL_OWED
        if nodes.stoppage:
            text = f"Nothing could start during a {nodes.stoppage.kind}. {nodes.stoppage}"
            return self._say(Verdict.HALTED, f"{text} {fate}", record)
        if not nodes.ticking and nodes.is_logged(stretch):
            return self._say(Verdict.NO_NODE, f"{self._no_node(nodes)} {fate}", record)
        if record:
            return self._say(Verdict.SKIPPED, f"It was missed. {record.reason}", record)
        if entry.error:
            return self._say(Verdict.BROKEN, f"It broke before it could start: {entry.error}")
        if entry.next_run_at and entry.next_run_at > clock.now():
            text = f"It is waiting for its jitter, until {local_time(entry.next_run_at)}."
            return self._say(Verdict.WAITING, text)
        return self._say(Verdict.WAITING, "It is waiting for a node to get to it.")

    def _history_is_gone(self) -> Answer:
        return self._say(
            Verdict.UNKNOWN,
            "Its history for that time is gone, or was never kept. KEEP_RUNS and "
            "KEEP_RUNS_PER_ENTRY set how much is.",
        )


_STILL_OWED = "Its catch_up will decide whether it runs late."


def _sentence(text: str) -> str:
    return text if not text or text.endswith(".") else f"{text}."
