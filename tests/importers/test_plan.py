"""What holds for every source."""

import io
import json
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command
from django.db import connection

from django_periodic.importers import files
from django_periodic.management.subcommands import importing
from django_periodic.models import Entry
from tests.importers.conftest import causes, imported, periodic

pytestmark = pytest.mark.django_db


def export(*entries):
    full = [{"job": "note", "schedule": "@daily", **entry} for entry in entries]
    return json.dumps({"format": "django-periodic", "version": 1, "entries": full}).encode()


def load(content, *flags):
    return imported("json", "-", *flags, stdin=content)


def rows():
    return list(Entry.objects.order_by("pk").values())


def test_any_problem_stops_everything_and_all_are_listed():
    content = export({"name": "a"}, {"name": "b", "job": "nope"}, {"name": "c", "shedule": 1})
    with pytest.raises(CommandError, match=r"(?s)Nothing was written.*'nope'.*\"schedule\""):
        periodic("import", "json", "-", stdin=content)
    assert not rows()
    assert "1 new, 0 overwritten, 0 unchanged, 2 left out" in periodic(
        "import", "--skip-invalid", "json", "-", stdin=content
    )
    assert Entry.objects.get().name == "a"


def test_importing_twice_changes_nothing(clock):
    content = export({"name": "a", "args": [1e30, 1.0]}, {"name": "b", "schedule": "at 2001-01-01"})
    assert "is in the past" in load(content)["entries"][1]["notes"][0]
    before = rows()
    clock.advance(timedelta(minutes=1))
    assert [each["action"] for each in load(content, "--overwrite")["entries"]] == ["unchanged"] * 2
    assert rows() == before


def test_an_entry_that_differs_is_overwritten_only_on_request():
    load(export({"name": "a", "args": [1]}))
    Entry.objects.update(run_count=7)
    content = export({"name": "a", "args": [True]})
    assert "args: [1] -> [True]); pass --overwrite" in causes(load(content))
    load(content, "--skip-invalid")
    assert Entry.objects.get().args[0] is not True
    load(content, "--overwrite")
    assert Entry.objects.get().args[0] is True
    assert Entry.objects.get().run_count == 7


def test_an_import_sets_and_clears_a_policy_that_the_first_release_lacked():
    load(export({"name": "a"}))
    load(export({"name": "a", "stuck_after": "2h"}), "--overwrite")
    assert Entry.objects.get().stuck_after == timedelta(hours=2)
    load(export({"name": "a"}), "--overwrite")
    assert Entry.objects.get().stuck_after is None


def test_a_retired_entry_is_revived_only_on_request():
    load(content := export({"name": "a"}))
    Entry.objects.update(retired=True, declared_name="a")
    assert "retired: True -> False" in causes(load(content))
    load(content, "--overwrite")
    assert Entry.objects.values_list("retired", "declared_name").get() == (False, None)


def test_a_dry_run_shows_times_and_changes_and_writes_nothing(clock):
    load(export({"name": "a"}))
    before = rows()
    content = export(
        {"name": "a", "schedule": "0 22 1-7 * sat"}, {"name": "b", "schedule": "0 22 1-7 * +sat"}
    )
    output = periodic("import", "json", "-", "--dry-run", "--overwrite", stdin=content)
    assert 'change: schedule: "@daily" -> "0 22 1-7 * sat"' in output
    assert "next: 2027-02-06 22:00:00 UTC, 2027-03-06 22:00:00 UTC" in output
    either, both = (line for line in output.splitlines() if "meaning:" in line)
    assert either != both
    assert rows() == before


def test_paused_marks_only_what_it_paused_and_does_not_pause_it_again():
    load(content := export({"name": "on"}, {"name": "off", "enabled": False}), "--paused")
    assert not Entry.objects.filter(enabled=True).exists()
    assert not load(content, "--paused")["problems"]
    Entry.objects.filter(pause_reason="imported").resume()
    assert not load(content, "--paused", "--overwrite")["problems"]
    assert dict(Entry.objects.values_list("name", "enabled")) == {"on": True, "off": False}


@pytest.mark.parametrize("stored", [[], [{"name": "cafe"}]])
def test_names_that_the_database_cannot_tell_apart_are_reported(stored):
    load(export(*stored))
    report = load(export({"name": "cafe"}, {"name": "Café"}), "--skip-invalid")
    if connection.vendor == "mysql":
        assert "cannot tell it from 'cafe'" in causes(report)
    assert Entry.objects.count() == (1 if connection.vendor == "mysql" else 2)


def test_a_name_taken_during_the_import_undoes_all_of_it(monkeypatch):
    def write_after_a_rival(plan, progress, write=importing.write_plan):
        Entry.objects.create(name="600", job="note", schedule="@hourly")
        write(plan, progress)

    monkeypatch.setattr(importing, "write_plan", write_after_a_rival)
    with pytest.raises(CommandError, match="Nothing was written"):
        load(export(*({"name": str(number)} for number in range(601))))
    assert Entry.objects.get().schedule == "@hourly"


def test_a_long_import_shows_progress():
    content = export(*({"name": str(number)} for number in range(2000)))
    assert "Created 2,000 of 2,000" in periodic("import", "json", "-", stdin=content)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"[]", "lacks the"),
        (b'{\n"a": 1,\n}', "is not valid JSON"),
        (b'{\n"a": "caf\xe9"}', "line 2: the byte 0xE9 is not valid UTF-8"),
        (b'{"a": 1, "a": 2}', "'a' comes twice"),
        (b'{"format": "django-periodic", "version": 3}', "version 3"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(content, words):
    with pytest.raises(CommandError, match=words):
        load(content)


def test_a_file_over_the_limit_is_refused(tmp_path, monkeypatch):
    with (path := tmp_path / "large").open("wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(CommandError, match="larger than 1,000 MB"):
        periodic("import", "crontab", str(path))
    monkeypatch.setattr(files, "MAX_BYTES", 10)
    with pytest.raises(CommandError, match="standard input is larger"):
        load(b" " * 11)


def test_any_name_can_be_reported_and_exported_on_an_ascii_terminal():
    def run(*arguments, stdin=b""):
        terminal = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
        call_command("periodic", *arguments, stdout=terminal, stdin=io.BytesIO(stdin))
        return terminal.buffer.getvalue()

    content = export({"name": "é\x1b[2J"})
    assert rb"create: \xe9\x1b[2J" in run("import", "json", "-", "-v2", stdin=content)
    assert load(run("export"))["entries"][0]["action"] == "unchanged"


def test_a_source_without_entries_says_so():
    assert "Found no entries." in periodic("import", "crontab", "-")


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(CommandError, match="No such file"):
        periodic("import", "json", str(tmp_path / "none"))
