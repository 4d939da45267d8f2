"""A state machine that drives real schedulers on one database through faults and edits."""

import json
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

from django.apps import apps
from django.db import OperationalError, connection, transaction
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from django_periodic import clock as clocks
from django_periodic import halt, unhalt
from django_periodic.models import Entry, Run
from tests.faults.model import (
    FIELDS,
    JOBS,
    LIMITS,
    PERIODS,
    UNFINISHED,
    Model,
    ModelEntry,
    ModelHalt,
    seconds,
)
from tests.project import jobs
from tests.support.interleaving import HaltingNode, Point, impatient_connection
from tests.support.servers import as_default

STRIDE, LEASE = 10, 30
SETTINGS = {
    "max_interval": timedelta(seconds=STRIDE),
    "heartbeat": timedelta(seconds=STRIDE),
    "dead_after": timedelta(seconds=LEASE),
    "concurrency": 3,
    "keep_runs": timedelta(minutes=5),
    "keep_runs_per_entry": 3,
}
ENTRY, RUN = Entry._meta.db_table, Run._meta.db_table
RUN_COLUMNS = (
    *("id", "entry_id", "entry_name", "trigger", "attempt"),
    *("scheduled_for", "covers_until", "status", "reason", "started_at", "parent_run"),
)

nodes = st.sampled_from(range(3))
indexes = st.sampled_from(range(6))
ways = st.sampled_from(["save", "update", "sql"])
schedules = st.sampled_from(list(PERIODS))
good_jobs = st.sampled_from([{"job": job, "args": args} for job, args in JOBS.items()])
limits = st.sampled_from(
    [{"concurrency_key": key, "concurrency": LIMITS.get(key)} for key in ("", *LIMITS)]
)
new_entries = st.builds(
    lambda job, limit, rest: job | limit | rest,
    good_jobs,
    limits,
    st.fixed_dictionaries(
        {
            "schedule": schedules,
            "catch_up": st.sampled_from(["latest", "all", "none"]),
            "overlap": st.sampled_from(["skip", "allow", "queue"]),
            "retries": st.sampled_from([0, 1]),
        }
    ),
)
changes = st.one_of(
    st.fixed_dictionaries({"schedule": schedules}),
    st.fixed_dictionaries({"enabled": st.booleans()}),
    good_jobs,
    st.sampled_from([{"job": "missing"}, {"schedule": "0 0 31 2 *"}]),
)
points = st.one_of(
    st.builds(Point, st.just("write"), st.sampled_from(range(1, 7))),
    st.builds(Point, st.sampled_from(["commit", "committed"]), st.sampled_from(range(1, 4))),
    st.builds(Point, st.just("statement"), st.sampled_from(range(1, 40))),
)
fates = st.sampled_from(["goes on", "loses its connection", "is killed", "stays frozen"])
absences = st.sampled_from([0, 1, STRIDE, LEASE + STRIDE])


