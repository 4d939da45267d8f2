"""Validating a command's arguments has no effects."""

import io

import pytest
from django.core.exceptions import ValidationError
from django.core.management import call_command

from django_periodic.models import Entry
from tests.importers.conftest import imported

pytestmark = pytest.mark.django_db


@pytest.fixture
def precious(settings, tmp_path, monkeypatch):
    """A file that the command `dump` would empty in several ways, even when given no arguments."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "django_periodic.core.commands.get_commands", lambda: {"dump": "tests.backends.awkward"}
    )
    monkeypatch.setattr("django_periodic.core.discovery.get_commands", lambda: ["dump"])
    monkeypatch.setattr("django_periodic.checks.get_commands", lambda: ["dump"])
    settings.PERIODIC = {"COMMANDS": ["dump"]}
    (path := tmp_path / "precious.txt").write_text("precious")
    return path


@pytest.mark.parametrize("how", [[], ["--out"], ["--own-type"], ["--own-action"], ["to"]])
def test_saving_checking_and_a_dry_run_leave_its_files_alone(precious, settings, how):
    args = [*how, precious.name] if how else []
    fields = {"job": "command:dump", "schedule": "@daily", "args": args}
    Entry.objects.create(name="saved", **fields)
    settings.PERIODIC = {"COMMANDS": ["dump"], "SCHEDULE": {"declared": fields}}
    call_command("check", stdout=io.StringIO())
    line = f"@daily ./manage.py dump {' '.join(args)}"
    assert imported("crontab", "-", "--dry-run", stdin=line.encode())["problems"] == []
    assert precious.read_text() == "precious"


@pytest.mark.parametrize(
    ("args", "cause"),
    [(["--count", "many"], "invalid int value"), (["--out"], "expected one argument")],
)
def test_arguments_that_can_be_checked_safely_still_are(precious, args, cause):
    with pytest.raises(ValidationError, match=cause):
        Entry.objects.create(name="e", job="command:dump", schedule="@daily", args=args)
