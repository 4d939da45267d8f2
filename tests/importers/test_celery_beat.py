import json
from datetime import UTC, datetime, timedelta

import pytest
from django.core.management import CommandError
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from django_periodic.models import Entry
from tests.importers.conftest import causes, imported, periodic

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("celery", "clock")]
RULES = {
    "interval": {"every": 6, "period": "hours"},
    "crontab": {"minute": "0", "hour": "9", "timezone": "Europe/Berlin"},
    "solar": {"event": "sunset", "latitude": "52.520000", "longitude": "13.400000"},
    "clocked": {"clocked_time": "2027-02-01T08:00:00Z"},
}


def records(kind, rule=None, **columns):
    task = {"name": "t", "task": "shop.report", "date_changed": "2027-01-03T20:10:00Z", kind: 1}
    return [
        {"model": "django_celery_beat.periodictask", "pk": 1, "fields": task | columns},
        {"model": f"django_celery_beat.{kind}schedule", "pk": 1, "fields": rule or RULES[kind]},
        {"model": "django_celery_beat.periodictasks", "pk": 1, "fields": {}},
    ]


def dump(kind, rule=None, **columns):
    return imported("celery-beat", "-", stdin=json.dumps(records(kind, rule, **columns)).encode())


def next_times(report):
    times = map(datetime.fromisoformat, report["entries"][0]["next_runs"])
    return [f"{time.astimezone(UTC):%m-%d %H:%M}" for time in times]


def test_every_column_comes_over():
    dump(
        "crontab", args='[1, "é"]', kwargs='{"a": null}', queue="q", exchange="x", routing_key="k",
        priority=0, headers='{"tenant": 7}', expire_seconds=90, description="Why", enabled=False,
        total_run_count=12, last_run_at="2020-01-01T00:00:00Z", start_time="2019-01-01T00:00:00Z",
    )  # fmt: skip
    expected = {
        "name": "t",
        "job": "shop.report",
        "schedule": "0 9 * * *",
        "timezone": "Europe/Berlin",
        "args": [1, "é"],
        "kwargs": {"a": None},
        "priority": None,
        "expires": timedelta(seconds=90),
        "description": "Why",
        "enabled": False,
        "overlap": "allow",
        "run_count": 12,
        "last_run_at": datetime(2020, 1, 1, tzinfo=UTC),
        "starts_at": datetime(2019, 1, 1, tzinfo=UTC),
    }
    assert Entry.objects.values(*expected).get() == expected
    routing = {"queue": "q", "exchange": "x", "routing_key": "k"}
    assert Entry.objects.get().options == routing | {"priority": 0, "headers": {"tenant": 7}}


@pytest.mark.parametrize(
    ("kind", "columns", "times"),
    [
        ("interval", {}, ["01-04 02:10", "01-04 08:10", "01-04 14:10"]),
        (
            "interval",
            {"last_run_at": "2021-03-01T05:45Z"},
            ["01-04 05:45", "01-04 11:45", "01-04 17:45"],
        ),
        (
            "interval",
            {"start_time": "2027-01-09T01:00Z"},
            ["01-09 01:00", "01-09 07:00", "01-09 13:00"],
        ),
        ("interval", {"one_off": True}, ["01-04 02:10"]),
        ("interval", {"one_off": True, "start_time": "2027-01-09T01:00Z"}, ["01-09 01:00"]),
        ("interval", {"expires": "2027-01-04T01:00Z"}, []),
        ("crontab", {"one_off": True}, ["01-04 08:00"]),
        ("crontab", {"expires": "2027-01-05T08:00:01Z"}, ["01-04 08:00", "01-05 08:00"]),
        ("crontab", {"expires": "2027-01-05T08:00:00Z"}, ["01-04 08:00"]),
        ("solar", {"expires": "2027-01-05T00:00Z"}, ["01-04 15:06"]),
        ("clocked", {"one_off": True}, ["02-01 08:00"]),
        ("clocked", {"one_off": True, "start_time": "2027-03-01T00:00Z"}, ["03-01 00:00"]),
    ],
)
def test_it_fires_when_it_did(kind, columns, times):
    assert next_times(dump(kind, **columns)) == times


