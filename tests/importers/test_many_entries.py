"""Exports and imports hold a batch at a time, and an export is whole or absent."""

import errno
import json
import os
import sqlite3
import stat
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from django.core.management import CommandError
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_periodic.importers import exports, files, plan, streaming
from django_periodic.models import Calendar, Entry
from tests.importers.conftest import periodic

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(streaming, "BATCH_ROWS", 5)
    monkeypatch.setattr(plan, "BATCH_SIZE", 5)


def store(names, **fields):
    rows = (Entry(name=str(name), job="note", schedule="@daily", **fields) for name in names)
    Entry.objects.bulk_create(rows)


def peak_bytes(*arguments):
    tracemalloc.start()
    try:
        periodic(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("names", [[], ["a"], ["a b", "😀", "\uffee", "Z", "a", "é", "_", "a-"]])
def test_an_export_is_the_indented_json_of_its_entries_in_python_s_order(names):
    store(names, description="two\nlines\u2028", kwargs={"b": [{}, []], "a": {"c": None}})
    Calendar.objects.create(name="office", days_off="2027-12-24\n")
    content = json.loads(text := periodic("export"))
    assert text == json.dumps(content, indent=2, ensure_ascii=False) + "\n"
    assert list(content) == ["format", "version", "calendars", "entries"]
    assert [entry["name"] for entry in content["entries"]] == sorted(names)


def test_the_last_entry_can_decide_the_version():
    store(range(6))
    store(["z"], args=[Decimal(1)])
    assert json.loads(periodic("export"))["version"] == 2


@pytest.mark.django_db(transaction=True)
def test_an_export_of_many_entries_takes_no_more_memory_than_one_of_few(tmp_path, monkeypatch):
    if connection.vendor == "postgresql":
        monkeypatch.setitem(connection.settings_dict, "DISABLE_SERVER_SIDE_CURSORS", True)
    export = ("export", "-o", str(path := tmp_path / "out.json"))
    store(range(15), description="x" * 50_000)
    few = peak_bytes(*export)
    store(range(15, 75), description="x" * 50_000)
    assert peak_bytes(*export) < 1.5 * few
    assert len(json.loads(path.read_text())["entries"]) == 75


@pytest.mark.django_db(transaction=True)
def test_an_export_does_not_see_what_is_committed_while_it_reads(monkeypatch):
    if connection.vendor == "sqlite":
        pytest.skip("On SQLite the writer waits for the export.")

    def edit():
        Entry.objects.update(description="edited")
        store(["new"])
        connection.close()

    def edit_meanwhile(row, original=exports.entry_to_json):
        if row["name"] == "0":
            with ThreadPoolExecutor() as pool:
                pool.submit(edit).result()
        return original(row)

    store(range(12))
    before = periodic("export")
    monkeypatch.setattr(exports, "entry_to_json", edit_meanwhile)
    assert periodic("export") == before
    assert Entry.objects.filter(description="edited").count() == 12


@pytest.mark.django_db(transaction=True)
def test_an_export_that_fails_while_it_reads_leaves_no_transaction_open(monkeypatch):
    store("a")
    monkeypatch.setattr(exports, "entry_to_json", lambda row: row["no such column"])
    with pytest.raises(KeyError) as caught:  # the traceback keeps the reader alive
        periodic("export")
    assert caught.tb
    assert not connection.in_atomic_block


@pytest.mark.parametrize(
    ("step", "error"),
    [
        ("os.fsync", OSError(errno.ENOSPC, "The disk is full")),
        ("sqlite3.connect", sqlite3.OperationalError("The disk is full")),
    ],
)
def test_a_failed_export_leaves_the_earlier_file_as_it_was(tmp_path, monkeypatch, step, error):
    def fail(*_):
        raise error

    store("a")
    (path := tmp_path / "out.json").write_text("earlier")
    monkeypatch.setattr(step, fail)
    with pytest.raises(CommandError, match="The disk is full"):
        periodic("export", "-o", str(path))
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")


def test_an_export_follows_a_link_and_keeps_the_file_s_permissions(tmp_path):
    (path := tmp_path / "out.json").touch(0o600)
    (link := tmp_path / "link").symlink_to(path)
    periodic("export", "-o", str(link))
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == (periodic("export"), 0o600)


def test_an_export_can_be_written_to_a_pipe():
    reading, writing = os.pipe()
    periodic("export", "-o", f"/dev/fd/{writing}")
    os.close(writing)
    with os.fdopen(reading) as pipe:
        assert pipe.read() == periodic("export")


def test_an_export_of_a_million_entries_is_within_the_limit_of_an_import():
    store(["n" * 100], kwargs={"tenant_id": 1_000_000}, description="d" * 200)
    assert len(periodic("export")) * 1_000_000 < files.MAX_BYTES


def test_an_import_reserves_no_memory_for_the_largest_file_that_it_takes(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_PART_BYTES", 10)
    store("a")
    periodic("export", "-o", path := str(tmp_path / "out.json"))
    assert peak_bytes("import", "json", path) < files.MAX_BYTES / 100


def test_an_import_takes_a_read_and_an_insert_for_each_batch():
    def statements(count):
        store(range(count))
        text = periodic("export").encode()
        Entry.objects.all().delete()
        with CaptureQueriesContext(connection) as queries:
            assert f"{count} new" in periodic("import", "json", "-", stdin=text)
        Entry.objects.all().delete()
        return sum(query["sql"].startswith(("SELECT", "INSERT")) for query in queries)

    assert statements(20) - statements(5) == 3 * 2
