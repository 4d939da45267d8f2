from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from celery.beat import BeatLazyFunc, ScheduleEntry
from celery.schedules import crontab, schedule, solar

from django_periodic import next_runs, periodic
from django_periodic.core import registry
from django_periodic.core.declarations import declared_entries, validate_declarations
from django_periodic.models import Entry
from tests.importers.conftest import causes, imported

pytestmark = pytest.mark.django_db


def entry(rule, **more):
    return {"task": "shop.report", "schedule": rule, **more}


@pytest.fixture(params=["import", "setting"])
def carry(request, celery, settings):
    """Bring one beat_schedule entry over either way; gives its fields and what is wrong."""

    def by_import(given):
        celery.conf.beat_schedule = {"e": given}
        report = imported("celery")
        return Entry.objects.values().first(), causes(report)

    def by_setting(given):
        settings.PERIODIC = settings.PERIODIC | {"SCHEDULE": {"e": given}}
        entries, problems = validate_declarations()
        return entries.get("e"), " ".join(problems)

    return by_import if request.param == "import" else by_setting


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (entry(30), {"schedule": "every 30s", "overlap": "allow", "job": "shop.report"}),
        (entry(0.5, args=None), {"schedule": "every 500ms", "args": []}),
        (entry(timedelta(hours=2), args=(1,), kwargs={"a": 2}), {"args": [1], "kwargs": {"a": 2}}),
        (entry(3600, relative=True), {"schedule": "0 * * * *", "timezone": "Asia/Tokyo"}),
        (entry(schedule(86400, True)), {"schedule": "0 0 * * *", "timezone": "Asia/Tokyo"}),
        (entry(schedule(3600), relative=True), {"schedule": "every 1h"}),
        (entry(crontab(0, [9, 17], "mon")), {"schedule": "0 9,17 * * 1", "timezone": "Asia/Tokyo"}),
        (entry(solar("sunset", 52.52, 13.4)), {"schedule": "sunset 52.52 13.4"}),
        (entry(60, options={"expires": 15.0}), {"expires": timedelta(seconds=15), "options": {}}),
        (entry(60, options={"expire_seconds": 15}), {"expires": timedelta(seconds=15)}),
        (entry(60, options={"time_limit": 15}), {"timeout": timedelta(seconds=15)}),
        (
            entry(60, options={"expires": datetime(2030, 1, 1)}),
            {"expires": None, "ends_at": datetime(2030, 1, 1, tzinfo=UTC)},
        ),
        (
            entry(60, options={"queue": "q", "priority": 0, "exchange": None}),
            {"options": {"queue": "q", "priority": 0}, "priority": None},
        ),
    ],
)
def test_a_beat_schedule_entry_keeps_its_meaning(carry, given, expected):
    fields, problems = carry(given)
    assert not problems
    assert {name: fields[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (entry(60, options={"countdown": 5}), "'countdown' cannot be honoured"),
        (entry(60, options={"expires": 5, "expire_seconds": 6}), "expires is also 5"),
        (entry(60, options=["queue"]), "not a dict"),
        (entry(60, args=[BeatLazyFunc(int)]), "BeatLazyFunc"),
        (entry(5 * 3600, relative=True), "every 5h"),
        (entry(60, arg=[1]), 'Did you mean "args"'),
        ({"task": "shop.report"}, "schedule: This field is required"),
    ],
)
def test_what_cannot_be_honoured_is_reported(carry, given, words):
    fields, problems = carry(given)
    assert fields is None
    assert words in problems


def test_a_crontab_with_a_nowfun_fires_when_the_installed_celery_fires_it(carry, celery):
    now = datetime(2027, 1, 4, 12, tzinfo=ZoneInfo("Europe/Berlin"))
    rule = crontab(0, 9, nowfun=lambda: now)
    fields, _ = carry(entry(rule))
    assert rule._app is None
    theirs = ScheduleEntry(schedule=rule, app=celery)
    expected = now + theirs.schedule.remaining_estimate(theirs.last_run_at)
    assert next_runs(fields["schedule"], fields["timezone"], after=now, count=1) == [expected]
    is_remarked = "nowfun names Europe/Berlin" in fields["description"]
    assert is_remarked == (fields["timezone"] != "Europe/Berlin")