def test_a_one_off_that_was_sent_is_not_sent_again():
    dump("crontab", one_off=True, total_run_count=1, last_run_at="2027-01-03T08:00Z")
    assert not Entry.objects.get().enabled


def test_whole_numbers_are_read_as_loaddata_reads_them():
    dump("interval", {"every": "3", "period": "days"}, total_run_count=12.0)
    assert Entry.objects.values_list("schedule", "run_count").get() == ("every 3d", 12)


def test_an_old_dump_without_zones_takes_the_apps():
    dump("crontab", {"minute": "0", "hour": "9"})
    assert Entry.objects.get().timezone == "Asia/Tokyo"


def test_a_rows_zone_is_ignored_where_django_celery_beat_ignored_it(settings):
    settings.DJANGO_CELERY_BEAT_TZ_AWARE = False
    dump("crontab")
    assert Entry.objects.get().timezone == "Asia/Tokyo"


def test_a_dump_may_be_spread_over_files(tmp_path):
    paths = [tmp_path / f"{number}.json" for number in range(3)]
    for path, record in zip(paths, records("crontab"), strict=True):
        path.write_text(json.dumps([record]), encoding="utf-16")
    assert "crontab schedule 1 is missing" in causes(imported("celery-beat", str(paths[0])))
    paths[2].write_text(json.dumps(records("crontab", {"hour": "3"})[1:]))
    assert "disagree" in causes(imported("celery-beat", *map(str, paths)))
    assert imported("celery-beat", *map(str, paths[:2]))["written"]


@pytest.mark.parametrize(("backend", "count"), [("redis://127.0.0.1", 0), ("file:///results", 1)])
def test_cleanup_comes_over_only_for_a_backend_that_needs_it(celery, backend, count):
    celery.conf.result_backend = backend
    assert not dump("crontab", task="celery.backend_cleanup")["problems"]
    assert Entry.objects.count() == count


@pytest.mark.parametrize(
    ("kind", "rule", "columns", "words"),
    [
        ("crontab", None, {"kwargs": "{'a': 1}"}, "kwargs: In \"{'a': 1}\", line 1, column 2"),
        ("crontab", None, {"args": '{"a": 1}'}, "args: {'a': 1} is not a JSON list"),
        ("crontab", None, {"start_time": "01/02/2027"}, "start_time: '01/02/2027'"),
        ("crontab", None, {"crontab": None}, "no schedule"),
        ("crontab", {"hour": "24"}, {}, "hour"),
        ("crontab", {"timezone": "Mars/Base"}, {}, "Mars/Base"),
        ("interval", {"every": 5, "period": "microseconds"}, {}, "too short"),
        ("interval", {"every": 2**31, "period": "days"}, {}, "out of range"),
    ],
)
def test_a_bad_row_is_reported_by_name(kind, rule, columns, words):
    text = causes(dump(kind, rule, **columns))
    assert "task 't'" in text
    assert words in text


def test_missing_tables_are_reported():
    with pytest.raises(CommandError, match="has no table django_celery_beat_periodictask"):
        periodic("import", "celery-beat")


COLUMNS = "name task args kwargs headers queue priority expires expire_seconds one_off enabled"
COLUMNS += " start_time last_run_at date_changed total_run_count description"
ODD = st.sampled_from(
    [
        None,
        True,
        -1,
        1.5,
        10**30,
        "",
        "x",
        "\0",
        [],
        [1],
        {"a": 1},
        "0001-01-01",
        "9999-12-31T23:59",
    ]
)


@pytest.mark.slow
@given(
    st.sampled_from(list(RULES)),
    st.dictionaries(st.sampled_from(COLUMNS.split()), ODD, max_size=3),
    st.data(),
)
@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_any_value_in_a_dump_gives_an_entry_or_a_problem(kind, columns, data):
    Entry.objects.all().delete()
    changes = data.draw(st.dictionaries(st.sampled_from(list(RULES[kind])), ODD, max_size=1))
    report = dump(kind, RULES[kind] | changes, **columns)
    assert Entry.objects.count() == (not report["problems"])
