"""Renamed jobs and entries, with aliases and without."""

from datetime import timedelta

import pytest
from django.core import checks

from django_periodic import ConfigurationError, job, periodic
from django_periodic.beat import PersistentScheduler
from django_periodic.core import discovery, registry, tuning
from django_periodic.models import Entry, Run
from tests.backends.support import enqueue
from tests.monitoring.conftest import alert, raised  # noqa: F401
from tests.support.stepping import SteppedNode, run_together

# ruff: noqa: F811


def function(name):
    def work():
        pass

    work.__module__, work.__qualname__ = "shop", name
    return work


@pytest.fixture
def use_code(monkeypatch):
    """Has the process hold the suite's jobs, and whatever a function declares."""
    usual = dict(discovery.all_jobs() and registry.decorated_jobs)

    def use(declare):
        monkeypatch.setattr(registry, "decorated_jobs", dict(usual))
        monkeypatch.setattr(registry, "decorated_entries", {})
        declare()
        discovery.forget_jobs()

    yield use
    discovery.forget_jobs()


@pytest.fixture
def deploy(db, clock, use_code):
    """Starts a node that keeps its own code while others run theirs."""

    class NodeWithCode(SteppedNode):
        def __init__(self, declare, *args, **settings):
            use_code(declare)
            self.jobs = discovery.all_jobs()
            super().__init__(clock, *args, **settings)
            self.tick()

        def tick(self):
            discovery._jobs = self.jobs
            return super().tick()

    return NodeWithCode


def code(name, /, *aliases, **fields):
    named = {"aliases": [f"shop.{alias}" for alias in aliases]} if aliases else {}
    return lambda: periodic("every 10s", **named, **fields)(function(name))


def rows(*fields):
    return list(Entry.objects.order_by("pk").values_list("name", "job", "retired", *fields))


def test_an_alias_carries_the_pause_the_overrides_the_history_and_the_calls(deploy, alert):
    old = deploy(code("old"))
    old.run_for(10)
    Entry.objects.update(retries=7)
    Entry.objects.pause(reason="Not until March")
    old.stop()
    call = enqueue("shop.old")

    new = deploy(code("new", "old"))
    new.run_for(90)
    assert rows("pause_reason", "run_count") == [
        ("shop.new", "shop.new", False, "Not until March", 1)
    ]
    assert Entry.objects.get().overrides == {"enabled": True, "retries": None}
    assert [run.id for run in new.runs()] == [call.pk]
    assert alert() == []


def test_a_rolling_rename_and_its_rollback_repeat_and_miss_nothing(deploy, clock, alert):
    old = deploy(code("old"))
    old.run_for(15)
    new = deploy(code("new", "old"))
    calls = {enqueue("shop.old").pk, enqueue("shop.new").pk}
    run_together(clock, [old, new], 20)
    assert rows() == [("shop.new", "shop.new", False)]
    new.stop()
    old.run_for(25)
    assert rows() == [("shop.old", "shop.old", False)]
    runs = old.runs() + new.runs()
    assert sorted(run.scheduled_for.second for run in runs if run.entry_id) == [
        0,
        10,
        20,
        30,
        40,
        50,
    ]
    assert calls == {run.id for run in runs if not run.entry_id}
    assert alert() == []


@pytest.mark.parametrize(
    "releases",
    [
        ["a", "b a", "b", "b a"],
        ["a", "b a", "c a b", "b a", "a"],
        ["a", "b a", "c b", "b a", "c b", "c"],
        ["a", "b a", "c a b", "c b", "b a"],
        ["a", "a b", "b a", "a b"],
    ],
)
def test_one_entry_lasts_through_further_renames_and_dropped_aliases(deploy, releases):
    for release in releases:
        name, *aliases = release.split()
        deploy(code(name, *aliases)).stop()
        assert rows() == [(f"shop.{name}", f"shop.{name}", False)]


def test_a_name_that_was_an_alias_can_be_used_again(deploy):
    for release in (code("a"), code("b", "a")):
        deploy(release).stop()
    deploy(lambda: (code("a")(), code("b")()))
    assert rows() == [("shop.b", "shop.b", False), ("shop.a", "shop.a", False)]