def test_an_app_without_a_zone_fires_in_utc_whatever_time_zone_says(carry, celery, settings):
    settings.TIME_ZONE, celery.conf.timezone = "Europe/Paris", None
    assert carry(entry(crontab(0, 9)))[0]["timezone"] == "UTC"


@pytest.mark.parametrize(
    ("rule", "fields", "zone"),
    [
        (crontab(0, 9), {}, "Asia/Tokyo"),
        (crontab(0, 9), {"timezone": "Europe/Paris"}, "Europe/Paris"),
        (crontab(0, 9, nowfun=lambda: datetime.now(ZoneInfo("Asia/Dubai"))), {}, "Asia/Dubai"),
        ("0 9 * * *", {}, "UTC"),
    ],
)
def test_periodic_gives_a_crontab_object_its_zone(celery, monkeypatch, rule, fields, zone):
    monkeypatch.setattr(registry, "decorated_entries", {})
    periodic(rule, **fields)(celery.tasks["shop.report"])
    assert declared_entries()["shop.report"]["timezone"] == zone


def test_what_add_periodic_task_added_comes_over(celery):
    @celery.on_after_finalize.connect(weak=False)
    def add(sender, **kwargs):
        task = sender.tasks["shop.report"]
        sender.add_periodic_task(10, task.s(1).set(queue="q"), expires=5)
        sender.add_periodic_task(10, task.s(), name="n" * 200)

    imported("celery")
    unnamed, long = Entry.objects.order_by("pk")
    assert (unnamed.name, unnamed.args, unnamed.options) == ("shop.report(1)", [1], {"queue": "q"})
    assert unnamed.expires == timedelta(seconds=5)
    assert len(long.name) == 191


def test_an_unknown_task_is_reported_with_the_setting_that_allows_it(celery, settings):
    celery.conf.beat_schedule = {"e": {"task": "billing.charge", "schedule": 60}}
    report = imported("celery")
    assert (report["written"], report["settings"]) == (False, {"CELERY_TASKS": ["billing.charge"]})
    settings.PERIODIC = settings.PERIODIC | report["settings"]
    assert imported("celery")["written"]


@pytest.mark.parametrize(
    ("backend", "is_needed"),
    [(None, False), ("redis://127.0.0.1", False), ("rpc://", False), ("file:///results", True)],
)
def test_cleanup_comes_over_only_for_a_backend_that_needs_it(celery, backend, is_needed):
    celery.conf.result_backend = backend
    imported("celery")
    assert Entry.objects.filter(job="celery.backend_cleanup").exists() == is_needed


def test_a_starting_deadline_stops_late_catch_up(celery):
    celery.conf.update(beat_cron_starting_deadline=60, beat_schedule={"e": entry(crontab())})
    imported("celery")
    assert Entry.objects.get().catch_up == "none"


def test_celery_needs_both_day_fields_to_match_and_cron_either(celery, clock):
    def january(row):
        start = datetime(2026, 1, 1, tzinfo=ZoneInfo(row.timezone))
        times = next_runs(row.schedule, row.timezone, after=start, count=20)
        return [time.day for time in times if (time.year, time.month) == (2026, 1)]

    celery.conf.beat_schedule = {"celery": entry(crontab(0, 22, "sat", "1-7"))}
    imported("celery")
    imported("crontab", "-", stdin=b"0 22 1-7 * sat manage.py check")
    assert january(Entry.objects.get(name="celery")) == [3]
    assert january(Entry.objects.get(name="check")) == [1, 2, 3, 4, 5, 6, 7, 10, 17, 24, 31]
