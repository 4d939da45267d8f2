"""`for_each` gives each object an entry, and keeps those in line with the objects."""

from datetime import timedelta
from uuid import UUID

import pytest
from django.contrib.auth.models import Group
from django.db import connection, transaction
from django.db.models import Value
from django.test.utils import CaptureQueriesContext

from django_periodic import ConfigurationError, PeriodicError, refresh
from django_periodic.beat import Scheduler
from django_periodic.checks import check_project
from django_periodic.models import Entry, Family, Run
from django_periodic.store.database.turns import REFRESH, Turn
from django_periodic.testing import ManualScheduler
from tests.business.conftest import create
from tests.support.stepping import run_together

BEATING = {"heartbeat": timedelta(seconds=20), "dead_after": timedelta(seconds=60)}


def active_groups():
    return Group.objects.exclude(name__startswith="gone")


def family(schedule="0 8 * * *", **fields):
    return {"job": "note", "schedule": schedule, "for_each": active_groups, **fields}


def members(*fields):
    found = Entry.objects.filter(retired=False).values_list("name", *fields)
    return {name: rest for name, *rest in found} if fields else sorted(name for (name,) in found)


@pytest.fixture
def deploy(settings, start_node):
    Group.objects.bulk_create([Group(pk=1, name="Europe/Berlin"), Group(pk=2, name="Asia/Tokyo")])

    def start(options=(), **declared):
        settings.PERIODIC = {"SCHEDULE": declared}
        node = start_node(**dict(options))
        node.tick()
        return node

    return start


def in_its_zone(group):
    return {"timezone": group.name}


def test_each_object_has_an_entry_with_its_key_first_and_its_own_fields(deploy):
    node = deploy(
        {"refresh_every": timedelta(days=1)}, digest=family(args=["x"], fields=in_its_zone)
    )
    node.run_for(24 * 3600)
    assert [(run.name, run.args) for run in node.runs()] == [
        ("digest:1", [1, "x"]),
        ("digest:2", [2, "x"]),
    ]
    assert node.start_times() == ["07:00:00", "23:00:00"]


def test_objects_that_come_change_and_go_are_followed_within_a_minute(deploy, alert):
    node = deploy(digest=family(fields=lambda group: {"description": group.name}))
    Entry.objects.get(name="digest:2").run_now()
    Group.objects.create(pk=3, name="new")
    Group.objects.filter(pk=1).update(name="gone 1"), Group.objects.filter(pk=2).delete()
    node.run_for(60)
    assert members("description") == {"digest:3": ["new"]}
    assert (Entry.objects.count(), alert()) == (3, [])
    node.run_for(60)
    assert sorted(Entry.objects.values_list("name", flat=True)) == ["digest:2", "digest:3"]
    Group.objects.create(pk=2, name="back")
    node.run_for(60)
    assert members("description", "run_count")["digest:2"] == ["back", 1]


def test_a_retired_member_goes_with_its_history_even_if_that_ends_in_a_failure(deploy):
    node = deploy({"keep_runs": timedelta(minutes=2)}, digest=family(job="fail"))
    Entry.objects.get(name="digest:2").run_now()
    Group.objects.filter(pk=2).delete()
    node.run_for(360)
    assert [entry.name for entry in Entry.objects.all()] == ["digest:1"]


def test_overrides_and_pauses_survive_refreshes_and_deploys(deploy):
    deploy(digest=family(retries=1)).stop()
    Entry.objects.filter(name="digest:1").update(schedule="0 9 * * *", name="vip")
    Entry.objects.filter(name="digest:2").pause()
    deploy(digest=family("0 7 * * *", retries=2)).run_for(120)
    assert members("schedule", "retries", "enabled") == {
        "vip": ["0 9 * * *", 2, True],
        "digest:2": ["0 7 * * *", 2, False],
    }
    assert Entry.objects.get(name="vip").overrides == {"name": "digest:1", "schedule": "0 7 * * *"}


def test_an_unchanged_refresh_writes_nothing(deploy):
    deploy(digest=family(for_each=lambda: range(1, 2)))
    with CaptureQueriesContext(connection) as queries:
        refresh("digest")
    statements = [each for query in queries for each in query["sql"].split(";\n")]
    assert all(each.startswith(("SELECT", "SAVEPOINT", "RELEASE")) for each in statements)