def test_a_jobs_alias_covers_the_entry_that_is_named_after_it_and_rows_that_people_made(deploy):
    deploy(code("old")).stop()
    Entry.objects.create(name="by hand", job="shop.old", schedule="every 10s")
    new = deploy(lambda: periodic("every 10s")(job(aliases=["shop.old"])(function("new"))))
    new.run_for(10)
    assert sorted(run.entry_name for run in new.runs()) == ["by hand", "shop.new"]
    assert Entry.objects.count() == 2


def test_settings_can_rename_an_entry_and_take_over_one_that_a_person_made(deploy, settings):
    Entry.objects.create(name="by hand", job="note", schedule="@daily", enabled=False)
    settings.PERIODIC = {
        "SCHEDULE": {"e": {"job": "note", "schedule": "@daily", "aliases": ["by hand"]}}
    }
    deploy(lambda: None)
    assert rows("enabled") == [("e", "note", False, False)]


def test_a_rate_limit_holds_across_a_jobs_names(deploy):
    node = deploy(lambda: job(aliases=["shop.old"], rate_limit="1/s")(function("new")))
    for name in ("shop.old", "shop.new") * 2:
        enqueue(name)
    node.run_for(5)
    assert node.start_times() == ["00:00:00", "00:00:01", "00:00:02", "00:00:03"]


def test_a_shelf_carries_its_state_to_the_new_name_and_back(deploy, clock, tmp_path):
    slots = []
    for release in (("old",), ("new", "old"), ("old",)):
        node = deploy(
            code(*release, catch_up="all"), PersistentScheduler, schedule_file=str(tmp_path / "s")
        )
        node.run_for(10)
        node.stop()
        clock.advance(timedelta(seconds=10))
        slots += node.slots()
    assert slots == [f"00:00:{second}0" for second in range(1, 6)]


def test_without_an_alias_an_alert_names_the_likely_successor(deploy, alert, raised):
    deploy(code("send_digest")).stop()
    Entry.objects.pause()
    deploy(lambda: (code("rebuild_index")(), code("send_daily_digest")())).stop()
    assert alert() + alert() == ['Periodic entry "shop.send_digest" is retired']
    assert 'successor is "shop.send_daily_digest", which lacks its pause' in raised[0][0].summary
    assert "live node" not in raised[0][0].summary

    Entry.objects.filter(retired=False).delete()  # as the alert advises
    deploy(code("send_daily_digest", "send_digest"))
    assert rows("enabled") == [("shop.send_daily_digest", "shop.send_daily_digest", False, False)]
    assert alert() == ['Periodic entry "shop.send_daily_digest" has recovered']


def test_a_row_is_broken_as_soon_as_no_live_node_knows_its_job(deploy, clock, monkeypatch):
    monkeypatch.setattr(tuning, "REVIEWED_AT_ONCE", 2)
    old = deploy(lambda: job(function("gone")))
    for number, name in enumerate(["shop.gone", "note", "note", "note", "shop.gone"]):
        Entry.objects.create(name=f"e{number}", job=name, schedule="@yearly", enabled=bool(number))
    old.tick()
    new = deploy(lambda: None)
    run_together(clock, [old, new], 10)
    assert not Entry.objects.exclude(error="").exists()

    old.stop()
    new.run_for(5)
    assert [e.name for e in Entry.objects.with_state().order_by("pk") if e.state == "broken"] == [
        "e0",
        "e4",
    ]
    deploy(lambda: job(function("gone"))).stop()
    assert not Entry.objects.exclude(error="").exists()
    assert not Run.objects.exists()


@pytest.mark.parametrize("aliases", ["shop.old", [""], [None], 7])
def test_aliases_must_be_a_list_of_names(use_code, aliases):
    for decorator in (lambda: job(aliases=aliases), lambda: periodic("@daily", aliases=aliases)):
        with pytest.raises(ConfigurationError, match=r"aliases: .* is not a list of names"):
            use_code(lambda decorator=decorator: decorator()(function("new")))


@pytest.mark.parametrize(
    "declare",
    [
        lambda: job(aliases=["note"])(function("new")),
        lambda: (code("a", "old")(), code("b", "old")()),
        lambda: (code("a", name="shop.x")(), code("b", "x", name="y")()),
    ],
)
def test_an_alias_that_is_taken_fails_the_checks(use_code, declare):
    use_code(declare)
    assert any(
        "aliases: " in message.msg for message in checks.run_checks() if message.is_serious()
    )