class Simulation(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.cleanup = ExitStack()
        self.clock = clocks.ManualClock(datetime(2027, 1, 4, 0, 0, 1, tzinfo=UTC))
        self.cleanup.enter_context(clocks.use(self.clock))
        own = self.cleanup.enter_context(closing(impatient_connection()))
        self.cleanup.enter_context(as_default(own))
        for table in apps.get_app_config("django_periodic").get_models():
            self.sql(f"DELETE FROM {table._meta.db_table}")
        self.model = Model(seconds(self.clock.now()))
        self.pools, self.stale, self.years_visited = [], {}, 0
        self.nodes = [self.start_node() for _ in range(3)]

    def teardown(self):
        with self.cleanup:
            for node in self.nodes:
                node.kill()

    @initialize(first=st.lists(new_entries, min_size=2, max_size=3), limit=limits)
    def begin(self, first, limit):
        for fields in first:
            self.create(fields, "save")
        for key, most in LIMITS.items():
            fields = {"overlap": "allow", "concurrency_key": key, "concurrency": most}
            Entry.objects.create(name=key, job="sleep", args=[12], schedule="manual", **fields)
        parent = Entry.objects.get(name="entry-0")
        for name, fields in [("second", limit), ("third", {})]:
            after = f"after {parent.name}"
            entry = Entry.objects.create(name=name, job="note", schedule=after, **fields)
            self.model.dependents[entry.pk], parent = parent.pk, entry
        self.tick_all()

    # What people do.

    @rule(fields=new_entries, way=st.sampled_from(["save", "sql"]))
    def create(self, fields, way):
        fields = {**fields, "name": f"entry-{len(self.model.entries)}", "enabled": True}
        if way == "save":
            self.commit(lambda: Entry.objects.create(**fields))
        else:
            # The column's default is the database's own clock, which is not the simulated one.
            row = self.as_columns(fields) | {"changed_at": f"{self.clock.now():%F %T}"}
            marks = ", ".join(["%s"] * len(row))
            insert = f"INSERT INTO {ENTRY} ({', '.join(row)}) VALUES ({marks})"
            self.commit(lambda: self.sql(insert, *row.values()))
        entry = Entry.objects.get(name=fields["name"])
        self.stale[entry.pk] = entry
        self.model.entries[entry.pk] = ModelEntry(fields, self.model.now)

    @rule(index=indexes, change=changes, way=ways)
    def edit(self, index, change, way):
        if not (pk := self.pick(self.stale, index)):
            return
        entry = self.model.entries[pk]
        after = entry.unseen_since
        if way == "save" and not ModelEntry(entry.fields | change, 0).is_broken:
            instance = Entry.objects.get(pk=pk)
            vars(instance).update(change)
            self.commit(instance.save)
            after = self.model.now
        elif way == "sql":
            columns = self.as_columns(change)
            update = f"UPDATE {ENTRY} SET {', '.join(f'{c} = %s' for c in columns)} WHERE id = %s"
            self.commit(lambda: self.sql(update, *columns.values(), pk))
        else:
            self.commit(lambda: Entry.objects.filter(pk=pk).update(**change))
        entry.change(change, after, self.model.latest)

    @rule(index=indexes)
    def save_an_instance_from_long_ago(self, index):
        if pk := self.pick(self.stale, index):
            self.commit(self.stale[pk].save)
            fields = {name: getattr(self.stale[pk], name) for name in FIELDS}
            self.model.entries[pk].change(fields, self.model.now, self.model.latest)

    @rule(index=indexes, way=st.sampled_from(["delete", "sql"]))
    def delete(self, index, way):
        if len(self.stale) > 2:
            del self.stale[pk := self.pick(self.stale, index)]
            if way == "sql":
                self.commit(lambda: self.sql(f"DELETE FROM {ENTRY} WHERE id = %s", pk))
            else:
                self.commit(Entry.objects.filter(pk=pk).delete)
            self.model.entries[pk].delete(self.model.latest)

    @rule(countdown=st.sampled_from([0, 5, 25]))
    def call(self, countdown):
        self.commit(lambda: jobs.sleep.using(countdown=countdown).enqueue(3))

    @rule(index=indexes)
    def run_now(self, index):
        if (pk := self.pick(self.stale, index)) and not self.model.entries[pk].is_broken:
            self.commit(Entry.objects.get(pk=pk).run_now)

    @rule(key=st.sampled_from(list(LIMITS)))
    def run_more_than_a_key_allows(self, key):
        for _ in range(LIMITS[key] + 1):
            self.commit(Entry.objects.get(name=key).run_now)

    @rule(index=indexes)
    def revoke(self, index):
        unfinished = Run.objects.filter(status__in=UNFINISHED).values_list("id", flat=True)
        if (pk := self.pick(unfinished, index)) and self.commit(Run.objects.get(pk=pk).revoke):
            self.model.revoked.add(pk)

    @rule(duration=st.sampled_from([None, 15, 45]))
    def halt_everything(self, duration):
        until = duration and self.clock.now() + timedelta(seconds=duration)
        self.commit(lambda: halt("incident", until))
        self.model.halts.append(ModelHalt(self.model.now, seconds(until)))
        self.run_for(2 * STRIDE)

    @rule()
    def end_the_halts(self):
        self.commit(unhalt)
        for each in self.model.halts:
            each.lift(self.model.now)

    # What happens to nodes.

    @rule(node=nodes, point=points, absence=absences, fate=fates)
    def halt_in_mid_tick(self, node, point, absence, fate):
        self.advance(STRIDE)
        self.interrupt(node, point, absence, fate)

    @rule(node=nodes, kind=st.sampled_from(["committed", "commit"]), absence=absences, fate=fates)
    def halt_while_handing_back(self, node, kind, absence, fate):
        """Its pool begins nothing, so the runs that it has committed must go back."""
        self.tick(node)
        self.call(0)
        self.nodes[node].stall_pool()
        self.tick(node)
        self.nodes[node].free_pool()
        self.interrupt(node, Point(kind), absence, fate)

    @rule(node=nodes)
    def thaw(self, node):
        self.tick(node)

    # What happens to time.

    @rule(strides=st.sampled_from([1, 2, 4]))
    def time_passes(self, strides):
        self.run_for(strides * STRIDE)

    @rule(duration=st.sampled_from([7, 100, 4000]))
    def all_are_suspended(self, duration):
        self.advance(duration)

    @rule(step=st.sampled_from([-25, 25, -120, 120, -1200, 3 * 86400]))
    def clock_jumps(self, step):
        self.jump_to(max(self.model.now + step, self.model.latest - 1800))
        self.tick_all()

    @rule()
    def clock_is_years_ahead_for_a_moment(self):
        self.years_visited += 1
        back = self.model.latest + 1
        self.jump_to(back + self.years_visited * 365 * 86400)
        self.tick_all()
        self.jump_to(back)
        self.model.come_back_from_the_future(back)
        self.tick_all()

    @rule()
    def all_recover(self):
        """Once faults stop, no run stays unfinished."""
        self.end_the_halts()
        for node in range(3):
            self.tick(node)
        self.jump_to(self.model.latest)
        unfinished = Run.objects.filter(status__in=UNFINISHED)
        waiting = unfinished.filter(id__in=list(unfinished.values_list("id", flat=True)))
        for _ in range(10 + 4 * waiting.count()):
            if not waiting.exists():
                return
            self.run_for(STRIDE)
        raise AssertionError(f"stuck: {list(waiting.values())}")

    @invariant()
    def promises_hold(self):
        self.model.check_table(self.read_runs())
        self.model.check_starts([run for pool in self.pools for run in pool.started])
        self.model.check_edits_stand(self.own_entries().values("id", *FIELDS))
        self.model.check_chains()

    # The means.

    def own_entries(self):
        """The entries that have a schedule of their own."""
        return Entry.objects.filter(name__startswith="entry-")

    def start_node(self):
        def note_runs_before_pruning(sql):
            if sql.startswith("DELETE") and RUN in sql:
                self.read_runs()

        node = HaltingNode(self.clock, note_runs_before_pruning, **SETTINGS)
        self.pools.append(node.stepped.pool)
        return node

    def interrupt(self, node, point, absence, fate):
        self.tick(node, point)
        self.tick_all(but=node)
        self.run_for(absence, but=node)
        if fate == "is killed":
            self.nodes[node].kill()
            self.nodes[node] = self.start_node()
        elif fate == "loses its connection":
            self.nodes[node].lose_connection()
            self.advance(1)
        if fate != "stays frozen":
            self.tick(node)

    def tick(self, number, until=None):
        node = self.nodes[number]
        is_whole = not node.is_halted
        before = self.read_runs()
        node.tick(until)
        self.model.check_table(after := self.read_runs())
        live = [run.record for each in self.nodes for run in each.stepped.pool.at_work()]
        self.model.check_limits(live)
        if is_whole:
            self.model.check_halts_hold(before, after)
        if is_whole and node.is_well and not any(other.is_in_transaction for other in self.nodes):
            self.model.check_after_tick(self.own_entries().values("id", "next_run_at", "error"))

    def tick_all(self, but=None):
        for number, node in enumerate(self.nodes):
            if number != but and not node.is_halted:
                self.tick(number)

    def run_for(self, duration, but=None):
        for elapsed in range(0, duration, STRIDE):
            self.advance(min(STRIDE, duration - elapsed))
            self.tick_all(but)

    def advance(self, duration):
        self.clock.advance(timedelta(seconds=duration))
        self.model.set_clock(seconds(self.clock.now()))

    def jump_to(self, instant):
        self.clock.jump_to(datetime.fromtimestamp(instant, UTC))
        self.model.set_clock(instant)

    def commit(self, action):
        """If a halted node holds a lock that this needs, it goes on first."""
        try:
            with transaction.atomic():
                return action()
        except OperationalError:
            for number, node in enumerate(self.nodes):
                if node.is_in_transaction:
                    self.tick(number)
            return action()

    def read_runs(self):
        runs = list(Run.objects.values(*RUN_COLUMNS))
        self.model.note_runs(runs)
        return runs

    @staticmethod
    def pick(keys, index):
        return sorted(keys)[index % len(keys)] if keys else None

    @staticmethod
    def as_columns(fields):
        return {name: json.dumps(v) if name == "args" else v for name, v in fields.items()}

    @staticmethod
    def sql(statement, *params):
        with connection.cursor() as cursor:
            cursor.execute(statement, params)