@pytest.mark.parametrize(
    ("for_each", "keys"),
    [
        (lambda: Group.objects, [1, 2]),
        (lambda: Group.objects.order_by("-pk")[:1], [2]),
        (lambda: Group.objects.values_list("name", flat=True), ["Asia/Tokyo", "Europe/Berlin"]),
        (lambda: Group.objects.filter(pk=1).union(Group.objects.all()), [1, 2]),
        (lambda: (key for key in (7, "eu", 7)), [7, "eu"]),
        (lambda: {UUID(int=7)}, [UUID(int=7)]),
        (f"{__name__}.active_groups", [1, 2]),
    ],
)
def test_for_each_may_give_instances_or_plain_keys(deploy, for_each, keys):
    deploy(digest=family(for_each=for_each)).run_for(60)
    refresh("digest", keys[0])
    assert members("args") == {f"digest:{key}": [[key]] for key in keys}


def test_a_family_larger_than_a_batch_is_whole(deploy, monkeypatch):
    for name in (
        "core.families.BATCH_ROWS",
        "core.tuning.MEMBERS_AT_ONCE",
        "core.tuning.REVIEWED_AT_ONCE",
    ):
        monkeypatch.setattr(f"django_periodic.{name}", 4)
    node = deploy(digest=family())
    Group.objects.bulk_create(Group(pk=pk, name=pk) for pk in range(3, 20))
    node.run_for(60)
    Group.objects.filter(pk__gt=9).delete()
    assert len(members()) == 19
    node.run_for(60)
    assert members() == [f"digest:{pk}" for pk in range(1, 10)]


def stops_half_way():
    yield 1
    raise ConnectionError("the directory is down")


@pytest.mark.parametrize(
    ("for_each", "cause"),
    [(stops_half_way, "ConnectionError: the directory is down"), (lambda: None, "gave None")],
)
def test_nothing_is_retired_if_for_each_fails(deploy, for_each, cause):
    deploy(digest=family()).stop()
    deploy(digest=family(for_each=for_each)).stop()
    assert members() == ["digest:1", "digest:2"]
    assert cause in Family.objects.get().error
    deploy(digest=family())
    assert Family.objects.get().error == ""


def test_one_bad_object_harms_no_other_and_keeps_its_entry(deploy):
    node = deploy(digest=family(fields=in_its_zone))
    Group.objects.filter(pk=1).update(name="Mars/Olympus")
    Group.objects.create(pk=3, name="UTC")
    node.run_for(60)
    assert members("timezone") == {
        "digest:1": ["Europe/Berlin"],
        "digest:2": ["Asia/Tokyo"],
        "digest:3": ["UTC"],
    }
    assert (
        "1 object could not be made or updated. digest:1: timezone:" in Family.objects.get().error
    )
    with pytest.raises(PeriodicError, match="Mars/Olympus"):
        refresh("digest", 1)


def test_refresh_follows_one_object_at_once_in_the_callers_transaction(deploy):
    annotated = lambda: active_groups().annotate(zone=Value("UTC"))  # noqa: E731
    deploy(digest=family(for_each=annotated, fields=lambda group: {"timezone": group.zone}))
    with transaction.atomic():
        refresh("digest", Group.objects.create(pk=3, name="new"))
        assert "digest:3" in members()
        transaction.set_rollback(True)
    Group.objects.filter(pk=1).update(name="gone"), Group.objects.filter(pk=2).delete()
    refresh("digest", Group(pk=1))
    assert members() == ["digest:2"]
    refresh("digest")
    assert members() == []
    with pytest.raises(PeriodicError, match='Did you mean "digest"'):
        refresh("digets")
    with pytest.raises(PeriodicError, match="primary key None"):
        refresh("digest", Group())


def test_a_member_that_is_added_during_a_refresh_is_not_retired(deploy):
    keys = [1]

    def for_each():
        before = list(keys)
        if Entry.objects.exists() and keys == [1]:
            keys.append(2)
            refresh("digest", 2)
        return before

    deploy(digest=family(for_each=for_each)).run_for(60)
    assert members() == ["digest:1", "digest:2"]


