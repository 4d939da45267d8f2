"""What the promises allow, worked out from the edits alone with none of the scheduler's code.

Times are whole seconds since the epoch, and every schedule is a period on the epoch's grid.
"""

from collections import Counter
from dataclasses import dataclass

PERIODS = {"every 10s": 10, "every 15s": 15, "*/1 * * * *": 60}
JOBS = {"note": [], "sleep": [12], "fail": []}
FIELDS = (
    *("name", "job", "args", "schedule", "enabled", "catch_up", "overlap", "retries"),
    *("concurrency_key", "concurrency"),
)
#: The limit of each concurrency key.
LIMITS = {"one": 1, "two": 2}
UNFINISHED = ("pending", "running")
FAILURES = ("failed", "lost")


def seconds(instant):
    return instant and instant.timestamp()


@dataclass
class Era:
    """A stretch in which an entry had one schedule and was not paused."""

    period: int
    #: No occurrence up to here may run, nor any after `until`.
    after: float
    until: float | None = None
    #: Each occurrence after this must be accounted for; None until a node has seen the era.
    owed_after: float | None = None

    def allows(self, at):
        return at % self.period == 0 and self.after < at <= (self.until or at)

    def following(self, instant):
        return (instant // self.period + 1) * self.period


@dataclass
class ModelHalt:
    since: float
    until: float | None
    is_lifted: bool = False
    #: Once it has ended it may be pruned, so a clock that is set back need not bring it back.
    has_ended: bool = False

    def lift(self, now):
        if self.may_hold(now):
            self.until, self.is_lifted = now, True

    def may_hold(self, now):
        return not self.is_lifted and (self.until is None or now < self.until)


@dataclass
class Version:
    """An entry's fields, with the widest stretch of time in which they may have counted."""

    fields: dict
    after: float
    until: float = float("inf")


class ModelEntry:
    def __init__(self, fields, after):
        self.fields, self.eras, self.era = {}, [], None
        self.created, self.versions = after, []
        #: How far back a change that bears no time may count from.
        self.unseen_since = after
        self.is_deleted = False
        self.change(fields, after, after)

    @property
    def is_broken(self):
        return self.fields["job"] not in JOBS or self.fields["schedule"] not in PERIODS

    def change(self, fields, after, latest):
        before, self.fields = self.fields, self.fields | fields
        self.versions.append(Version(self.fields, after))
        if all(before.get(name) == self.fields[name] for name in ("schedule", "enabled")):
            return
        self._end_era(latest)
        if self.fields["enabled"] and self.fields["schedule"] in PERIODS:
            self.era = Era(PERIODS[self.fields["schedule"]], after)
            self.eras.append(self.era)

    def delete(self, latest):
        self._end_era(latest)
        self.is_deleted = True

    def _end_era(self, latest):
        if self.era:
            self.era.until, self.era = latest, None

    def note_setback(self, now):
        self.unseen_since = min(self.unseen_since, now - 1)
        for version in self.versions:
            if version.until >= now:
                version.after = min(version.after, now - 1)
        if self.era:
            self.era.after = min(self.era.after, now - 1)


class Model:
    def __init__(self, now):
        #: `latest` is the furthest that the clock has been, leaving out visits to far-off years.
        self.now = self.latest = self._furthest = now
        self.entries = {}
        #: The entries that run after another, each with its parent. They are never edited.
        self.dependents = {}
        #: Every run that was ever in the table, as it last stood.
        self.runs = {}
        self.revoked, self.halts = set(), []
        #: The times at which some node ticked with nothing in its way.
        self.clean_ticks = set()
        self._void, self._ever_lost = set(), set()
        #: The successes that were stored while their entry was there to be followed.
        self._followed = set()

    def note_runs(self, runs):
        """Promise 4: a scheduled run is made only on the grid, and never before its time."""
        for run in runs:
            is_new = run["id"] not in self.runs and run["attempt"] == 1
            if run["parent_run"]:
                continue  # `check_chains` judges it
            if is_new and run["trigger"] == "schedule" and run["status"] != "skipped":
                at, eras = seconds(run["scheduled_for"]), self._eras_of(run)
                assert any(era.allows(at) for era in eras), f"not an occurrence: {run}"
                assert at <= self._furthest, f"early: {run}"
        self.runs |= {run["id"]: run for run in runs}
        deleted = {pk for pk, entry in self.entries.items() if entry.is_deleted}
        self._followed |= {
            run["id"]
            for run in runs
            if run["status"] == "succeeded" and run["entry_id"] not in deleted
        }
        self._ever_lost |= {run["id"] for run in runs if run["status"] == "lost"}

    def _eras_of(self, run):
        by_name = {entry.fields["name"]: entry for entry in self.entries.values()}
        return by_name[run["entry_name"]].eras

    def set_clock(self, now):
        if now < self.now:
            for entry in self.entries.values():
                entry.note_setback(now)
        self.now, self.latest = now, max(self.latest, now)
        self._furthest = max(self._furthest, now)
        for halt in self.halts:
            halt.has_ended |= not halt.may_hold(now)

    def come_back_from_the_future(self, now):
        """What was recorded under the wrong clock accounts for nothing from here on."""
        self.set_clock(now)
        self.latest, self._void = now, set(self.runs)
        for entry in self.entries.values():
            for era in entry.eras:
                era.owed_after = None

    def check_starts(self, starts):
        """Promise 1: at most once, only when wanted, and as the table says."""
        occurrences = [
            (run.entry_id, run.scheduled_for, run.attempt)
            for run in starts
            if run.trigger == "schedule" and not run.parent_run
        ]
        for keys in (occurrences, [run.id for run in starts]):
            repeated = [key for key, count in Counter(keys).items() if count > 1]
            assert not repeated, f"started twice: {repeated}"
        for run in starts:
            assert run.id not in self.revoked, f"started though revoked: {run}"
            status = self.runs[run.id]["status"]
            assert status in ("running", "succeeded", *FAILURES), f"started, yet {status}: {run}"
            if entry := self.entries.get(run.entry_id):
                assert run.attempt <= 1 + entry.fields["retries"], f"one retry too many: {run}"
        started = {run.id for run in starts}
        for run in self.runs.values():
            assert run["status"] not in ("succeeded", "failed") or run["id"] in started, run
            assert run["status"] not in ("skipped", "lost", "revoked") or run["reason"], run

    def check_table(self, runs):
        """Promises 1 and 6, given the runs that are stored now."""
        stored = {run["id"] for run in runs}
        running = Counter(run["entry_id"] for run in runs if run["status"] == "running")
        for pk, entry in self.entries.items():
            assert running[pk] < 2 or entry.fields["overlap"] == "allow", f"{pk} overlaps itself"
            failures = [
                run["id"]
                for run in self.runs.values()
                if run["entry_id"] == pk and run["status"] in FAILURES
            ]
            if failures and not entry.is_deleted:
                # One that was lost, and so the latest for a time, may since have been corrected.
                kept = max(failures) in stored or any(
                    run["entry_id"] == pk and run["id"] > max(failures)
                    for run in map(self.runs.get, self._ever_lost)
                )
                assert kept, f"the latest failure of {pk} was pruned"
        for pk, run in self.runs.items():
            assert pk in stored or run["status"] not in UNFINISHED, f"pruned unfinished: {run}"

    def check_limits(self, live):
        """No more jobs of a key are at work than its limit, but for those given up as lost."""
        keys = Counter(run.policy.concurrency_key for run in live if run.id not in self._ever_lost)
        for key, limit in LIMITS.items():
            assert keys[key] <= limit, f"over the limit of {key}: {live}"

    def check_chains(self):
        """Each success has one run of each dependent, which starts at most once."""
        for pk, parent_id in self.dependents.items():
            own = [run for run in self.runs.values() if run["entry_id"] == pk and run["parent_run"]]
            # One that is skipped stands for a failure, unless it was made under a wrong clock.
            wanted = [r for r in own if r["status"] != "skipped" or "set back" in r["reason"]]
            made = Counter(run["parent_run"] for run in wanted)
            for run in wanted:
                parent = self.runs[run["parent_run"]]
                assert parent["status"] == "succeeded", f"follows no success: {run}"
                assert parent["scheduled_for"] == run["scheduled_for"], f"another time: {run}"
                assert made[parent["id"]] == 1, f"followed twice: {parent}"
            for run in map(self.runs.get, self._followed):
                assert run["entry_id"] != parent_id or made[run["id"]], f"not followed: {run}"

    def check_halts_hold(self, before, after):
        """A tick that begins during a halt starts no run."""
        if any(halt.may_hold(self.now) and not halt.has_ended for halt in self.halts):
            old, new = ({r["id"] for r in runs if r["started_at"]} for runs in (before, after))
            assert new <= old, "started during a halt"

    def check_edits_stand(self, rows):
        """Promise 3: the scheduler overwrites nothing."""
        written = {pk: entry.fields for pk, entry in self.entries.items() if not entry.is_deleted}
        assert {row["id"]: {name: row[name] for name in FIELDS} for row in rows} == written

    def check_after_tick(self, rows):
        """Promises 2, 3 and 5, once a node has ticked with nothing in its way."""
        self.clean_ticks.add(self.now)
        for row in rows:
            entry = self.entries[row["id"]]
            entry.unseen_since = self.now - 1
            for version in entry.versions[:-1]:
                version.until = min(version.until, self.latest)
            assert bool(row["error"]) == entry.is_broken, f"edit not followed: {row}"
            if any(halt.may_hold(self.now) for halt in self.halts):
                continue  # it stays due, and is accounted for afterwards
            planned = seconds(row["next_run_at"])
            if entry.is_broken or not (era := entry.era):
                assert planned is None, f"edit not followed: {row}"
            else:
                soonest, latest = era.following(self.now), era.following(self.latest)
                is_right = planned and soonest <= planned <= latest and not planned % era.period
                assert is_right, f"edit not followed: {row}"
                if era.owed_after is None:
                    era.owed_after = self.latest
            # While it is broken, its error is the record.
            for era in () if entry.is_broken else entry.eras:
                self._check_accounted_for(row["id"], era)

    def _check_accounted_for(self, pk, era):
        if era.owed_after is None:
            return
        records = [
            (seconds(run["scheduled_for"]), seconds(run["covers_until"] or run["scheduled_for"]))
            for run in self.runs.values()
            if (run["entry_id"], run["trigger"]) == (pk, "schedule") and run["id"] not in self._void
        ]
        while (at := era.following(era.owed_after)) <= min(era.until or self.now, self.now):
            reach = [last for first, last in records if first <= at <= last]
            assert reach, f"vanished: entry {pk}, {self.now - at} s ago"
            era.owed_after = max(reach)
