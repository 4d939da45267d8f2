"""The settings for blackouts and environments, and names that only look like settings."""

import pytest
from django.core import checks

from django_periodic import ConfigurationError
from django_periodic.beat import PersistentScheduler, Scheduler
from django_periodic.core.conf import get_settings
from django_periodic.models import Entry
from tests.admin.pages import make_entry


def messages(number):
    return [each.msg for each in checks.run_checks() if each.id == f"django_periodic.{number}"]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"schedule": "@daily", "duration": "1h"}, "must be a list"),
        (["0 2 * * *"], "must be a list"),
        ([{"schedule": "@daily"}], 'needs a "duration"'),
        ([{"schedule": "@daily", "duraton": "1h"}], 'Did you mean "duration"'),
        ([{"schedule": "@daily", "duration": 0}], "longer than zero"),
        ([{"schedule": "0 25 * * *", "duration": "1h"}], "hour field"),
        ([{"schedule": None, "duration": "1h"}], "schedule"),
        ([{"schedule": "@daily", "duration": "1h", "timezone": "Mars"}], "time zone"),
    ],
)
def test_a_bad_blackout_is_named(settings, value, cause):
    settings.PERIODIC = {"BLACKOUTS": value}
    [message] = messages("E001")
    assert message.startswith('PERIODIC["BLACKOUTS"]')
    assert cause in message


def test_blackouts_come_from_the_environment_as_json_and_hide_overdue(
    node, clock, settings, monkeypatch
):
    make_entry(schedule="every 10s")
    node.tick()
    monkeypatch.setenv("PERIODIC_BLACKOUTS", '[{"schedule": "@daily", "duration": "1h"}]')
    settings.PERIODIC = {}
    clock.advance(get_settings().blackouts[0].duration)
    assert not Entry.objects.overdue().exists()
    clock.advance(get_settings().overdue_after)
    assert Entry.objects.overdue().exists()


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("PERIODIC_ENABLED", "periodic halt"),
        ("PERIODIC_CONCURENCY", '"PERIODIC_CONCURRENCY"'),
        ("PERIODIC_SCHEDULE", "ignored"),
        ("PERIODIC_PING_URL_FLIE", "ignored"),
    ],
)
def test_a_variable_that_is_no_setting_is_warned_of_without_its_value(monkeypatch, name, advice):
    monkeypatch.setenv(name, "secret")
    [message] = messages("W003")
    assert (name in message, advice in message, "secret" in message) == (True, True, False)


def test_real_variables_and_those_of_kubernetes_pass(monkeypatch, settings):
    for name in (
        "SERVICE_HOST",
        "PORT",
        "PORT_9100_TCP_ADDR",
        "PROBES_SERVICE_PORT",
        "ENVIRONMENT",
    ):
        monkeypatch.setenv(f"PERIODIC_{name}", "x")
    settings.PERIODIC = {}
    assert messages("W003") == []


def test_a_key_that_is_written_as_a_setting_of_its_own_is_warned_of(settings):
    settings.PERIODIC_ENVIRONMENT = "production"
    assert 'PERIODIC["ENVIRONMENT"]' in messages("W003")[0]


@pytest.mark.parametrize("scheduler", [Scheduler, PersistentScheduler])
def test_what_needs_tables_is_refused_without_them(settings, tmp_path, scheduler):
    entry = {"job": "note", "schedule": "@daily", "stuck_after": "1h"}
    for needs_tables in ({"ENVIRONMENT": "production"}, {"SCHEDULE": {"e": entry}}):
        settings.PERIODIC = {"SCHEDULE_FILE": tmp_path / "shelf", **needs_tables}
        with pytest.raises(ConfigurationError, match="needs the database scheduler"):
            scheduler()
