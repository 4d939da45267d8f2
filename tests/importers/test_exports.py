import io
import json
from datetime import UTC, datetime, timedelta

import pytest
from django.core.management import CommandError, call_command
from hypothesis import given, settings
from hypothesis import strategies as st

from django_periodic.models import Entry, Run
from django_periodic.models.entry import EDITABLE_FIELDS
from tests.importers.conftest import causes, imported, periodic

pytestmark = pytest.mark.django_db

TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=8)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)
DURATION = st.none() | st.timedeltas(timedelta(microseconds=1), timedelta(days=3000))


def instants(first, last):
    years = datetime(first, 1, 1), datetime(last, 1, 1)
    return st.none() | st.datetimes(*years, timezones=st.just(UTC))


FIELDS = st.fixed_dictionaries(
    {
        "name": TEXT.filter(lambda name: name.strip() and name.splitlines() == [name]),
        "schedule": st.sampled_from(["0 22 1-7 * +sat", "every 90s", "at 2001-01-01", "@daily"]),
        "timezone": st.sampled_from(["UTC", "Asia/Kolkata"]),
        "args": st.lists(JSON, max_size=3),
        "kwargs": st.dictionaries(TEXT, JSON, max_size=3),
        "enabled": st.booleans(),
        "description": TEXT,
        "pause_reason": TEXT,
        "paused_until": instants(2000, 2050),
        "starts_at": instants(2000, 2030),
        "ends_at": instants(2031, 2050),
        "catch_up": st.sampled_from(["", "all"]),
        "overlap": st.sampled_from(["", "queue"]),
        "backend": st.sampled_from(["", "process"]),
        "retries": st.none() | st.integers(0, 5),
        "priority": st.none() | st.integers(-5, 5),
        "pause_after_failures": st.none() | st.integers(1, 5),
        "jitter": DURATION | st.just(timedelta()),
        **dict.fromkeys(("expires", "timeout", "retry_delay", "stuck_after"), DURATION),
    }
)


@pytest.mark.slow
@given(FIELDS)
@settings(max_examples=80)
def test_export_followed_by_import_is_the_identity(fields):
    Entry.objects.all().delete()
    Entry.objects.bulk_create([Entry(job="note", **fields)])
    before, text = Entry.objects.values(*EDITABLE_FIELDS).get(), periodic("export")
    assert "1 unchanged" in periodic("import", "json", "-", stdin=text.encode())
    Entry.objects.all().delete()
    periodic("import", "json", "-", stdin=text.encode())
    assert Entry.objects.values(*EDITABLE_FIELDS).get() == before
    assert periodic("export") == text


def test_an_export_is_sorted_and_holds_no_state_blanks_or_retired_entries(tmp_path):
    for name in ("é", "b", "gone"):
        Entry.objects.create(name=name, job="note", schedule="@daily", kwargs={"z": 1, "aa": 2})
    Entry.objects.update(run_count=5)
    Entry.objects.filter(name="gone").update(retired=True)
    periodic("export", "-o", str(tmp_path / "out.json"))
    text = (tmp_path / "out.json").read_text()
    first, second = json.loads(text)["entries"]
    assert list(first) == ["name", "job", "schedule", "timezone", "kwargs", "enabled"]
    assert (first["name"], second["name"], list(first["kwargs"])) == ("b", "é", ["aa", "z"])
    assert '\n      "name": "é",\n' in text


def test_entries_can_be_exported_by_name():
    for name in "ab":
        Entry.objects.create(name=name, job="note", schedule="@daily")
    assert [each["name"] for each in json.loads(periodic("export", "b"))["entries"]] == ["b"]
    with pytest.raises(CommandError, match="No entry is named 'c'"):
        periodic("export", "b", "c")


def test_dumpdata_and_loaddata_work_with_natural_keys(tmp_path):
    entry = Entry.objects.create(name="n", job="add", schedule="@daily", args=[1], jitter="5m")
    entry.run_now()
    path, before = str(tmp_path / "dump.json"), periodic("export")
    call_command(
        "dumpdata", "django_periodic", "--natural-primary", "--natural-foreign", "-o", path
    )
    Entry.objects.update(args=[2])
    call_command("loaddata", path, stdout=io.StringIO())
    assert periodic("export") == before
    Run.objects.all().delete()
    Entry.objects.all().delete()
    call_command("loaddata", path, stdout=io.StringIO())
    assert periodic("export") == before
    assert Entry.objects.get().runs.count() == 1


def test_an_unlisted_command_comes_back_with_a_note_and_the_setting(settings):
    settings.PERIODIC = {}
    Entry.objects.bulk_create([Entry(name="n", job="command:check", schedule="@daily")])
    text = periodic("export").encode()
    Entry.objects.all().delete()
    report = imported("json", "-", stdin=text)
    assert (report["problems"], report["settings"]) == ([], {"COMMANDS": ["check"]})
    assert "until COMMANDS lists" in report["entries"][0]["notes"][0]
    assert Entry.objects.get().job == "command:check"


@pytest.mark.parametrize("fault", [{"job": "gone"}, {"schedule": "often"}, {"timezone": "Mars"}])
def test_a_broken_entry_is_unchanged_only_while_it_equals_the_stored_one(fault):
    Entry.objects.bulk_create([Entry(**{"name": "n", "job": "note", "schedule": "@daily"} | fault)])
    text = periodic("export").encode()
    assert "1 unchanged" in periodic("import", "json", "-", "--dry-run", stdin=text)
    (entry,) = imported("json", "-", stdin=text)["entries"]
    assert entry["action"] == "unchanged"
    Entry.objects.update(args=[1])
    assert entry["notes"][0] in causes(imported("json", "-", "--overwrite", stdin=text))


def test_a_version_in_quotes_is_told_to_lose_them():
    text = periodic("export").replace('"version": 1', '"version": "1"')
    with pytest.raises(CommandError, match="a whole number without quotes"):
        periodic("import", "json", "-", stdin=text.encode())
