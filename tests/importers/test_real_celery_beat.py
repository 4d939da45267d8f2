import json
from datetime import datetime

import pytest
from django.db import connection

from tests.importers.conftest import imported

pytestmark = pytest.mark.peers
MODELS = ["periodictask", "periodictasks"]
MODELS += [f"{kind}schedule" for kind in ("interval", "crontab", "solar", "clocked")]


@pytest.fixture
def tables(processes, tmp_path):
    """Filled by the real package in another process; this one does not have it installed."""
    apps = {"INSTALLED_APPS": ["django_celery_beat"]}
    filler = processes.python("-m", "tests.importers.fill_celery_beat", tmp_path, settings=apps)
    try:
        assert filler.wait(120) == 0, filler.output
        yield
    finally:
        with connection.cursor() as cursor:
            for model in MODELS:
                cursor.execute(f"DROP TABLE IF EXISTS django_celery_beat_{model}")
            cursor.execute("DELETE FROM django_migrations WHERE app = 'django_celery_beat'")


def source_rows():
    with connection.cursor() as cursor:
        cursor.execute("SELECT * FROM django_celery_beat_periodictask ORDER BY id")
        return cursor.fetchall()


def test_the_real_tables_and_their_dump_fire_when_celery_would(tables, celery, clock, tmp_path):
    before, expected = source_rows(), json.loads((tmp_path / "expected.json").read_text())
    report = imported("celery-beat")
    assert not report["problems"]
    assert len(report["entries"]) == len(expected) > 300
    for entry in report["entries"]:
        ours = [datetime.fromisoformat(time).timestamp() for time in entry["next_runs"]]
        theirs = expected[entry["name"]]
        leeway = 1 if entry["schedule"].startswith("sunset") else 0.001
        assert ours[: len(theirs)] == pytest.approx(theirs, rel=0, abs=leeway), entry
    again = imported("celery-beat", str(tmp_path / "dump.json"))
    assert {entry["action"] for entry in again["entries"]} == {"unchanged"}
    assert source_rows() == before