def test_after_joins_the_members_that_share_a_key(deploy, alert):
    node = deploy(
        load=family("after extract"),
        extract=family("manual"),
        fan=family("after all"),
        all={"job": "note", "schedule": "manual"},
    )
    Entry.objects.get(name="extract:2").run_now(), Entry.objects.get(name="all").run_now()
    node.tick()
    assert sorted(run.name for run in node.runs()) == [
        "all",
        "extract:2",
        "fan:1",
        "fan:2",
        "load:2",
    ]
    Group.objects.filter(pk=2).delete()
    refresh("extract", 2)
    node.tick()
    assert "load:2" not in members()
    node.run_for(120)
    assert (alert(), Entry.objects.exclude(error="").count()) == ([], 0)


def test_one_of_several_nodes_refreshes_and_less_often_if_that_is_slow(deploy, start_node, clock):
    times, cost = [], [0]

    def for_each():
        times.append(clock.monotonic())
        clock.advance(timedelta(seconds=cost[0]))
        return []

    nodes = [deploy(BEATING, digest=family(for_each=for_each)), start_node(**BEATING)]
    run_together(clock, nodes, 130)
    assert times == [0, 0, 60, 120]
    cost[0] = 10
    run_together(clock, nodes, 300)
    assert times[4:] == [180, 380]


def test_older_code_does_not_undo_the_refreshes_of_newer_code(deploy, clock):
    old, new = (
        deploy(BEATING, digest=family("0 1 * * *")),
        deploy(BEATING, digest=family("0 2 * * *")),
    )
    for _ in range(4):
        run_together(clock, [old, new], 60)
        assert members("schedule")["digest:1"] == ["0 2 * * *"]


def test_a_family_that_code_drops_is_retired_and_one_that_it_renames_is_not(deploy):
    node = deploy(a=family(), b=family())
    Entry.objects.get(name="a:1").run_now(), Entry.objects.get(name="b:1").run_now()
    node.tick(), node.stop()
    deploy(c=family(aliases=["a"])).run_for(120)
    assert members("run_count", "family") == {"c:1": [1, "c"], "c:2": [0, "c"]}
    assert dict(Family.objects.values_list("name", "retired")) == {"b": True, "c": False}
    Run.objects.all().delete()
    deploy(c=family()).run_for(60)
    assert [row.name for row in Family.objects.all()] == ["c"]


def test_an_entry_with_a_members_name_is_taken_over_unless_code_declares_it(deploy):
    create("digest:1", "0 5 * * *", args=[1])
    deploy(digest=family(), **{"digest:2": {"job": "note", "schedule": "manual"}})
    assert members("family", "schedule") == {
        "digest:1": ["digest", "0 5 * * *"],
        "digest:2": [None, "manual"],
    }
    assert "Another entry is named 'digest:2'" in Family.objects.get().error


def test_a_manual_scheduler_sees_objects_that_a_test_or_a_job_has_just_made(db, settings, as_job):
    settings.PERIODIC = {"SCHEDULE": {"digest": family()}}
    with ManualScheduler("2027-01-04 00:00") as beat:
        beat.run_due()
        group = Group.objects.create(name="new")
        assert [run.args for run in beat.advance("1d")] == [[group.pk]]
        create("sign up", "0 1 * * *", **as_job(lambda: Group.objects.create(pk=900).pk))
        assert [run.entry_name for run in beat.advance("9h")] == [
            *("sign up", f"digest:{group.pk}", "digest:900")
        ]


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ({"a": family(for_each=[1])}, "for_each: It must be a function"),
        ({"a": family(for_each="no.such")}, "cannot be imported"),
        ({"a": family(for_each=None, fields=dict)}, "needs for_each"),
        ({"a": family(job="limited", fields=dict)}, "too many positional"),
        ({"a": family(), "b": {"job": "note", "schedule": "after a"}}, "'a' is a family"),
    ],
)
def test_the_checks_name_a_bad_declaration(settings, declared, cause):
    settings.PERIODIC = {"SCHEDULE": declared}
    assert cause in check_project()[0].msg


