import hashlib
import json

import pytest

from tests.importers.crontabs import candidate, cause, read

TOKYO = "CRON_TZ=Asia/Tokyo\n@daily manage.py a"


@pytest.mark.parametrize(
    ("cron", "zone", "note"),
    [
        (None, "Asia/Tokyo", "not in --timezone Europe/Paris"),
        ("debian", "Europe/Paris", "CRON_TZ is ignored"),
    ],
)
def test_the_choice_between_cron_tz_and_the_flag_is_reported(cron, zone, note):
    parsed = read(TOKYO, timezone="Europe/Paris", cron=cron)
    assert parsed.candidates[0].fields["timezone"] == zone
    assert note in parsed.notes[0]


def test_a_named_cron_leaves_nothing_to_point_out():
    parsed = read(TOKYO, timezone="Europe/Paris", cron="cronie")
    assert (parsed.candidates[0].fields["timezone"], parsed.notes) == ("Asia/Tokyo", [])


def test_tz_does_not_move_the_schedule_of_a_named_cron():
    assert candidate("TZ=Asia/Tokyo\n@daily manage.py a", cron="debian").fields["timezone"] == "UTC"


@pytest.mark.parametrize(("cron", "jitter"), [(None, "5m"), ("cronie", "5m"), ("debian", None)])
def test_only_cronie_has_a_random_delay(cron, jitter):
    assert candidate("RANDOM_DELAY=5\n@daily manage.py a", cron=cron).fields.get("jitter") == jitter


def test_supercronic_is_pointed_out_when_runs_may_overlap():
    assert "supercronic never overlaps" in " ".join(read("@daily manage.py a").notes)


@pytest.mark.parametrize("wrapper", ["", "flock /l"])
def test_supercronic_never_overlaps(wrapper):
    assert (
        candidate(f"@daily {wrapper} manage.py a", cron="supercronic").fields["overlap"] == "skip"
    )


def test_supercronic_has_one_set_of_variables_and_plain_percent_signs():
    lines = "N=1\n@daily manage.py a $N 5%\nN=2\nCRON_TZ=Asia/Tokyo"
    fields = candidate(lines, cron="supercronic").fields
    assert (fields["args"], fields["timezone"]) == (["2", "5%"], "Asia/Tokyo")


@pytest.mark.parametrize(
    ("times", "schedule"),
    [
        ("0 0 */2 * mon", "0 0 1-31/2 * mon"),
        ("0 0 1 * */2", "0 0 1 * 0-6/2"),
        ("0 0 */2 * *", "0 0 */2 * *"),
    ],
)
def test_supercronic_fires_on_either_day_field_even_if_one_is_a_step(times, schedule):
    assert candidate(f"{times} manage.py a", cron="supercronic").fields["schedule"] == schedule


def test_more_than_five_times_are_refused():
    assert "more than five times" in cause("*/30 * * * * * * manage.py a", cron="supercronic")


@pytest.mark.parametrize(
    ("times", "descending"),
    [
        ("50-10 * * * *", "50-10"),
        ("0 12,22-2/2 * * *", "22-2/2"),
        ("0 0 28-3 * *", "28-3"),
        ("0 0 1 Nov-Feb *", "nov-feb"),
        ("0 0 * * mon-sun", "mon-sun"),
        ("0 0 * * 7-1", "7-1"),
    ],
)
def test_a_descending_range_is_pointed_out_and_refused_where_it_never_fired(times, descending):
    (note,) = candidate(f"{times} manage.py a").notes
    assert f"descending range '{descending}'" in note
    assert f"descending range '{descending}'" in cause(f"{times} manage.py a", cron="debian")


@pytest.mark.parametrize("weekdays", ["6-7", "0-7", "sun-sat", "3-3"])
def test_a_range_that_does_not_descend_has_no_note(weekdays):
    assert candidate(f"0 9-10 * * {weekdays} manage.py a", cron="debian").notes == []


def generated_line(job):
    digest = hashlib.md5(json.JSONEncoder(sort_keys=True).encode(job).encode()).hexdigest()
    return (
        f"{job[0]} LANG_ALL=C /usr/bin/python /srv/manage.py crontab run {digest} "
        "--settings=other >> /tmp/job.log # django-cronjobs for shop"
    )


@pytest.mark.parametrize(
    ("job", "replacement"),
    [
        (
            ("0 4 * * *", "shop.cron.tidy", ">> /tmp/job.log"),
            "put @periodic('0 4 * * *', overlap='allow') on shop.cron.tidy, and import that",
        ),
        (
            ("0 4 * * *", "shop.cron.tidy", [7], {"b": 1, "a": 2}),
            "@periodic('0 4 * * *', args=[7], kwargs={'b': 1, 'a': 2}, overlap='allow')",
        ),
        (
            ("@daily", "django.core.management.call_command", ["check", "shop"]),
            "{'job': 'command:check', 'schedule': '@daily', 'args': ['shop'], 'overlap': 'allow'}",
        ),
    ],
)
def test_a_line_of_django_crontab_is_refused_with_its_replacement(settings, job, replacement):
    settings.CRONJOBS = [("@daily", "shop.cron.other", [object()]), job]
    assert replacement in cause(generated_line(job))


def test_a_locked_job_of_django_crontab_keeps_the_default_overlap(settings):
    settings.CRONJOBS, settings.CRONTAB_LOCK_JOBS = [("@daily", "shop.cron.tidy")], True
    assert "put @periodic('@daily') on" in cause(generated_line(settings.CRONJOBS[0]))


def test_a_line_of_django_crontab_is_refused_without_its_setting():
    text = cause("MANAGE=python manage.py\n0 4 * * * $MANAGE crontab run 0a1b")
    assert "hides the job's failures" in text
    assert "put @periodic('0 4 * * *') on it" in text
