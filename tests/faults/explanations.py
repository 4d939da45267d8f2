"""The simulation again, with `explain` asked about each occurrence and held against the model."""

from datetime import UTC, datetime

from hypothesis.stateful import invariant, rule

from django_periodic.explaining import explain
from django_periodic.models import Run
from tests.faults.model import FAILURES, JOBS, PERIODS, seconds
from tests.faults.simulation import SETTINGS, Simulation

#: Of a long absence, which has one answer throughout, this many seconds at each end are asked.
ENDS = 120


class ExplainedSimulation(Simulation):
    def __init__(self):
        super().__init__()
        self.asked_until, self.asked = self.model.now, []

    @invariant()
    def each_new_occurrence_has_a_true_answer(self):
        first, last = int(self.asked_until) + 1, int(self.model.now)
        ends = {
            *range(first, min(first + ENDS, last) + 1),
            *range(max(first, last - ENDS), last + 1),
        }
        new = sorted(at for at in ends if any(at % period == 0 for period in PERIODS.values()))
        self.ask(new)
        self.asked_until = self.model.now
        self.asked += new

    @rule()
    def ask_again(self):
        self.ask([at for at in self.asked if at <= self.model.now][-60:])

    def ask(self, instants):
        stored = set(Run.objects.values_list("id", flat=True))
        for entry in self.own_entries():
            for at in instants:
                answer = explain(entry, datetime.fromtimestamp(at, UTC).replace(microsecond=0))
                if seconds(answer.at) == at:
                    assert self.is_true(answer, entry.pk, at, stored), f"untrue: {answer}"

    def is_true(self, answer, pk, at, stored):
        model, entry = self.model, self.model.entries[pk]
        own = [r for r in model.runs.values() if (r["entry_id"], r["trigger"]) == (pk, "schedule")]
        runs = [
            r
            for r in own
            if seconds(r["scheduled_for"]) <= at <= seconds(r["covers_until"] or r["scheduled_for"])
        ]
        named = next((run for run in runs if run["id"] == answer.run_id), None)
        if answer.verdict == "unknown":
            is_old = at <= model.latest - SETTINGS["keep_runs"].total_seconds()
            return is_old or any(run["id"] not in stored for run in runs) or self.years_visited
        if answer.verdict == "ran":
            return named and named["status"] in ("running", "succeeded")
        if answer.verdict == "failed":
            return named and (named["status"] in FAILURES or named["attempt"] > 1)
        if any(run["started_at"] for run in runs):
            return False  # each answer below says that it has not started
        then = [v.fields for v in entry.versions if v.after <= at <= v.until]
        periods = [PERIODS.get(fields["schedule"]) for fields in then]
        is_due = any(period and at % period == 0 for period in periods)
        is_broken = [
            f["job"] not in JOBS or f["schedule"] not in PERIODS for f in [*then, entry.fields]
        ]
        blocker = model.runs.get(answer.blocked_by, {"entry_id": pk})
        return {
            "waiting": named["status"] == "pending" if named else is_due and not runs,
            "skipped": named
            and named["status"] in ("skipped", "revoked")
            and blocker["entry_id"] == pk,
            "paused": any(not fields["enabled"] for fields in then),
            "broken": any(is_broken),
            "halted": is_due and any(h.since <= at < (h.until or at + 1) for h in model.halts),
            "no_node": is_due and at not in model.clean_ticks,
            "not_due": at <= entry.created or any(period and at % period for period in periods),
            "other_schedule": any(period and at % period for period in periods),
        }[answer.verdict]
