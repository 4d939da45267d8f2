"""Exports and fixtures that the released code wrote load in the current code."""

import json

import pytest

pytestmark = pytest.mark.slow

#: The fields that an export has, as of the released version.
EXPORTED = [
    *("name", "job", "schedule", "timezone", "args", "kwargs", "enabled", "description"),
    *("starts_at", "ends_at", "pause_reason", "paused_until", "catch_up", "overlap", "expires"),
    *("jitter", "timeout", "retries", "retry_delay", "priority", "backend", "options"),
    "pause_after_failures",
]


@pytest.fixture
def source(released, new_database):
    database = new_database()
    released.fill(database)
    return database


@pytest.fixture
def target(current, new_database):
    database = new_database()
    current.manage(database, "migrate")
    return database


def test_a_released_export_imports_with_every_field(released, current, source, target, tmp_path):
    path = tmp_path / "export.json"
    # An import refuses an invalid entry, in any release.
    released.python(source, 'Entry.objects.get(name="broken").delete()')
    released.manage(source, "periodic", "export", "-o", path)
    exported = json.loads(path.read_text(encoding="utf-8"))["entries"]
    assert {field for entry in exported for field in entry} == set(EXPORTED)

    current.manage(target, "periodic", "import", "json", path)

    code = f"""
        entries = Entry.objects.filter(retired=False).values(*{EXPORTED})
        result = {{entry["name"]: entry for entry in entries}}
        """
    assert current.python(target, code) == released.python(source, code)


def test_the_released_code_refuses_what_it_does_not_know_in_an_export(released, source, tmp_path):
    later = {"queue": "heavy", "concurrency": 2, "calendar": "DE", "family": "digest"}
    changes = [{name: value} for name, value in later.items()]
    changes += [{"schedule": "after declared"}, {"schedule": "manual"}]
    entries = [
        {"name": f"later {number}", "job": "note", "schedule": "@daily", **change}
        for number, change in enumerate([{}, *changes])
    ]
    path = tmp_path / "export.json"
    path.write_text(json.dumps({"format": "django-periodic", "version": 1, "entries": entries}))
    report = released.manage(source, "periodic", "import", "json", path, "--skip-invalid", "--json")
    report = json.loads(report)
    assert [entry["name"] for entry in report["entries"]] == ["later 0"]
    assert len(report["problems"]) == len(changes)


def test_a_released_fixture_loads_whole_and_starts_only_the_runs_that_were_due(
    released, current, source, target, processes, tmp_path
):
    path = tmp_path / "fixture.json"
    released.manage(source, "dumpdata", "django_periodic", "-o", path)
    objects = json.loads(path.read_text(encoding="utf-8"))
    dumped = {one["model"].partition(".")[2]: one["fields"] for one in objects}
    assert dumped.keys() >= {"entry", "run", "token"}

    current.manage(target, "loaddata", path)

    for table in ("entry", "run", "token"):
        columns = ["entry_id" if field == "entry" else field for field in dumped[table]]
        loaded, original = (
            {pk: {name: row[name] for name in columns} for pk, row in database.rows(table).items()}
            for database in (target, source)
        )
        assert loaded == original
    # `--once` would wait a day for this call's token.
    current.python(target, 'Run.objects.filter(job="one_a_day").revoke()')
    current.manage(target, "runbeat", "--once")
    assert {start["trigger"] for start in processes.starts()} == {"backfill"}