def test_the_memory_scheduler_refuses_a_family(settings):
    settings.PERIODIC = {"SCHEDULE": {"a": family()}}
    with pytest.raises(ConfigurationError, match="for_each, which needs the database"):
        Scheduler()


@pytest.mark.slow
def test_real_nodes_refresh_beside_their_loops(processes):
    Group.objects.bulk_create(Group(pk=pk, name=pk) for pk in range(1, 301))
    declared = {"digest": family("every 1s", for_each=f"{__name__}.active_groups")}
    periodic = {"SCHEDULE": declared, "REFRESH_EVERY": 0.3}
    assert processes.manage("runbeat", "--once", periodic=periodic).wait(60) == 0
    assert len(members()) == 300
    Group.objects.filter(pk__gt=2).delete()
    nodes = [processes.runbeat(periodic=periodic) for _ in range(2)]
    Group.objects.create(pk=400, name="late")
    processes.wait_for(lambda: processes.starts("digest:400") and len(members()) == 3)
    assert [node.stop() for node in nodes] == [0, 0]
    assert not any("Traceback" in node.output for node in nodes)


def test_a_long_refresh_plans_its_members_as_it_goes_and_leaves_the_loop_free(deploy, monkeypatch):
    monkeypatch.setattr("django_periodic.core.tuning.MEMBERS_AT_ONCE", 2)
    planned = []

    def count_planned(key):
        planned.append(Entry.objects.filter(next_run_at__isnull=False).count())
        return {}

    node = deploy(digest=family(for_each=lambda: range(5), fields=count_planned))
    assert planned == [0, 0, 2, 2, 4]
    node.run_for(60)
    assert Entry.objects.filter(next_run_at__isnull=False).count() == 5


def test_a_member_that_is_brought_back_during_a_refresh_stays(deploy):
    def bring_back(group):
        if Group.objects.filter(name="gone for now").update(name="back"):
            refresh("digest", 1)
        return {}

    node = deploy(digest=family(fields=lambda group: bring_back(group) if group.pk == 2 else {}))
    Group.objects.filter(pk=1).update(name="gone for now")
    refresh("digest", 1)
    node.run_for(60)
    assert members() == ["digest:1", "digest:2"]


def test_a_slow_refresh_keeps_its_turn_for_as_long_as_its_node_lives(deploy, clock):
    nodes, taken = [], []

    def slowly():
        for _ in range(5 * len(nodes)):
            clock.advance(BEATING["heartbeat"])
            nodes[0].scheduler.tick()  # as its loop does meanwhile
            taken.append(Turn(REFRESH, BEATING["dead_after"]).take(clock.now()))
        return [1]

    nodes.append(deploy(BEATING, digest=family(for_each=slowly)))
    nodes[0].run_for(60)
    assert taken == [False] * 5


def test_a_new_or_renamed_member_is_linked_before_any_node_has_planned_it(deploy, settings):
    def linked():
        names = dict(Entry.objects.values_list("id", "name"))
        found = Entry.objects.exclude(parent_id=None).filter(name__in=["load:3", "own"])
        return {e.name: (e.schedule, e.parent_name, names[e.parent_id]) for e in found}

    deploy(extract=family(), load=family("after extract"))
    refresh("extract", Group.objects.create(pk=3, name="new"))
    create("own", "after extract:3")
    assert linked() == dict.fromkeys(["load:3", "own"], ("after extract:3", *["extract:3"] * 2))
    settings.PERIODIC = {"SCHEDULE": {"pull": family(aliases=["extract"])}}
    refresh("pull")
    assert linked() == dict.fromkeys(["load:3", "own"], ("after pull:3", *["pull:3"] * 2))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"for_each": Group}, "not a model"),
        ({"for_each": lambda group: []}, "must take no argument"),
        ({"fields": lambda group, more: {}}, "must take one argument"),
    ],
)
def test_the_checks_refuse_a_function_that_cannot_be_called(settings, fields, cause):
    settings.PERIODIC = {"SCHEDULE": {"digest": family(**fields)}}
    assert cause in str(check_project())
