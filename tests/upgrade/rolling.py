"""A rolling upgrade from one release to another, in which the schedule never stops."""

import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from tests.upgrade.starts import holes, repeats

#: The interval of the frequent entries, in seconds.
EVERY = 0.5
_FREQUENT = {"schedule": f"every {EVERY}s", "catch_up": "all", "overlap": "allow"}
#: The frequent entries that run from the first node's start to the last one's end.
_STEADY = ("steady", "edited")
_LOG_TICKS = ("-S", "shop.schedulers.TickLogger")
#: In one second a node may tick this often, and this much more for each run that any node starts.
_MOST_IDLE_TICKS, _MOST_TICKS_PER_RUN = 20, 2
#: A node that joins validates these entries again, which rewrites these columns.
_REVALIDATED = {
    "broken": {"error", "needs_planning", "planned_at", "planned_from"},
    "paused": {"planned_at"},  # the released version did not check the end of a pause
}


class RollingUpgrade:
    """`run` takes all the steps. A test may also take them itself, and add its own between them."""

    def __init__(self, old, new, database):
        self.old, self.new, self.database = old, new, database
        self.processes = old.processes
        self.nodes = {}
        #: The rows that the old release stored and that must not change yet, by table and id.
        self.preserved = {}
        self._hold = self.processes.folder / "hold"

    def run(self):
        self.start_old_node()
        self.migrate()
        self.edit_under_old_node()
        self.start_new_node()
        self.edit_under_both_nodes()
        self.stop_old_node()
        self.run_waiting_runs()
        self.stop_new_node()

    def start_old_node(self):
        self.old.fill(self.database)
        filled = {table: self.database.rows(table).keys() for table in ("entry", "run")}
        self.old.python(
            self.database,
            f"""
            for name in {_STEADY}:
                Entry.objects.create(name=name, job="note", **{_FREQUENT})
            Entry.objects.create(name="dormant", job="note", schedule="at 2090-01-01")
            """,
        )
        self._hold.touch()  # the backfill's first run lasts until this node stops
        self._start(self.old)
        self.wait_for(lambda: self.starts(entry="backfilled"))
        self.wait_for(
            lambda: self._entry("failing")["alerted"] and self._entry("broken")["alerted"]
        )
        self.wait_for_steady_runs(self.old)
        for table, ids in filled.items():
            rows = self.database.rows(table)
            self.preserved[table] = {pk: rows[pk] for pk in ids}
        self._assert_states(self.old)

    def migrate(self):
        self.new.manage(self.database, "migrate")
        self.wait_for_steady_runs(self.old)
        self.assert_rows_are_preserved()

    def edit_under_old_node(self):
        """The old node follows both releases, and the old code can still insert rows."""
        self._edit(self.new, "dormant", **_FREQUENT)
        self.old.python(
            self.database,
            f"""
            Entry.objects.create(name="added", job="note", **{_FREQUENT})
            Entry.objects.filter(name="edited").update(args=["after the migration"])
            """,
        )
        self.wait_for(lambda: self.starts(entry="dormant") and self.starts(entry="added"))
        self.wait_for(lambda: self.starts(entry="edited", args=["after the migration"]))

    def start_new_node(self):
        self._start(self.new)
        self.wait_for(lambda: len(self.database.rows("node")) == 2)
        self.wait_for_steady_runs()

    def edit_under_both_nodes(self):
        """Each release writes an entry, a call and an edit that only the other's node can run."""
        pairs = [(self.old, self.new), (self.new, self.old)]
        for writer, runner in pairs:
            job = runner.exclusive_job
            code = f"""
                Entry.objects.create(name="{job}", job="{job}", **{_FREQUENT})
                jobs.exclusive["{job}"].using(countdown=0.2).enqueue(by="{writer.name}")
                assert Node.objects.alive().count() == 2
                """
            writer.python(self.database, code, knows=[runner])
        for writer, runner in pairs:
            self.wait_for_start(release=runner.name, trigger="call", kwargs={"by": writer.name})
            self.wait_for_start(release=runner.name, entry=runner.exclusive_job, trigger="schedule")
            self._edit(writer, runner.exclusive_job, args=[writer.name])
            self.wait_for_start(release=runner.name, args=[writer.name])
        self.new.manage(self.database, "periodic", "pause", self.old.exclusive_job)
        self.wait_for_steady_runs()
        self.assert_rows_are_preserved()

    def stop_old_node(self):
        node = self.nodes.pop(self.old)
        node.terminate()
        self.wait_for_steady_runs(self.new)
        self._stop_preserving(run["id"] for run in self._runs(trigger="backfill"))
        self._hold.unlink()
        assert node.wait(40) == 0, node.output
        self.wait_for_steady_runs(self.new)
        self.assert_rows_are_preserved()

    def run_waiting_runs(self):
        """Bring tomorrow's runs forward, for the new node to run what the old release stored."""
        now = datetime.now(UTC)
        waiting = self.database.query(
            "SELECT id FROM django_periodic_run WHERE status = 'pending'"
            " AND job <> 'one_a_day' AND due_at BETWEEN %s AND %s",
            self.database.instant(now + timedelta(hours=1)),
            self.database.instant(now + timedelta(days=2)),
        )
        ids = [run["id"] for run in waiting]
        self._stop_preserving(ids)
        self.database.query(
            f"UPDATE django_periodic_run SET due_at = %s WHERE id IN ({', '.join(map(str, ids))})",
            self.database.instant(now),
        )
        ids += [run["id"] for run in self._runs(trigger="backfill")]
        self.wait_for(lambda: {run["id"] for run in self._runs(status="succeeded")} >= set(ids))

        starts = [start for start in self.starts(release=self.new.name) if start["run"] in ids]
        described = [(s["trigger"], s["job"], s["args"], s["kwargs"], s["attempt"]) for s in starts]
        assert sorted(described, key=str) == [
            ("backfill", "hold", ["again"], {}, 1),
            ("backfill", "hold", ["again"], {}, 1),
            ("call", "add", [3], {"b": 4}, 1),
            ("call", "five_a_second", [1], {}, 1),
            ("call", "five_a_second", [2], {}, 1),
            ("call", "five_a_second", [3], {}, 1),
            ("call", "note", ["tomorrow"], {"to": ["a", "b"]}, 1),
            ("manual", "note", ["by hand"], {}, 1),
            ("schedule", "fail_until", [2], {}, 2),
        ]
        backfill = sorted(self._runs(trigger="backfill"), key=lambda run: run["scheduled_for"])
        assert all(a["finished_at"] <= b["started_at"] for a, b in pairwise(backfill))
        limited = sorted(start["at"] for start in self.starts(job="five_a_second"))
        assert all(at >= now.timestamp() + n * 0.19 for n, at in enumerate(limited))
        assert not self.starts(job="one_a_day"), "the token that the old release took is forgotten"

    def stop_new_node(self):
        self.wait_for_steady_runs(self.new)
        self._assert_states(self.new)
        node = self.nodes.pop(self.new)
        assert node.stop() == 0, node.output

        assert repeats(self.starts()) == []
        assert max(Counter(start["run"] for start in self.starts()).values()) == 1
        exclusive = (self.old.exclusive_job, self.new.exclusive_job)
        for name in (*_STEADY, "dormant", "added", *exclusive):
            assert holes(self.starts(entry=name, trigger="schedule"), EVERY) == [], name
        assert self._runs(status="lost") == []
        self.assert_no_busy_loop()
        self.assert_rows_are_preserved()

    def starts(self, **wanted):
        return [start for start in self.processes.starts() if wanted.items() <= start.items()]

    def wait_for(self, condition):
        """Fail at once, rather than at the timeout, if a node exits or spins."""

        def is_met():
            for node in self.nodes.values():
                assert node.poll() is None, f"a node exited:\n{node.output}"
            self.assert_no_busy_loop()
            return condition()

        return self.processes.wait_for(is_met)

    def wait_for_start(self, **wanted):
        self.wait_for(lambda: self.starts(**wanted))

    def wait_for_steady_runs(self, release=None):
        """Wait until this release's node, or any, has started three occurrences that lie ahead."""
        since, by = time.time(), {"release": release.name} if release else {}

        def count(name):
            return sum(start["scheduled_for"] > since for start in self.starts(entry=name, **by))

        self.wait_for(lambda: min(map(count, _STEADY)) >= 3)

    def assert_no_busy_loop(self):
        """Each second is judged alone, so that a quiet spell does not hide a busy one."""
        runs = Counter(int(start["at"]) for start in self.starts())
        for release in (self.old, self.new):
            for second, ticks in Counter(map(int, release.ticks())).items():
                assert ticks <= _MOST_IDLE_TICKS + _MOST_TICKS_PER_RUN * runs[second], (
                    f"busy loop: the {release.name} node ticked {ticks} times in a second "
                    f"in which {runs[second]} runs started"
                )

    def assert_rows_are_preserved(self):
        """Compare the columns that the old release has."""
        changes = []
        for table, preserved in self.preserved.items():
            rows = self.database.rows(table)
            assert preserved.keys() <= rows.keys(), f"rows of {table} are gone"
            for pk, before in preserved.items():
                ignored = _REVALIDATED.get(before.get("name"), ())
                changes += [
                    (table, before.get("name", pk), column, value, rows[pk][column])
                    for column, value in before.items()
                    if column not in ignored and rows[pk][column] != value
                ]
        assert changes == []

    def _assert_states(self, release):
        """The release reads the stored rows as what they are meant to be."""
        found = release.python(
            self.database,
            """
            result = {
                "states": dict(Entry.objects.with_state().values_list("name", "state")),
                "overrides": Entry.objects.get(name="declared").overrides,
                "failing": [entry.name for entry in Entry.objects.failing()],
            }
            """,
        )
        for state in ("paused", "broken", "retired"):
            assert found["states"][state] == state
        assert found["overrides"] == {"args": ["in code"]}
        assert found["failing"] == ["failing"]

    def _start(self, release):
        self.nodes[release] = release.runbeat(self.database, *_LOG_TICKS)

    def _edit(self, release, name, **fields):
        code = f"""
            entry = Entry.objects.get(name="{name}")
            for field, value in {fields}.items():
                setattr(entry, field, value)
            entry.save()
            """
        release.python(self.database, code, knows=[self.old, self.new])

    def _entry(self, name):
        return self.database.query("SELECT * FROM django_periodic_entry WHERE name = %s", name)[0]

    def _runs(self, **wanted):
        return [run for run in self.database.rows("run").values() if wanted.items() <= run.items()]

    def _stop_preserving(self, run_ids):
        """These runs are about to go on, so they and their entries may change."""
        for pk in run_ids:
            self.preserved["entry"].pop(self.preserved["run"].pop(pk)["entry_id"], None)
