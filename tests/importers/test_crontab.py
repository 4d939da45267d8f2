import subprocess
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from django_periodic import ScheduleError
from django_periodic.checks import check_project
from django_periodic.importers.cron_dialects import DIALECTS
from django_periodic.importers.crontab import CrontabFormat, read_crontab
from django_periodic.importers.shell import Word, split_script
from django_periodic.importers.source import SourceError
from django_periodic.models import Entry
from django_periodic.schedules import parse_duration, parse_schedule
from tests.importers.conftest import causes, imported, periodic

pytestmark = pytest.mark.django_db
SAMPLE = Path(__file__).with_name("crontab.txt")
VARIABLES = 'MANAGE=python3 /srv/manage.py\nTWO = "a  b"\nEMPTY=\n'


def crontab(text, *flags):
    return imported("crontab", "-", *flags, stdin=text.encode())


def test_four_lines_of_the_sample_come_over_and_three_are_reported():
    report = imported("crontab", str(SAMPLE), "--skip-invalid")
    rows = Entry.objects.order_by("pk").values_list(
        "job", "schedule", "timezone", "args", "overlap"
    )
    assert list(rows) == [
        ("command:clearsessions", "05 03 * * *", "UTC", [], "allow"),
        ("command:send_digest", "*/15 * * * *", "UTC", ["--batch-size=200"], "allow"),
        ("command:sync_feeds", "@hourly", "UTC", ["Café Nord", "--all"], "skip"),
        (
            "command:send_digest",
            "30 2 * * Mon-Fri",
            "Europe/Berlin",
            ["--batch-size", "1000"],
            "allow",
        ),
    ]
    assert set(Entry.objects.values_list("catch_up", flat=True)) == {"none"}
    assert [each["source"] for each in report["problems"]] == ["line 15", "line 16", "line 17"]


def test_the_commands_setting_is_printed_with_what_it_already_holds():
    output = periodic("import", "crontab", "-", stdin=b"@daily manage.py showmigrations")
    assert '"COMMANDS": ["check", "clearsessions", "showmigrations"],' in output


def test_the_printed_settings_pass_the_checks_when_the_project_lacks_a_command(settings):
    report = crontab("@daily manage.py sync_feeds\n@daily manage.py showmigrations")
    assert 'This project has no command "sync_feeds"' in report["entries"][0]["notes"][0]
    settings.PERIODIC = settings.PERIODIC | report["settings"]
    assert check_project() == []


def test_an_unlisted_command_comes_over_with_its_arguments_checked():
    lines = "@daily manage.py showmigrations --plan\n@daily manage.py showmigrations --plam"
    report = crontab(lines, "--skip-invalid")
    assert Entry.objects.get().args == ["--plan"]
    assert "until COMMANDS lists" in report["entries"][0]["notes"][0]
    assert "line 2: args: " in causes(report)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_reads_alike_however_it_was_saved(clock, encoding, line_end):
    saved = SAMPLE.read_text().rstrip().replace("\n", line_end).encode(encoding)
    clean = imported("crontab", str(SAMPLE), "--dry-run")
    assert imported("crontab", "-", "--dry-run", stdin=saved) == clean


@pytest.mark.parametrize(
    ("command", "args"),
    [
        ('$MANAGE go $TWO "$TWO" \'$TWO\' ${EMPTY} ""', ["a", "b", "a  b", "$TWO", ""]),
        (r"./manage.py go 50\% a\ b '*' 報告 a#b # 100% done", ["50%", "a b", "*", "報告", "a#b"]),
        ("manage.py go 2 >/dev/null 2>&1 </dev/null;", ["2"]),
        (r"manage.py go &>> $HOME/go-$(date +\%F).txt", []),
        ("cd ~/shop && . venv/bin/activate && python -u manage.py go -m x", ["-m", "x"]),
        ("env LANG=C nice -n 19 ionice -c3 uv run python3.12 -m django go", []),
        ("bash -lc 'cd /srv && django-admin go \"a b\"' > /var/log/go", ["a b"]),
        ("flock -xn /tmp/l -c 'manage.py go x'", ["x"]),
        ("manage.py go --settings tests.project.settings --pythonpath=/srv x", ["x"]),
    ],
)
def test_the_command_and_its_arguments_are_found(command, args):
    assert not crontab(f"{VARIABLES}@daily {command}")["problems"]
    assert Entry.objects.values_list("job", "args").get() == ("command:go", args)


@pytest.mark.parametrize(
    ("wrapper", "fields"),
    [
        ("flock /l", {"overlap": "queue", "expires": None}),
        ("flock -w 90 /l", {"overlap": "queue", "expires": timedelta(seconds=90)}),
        ("flock --wait=0 /l", {"overlap": "skip"}),
        ("flock -s /l", {"overlap": "allow"}),
        ("timeout -k 5 10m", {"timeout": timedelta(minutes=10)}),
        ("timeout 30", {"timeout": timedelta(seconds=30)}),
        ("timeout 0", {"timeout": None}),
    ],
)
def test_a_wrapper_becomes_a_policy(wrapper, fields):
    crontab(f"@daily {wrapper} manage.py check")
    assert Entry.objects.values(*fields).get() == fields


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("@daily manage.py a && manage.py b", "runs one command"),
        ("@daily manage.py a || true", "when the first fails"),
        ("@daily manage.py a | mail root", "pipes"),
        ("@daily manage.py a < in.txt", "reads its input"),
        ("@daily manage.py dumpdata > /backups/catalog.json", "saves its output"),
        ("@daily manage.py a '5%'", "bare %"),
        ("@daily manage.py a $DAY", "does not set"),
        ("@daily manage.py a `date`", "another program"),
        ("@daily manage.py a ${DAY:-1}", "Only a shell"),
        ("@daily manage.py a *.csv", "expanded by the shell"),
        ("@daily manage.py a ~/in", "expanded by the shell"),
        ("@daily manage.py a 'b", "never closed"),
        ("@daily manage.py a \\", "does not join"),
        ("@daily manage.py a \u201cb c\u201d", "U+201C"),
        ("@daily manage.py a b\u00a0c", "U+00A0"),
        ("@daily manage.py a --settings=other", "'other'"),
        ("@daily TENANT=7 manage.py a", "TENANT"),
        ("@daily docker run shop manage.py a", "'docker run'"),
        ("@daily python backup.py", "'backup.py'"),
        ("@daily python manage.py", "no management command"),
        ("@daily www-data cd /srv && manage.py a", "--system"),
        ("@daily flock --what /l manage.py a", "--what"),
        ("* * * * manage.py a", "weekday"),
        ("0 0 31 2 * manage.py a", "never fires"),
        ("* * * * *", "five times and a command"),
        pytest.param("@daily manage.py a " + "b" * 10_000, "limit is 10,000", id="long"),
    ],
)
def test_a_line_whose_meaning_cannot_be_kept_is_reported_by_number(line, words):
    (problem,) = crontab(f"# note\n\n{line}\n@daily manage.py check")["problems"]
    assert problem["source"] == "line 3"
    assert words in problem["cause"]
    assert not Entry.objects.exists()


def test_a_shell_that_calls_itself_is_refused():
    assert "nests" in causes(crontab('X=sh -c "$X" ;\n@daily sh -c "$X"'))


def test_each_line_of_the_wrapped_sample_does_as_its_comment_says():
    report = imported("crontab", str(SAMPLE.with_name("wrapped.crontab")), "--skip-invalid")
    notes = {each["source"]: " ".join(each["notes"]) for each in report["entries"]}
    dropped = ["jobs.log", "/srv/shop", ".env", ".bashrc", "'web'", "joblog.txt", "fd/2", "'web'"]
    for number, words in enumerate(dropped, 2):
        assert words in notes[f"line {number}"]
    assert Entry.objects.filter(job="command:clearsessions", args=[]).count() == 8
    assert dict(
        Entry.objects.exclude(concurrency_key="").values_list("name", "concurrency_key")
    ) == {
        "check": "flock:/run/heavy.lock",
        "showmigrations": "flock:/run/heavy.lock",
    }
    assert [each["source"] for each in report["problems"]] == ["line 14", "line 15"]
    assert "line 15: It shares the lock '/run/dump.lock' with line 14, which stays" in causes(
        report
    )
    assert "may never have run" in notes["line 17"]


def test_lines_that_share_a_lock_are_stored_with_its_key_and_import_again_unchanged():
    lines = "@daily flock -n /l manage.py check\n@daily flock -s -w 0.5 /l manage.py clearsessions"
    assert crontab(lines)["problems"] == []
    assert list(Entry.objects.order_by("name").values_list("concurrency", "expires")) == [
        (None, timedelta(seconds=60)),
        (1000, timedelta(seconds=0.5)),
    ]
    assert [each["action"] for each in crontab(lines)["entries"]] == ["unchanged"] * 2


def test_the_flag_names_the_cron():
    crontab("CRON_TZ=Asia/Tokyo\n@daily manage.py a", "--cron=debian", "--timezone=Europe/Paris")
    assert Entry.objects.get().timezone == "Europe/Paris"


def test_the_system_format_has_a_user_column():
    crontab("0 1 * * *\troot\tmanage.py a\n@daily www-data manage.py b", "--system")
    assert sorted(Entry.objects.values_list("name", flat=True)) == ["a", "b"]


def test_cron_tz_beats_the_flag_until_it_is_cleared():
    lines = "CRON_TZ=Asia/Tokyo\n@daily manage.py a\nCRON_TZ=\n@daily manage.py b"
    crontab(lines, "--timezone", "Europe/Paris")
    zones = dict(Entry.objects.values_list("name", "timezone"))
    assert zones == {"a": "Asia/Tokyo", "b": "Europe/Paris"}


def test_tz_is_ambiguous_until_the_flag_settles_it():
    lines = "TZ=Asia/Tokyo\n@daily manage.py a"
    assert "pass --timezone" in causes(crontab(lines))
    assert not crontab(lines, "--timezone", "Asia/Tokyo")["problems"]


def test_variables_that_only_the_commands_saw_are_pointed_out():
    notes = crontab("PY=python\nAPI_URL=x\nPATH=/bin\n@daily $PY manage.py a")["notes"]
    assert [note for note in notes if "environment" in note] == [
        "Cron gave the commands API_URL; set it in runbeat's environment."
    ]


def test_names_survive_adding_reordering_and_removing_lines():
    first, second = "0 1 * * * manage.py check", "0 2 * * * manage.py check"
    for lines, actions in [
        ([first], ["unchanged"]),
        ([second, first], ["create", "unchanged"]),
        ([first, second], ["unchanged", "unchanged"]),
        ([second], ["unchanged"]),
    ]:
        crontab(first)
        assert [each["action"] for each in crontab("\n".join(lines))["entries"]] == actions
    assert Entry.objects.count() == 2


def test_a_repeated_line_is_reported():
    assert "already the name of line 1" in causes(crontab("@daily manage.py check\n" * 2))


SHELL_TEXT = st.lists(
    st.sampled_from([*" \t'\"\\#ab=-é", "$A", "${A}", "$E", "\\$", "''"]), max_size=10
).map("".join)


@given(SHELL_TEXT)
@settings(max_examples=300)
def test_words_are_split_as_sh_splits_them(text):
    variables = {"A": " x  'y", "E": ""}
    try:
        tokens = split_script(f"start {text}", variables).tokens
    except SourceError:
        return
    if all(isinstance(token, Word) and not token.unresolved_reason for token in tokens):
        script = rf"printf '%s\0' start {text}"
        printed = subprocess.check_output(["/bin/sh", "-c", script], env=variables, text=True)
        assert [token.text for token in tokens] == printed.split("\0")[:-1]


WORDS = r"""manage.py python -m django flock -w -c sh timeout nice env cd uv run && ; | > 2>&1 < ' "
( ) { } || & |& >& 9> 9 exit su sudo - -u -- docker exec kubectl tee . export set eval $(cat)
\ % # $A $( ) A= --settings * @daily every at 5m 1e9 RRULE: FREQ=DAILY sunset / - , 0 ''"""
PIECES = st.sampled_from(WORDS.split())
ANY_TEXT = st.lists(PIECES | st.text(max_size=4), max_size=8).map(" ".join)


@pytest.mark.slow
@given(
    st.sampled_from(["", "@daily ", "* * * * * ", "A="]),
    ANY_TEXT,
    st.booleans(),
    st.sampled_from([None, *DIALECTS]),
)
@settings(max_examples=600)
def test_any_line_gives_an_entry_or_a_problem(start, text, has_user_column, cron):
    parsed = read_crontab([start + text], CrontabFormat(has_user_column, cron=cron))
    outcomes = len(parsed.candidates) + len(parsed.problems)
    assert outcomes == 1 if start in ("@daily ", "* * * * * ") else outcomes <= 1


@given(ANY_TEXT | st.text())
@settings(max_examples=400)
def test_any_text_is_a_schedule_a_duration_or_our_own_error(text):
    for parse in (lambda: parse_schedule(text, "UTC"), lambda: parse_duration(text)):
        try:
            outcome = parse()
        except ScheduleError as error:
            outcome = error
        assert str(outcome)


def test_a_new_line_is_isolated_and_a_stored_entry_keeps_its_backend():
    line = "0 3 * * * ./manage.py clearsessions"
    crontab(line)
    assert Entry.objects.get().backend == "isolated"
    for backend in ("", "thread", "process"):
        Entry.objects.update(backend=backend, schedule="0 3 * * *")
        assert crontab(line)["problems"] == []
        crontab(line.replace("3", "4"), "--overwrite")
        assert Entry.objects.values_list("schedule", "backend").get() == ("0 4 * * *", backend)


def test_a_stored_thread_entry_becomes_isolated_only_if_its_line_gains_a_timeout():
    crontab("0 3 * * * ./manage.py clearsessions")
    Entry.objects.update(backend="thread")
    line = "0 3 * * * timeout 60 ./manage.py clearsessions"
    assert "backend: 'thread' -> 'isolated'" in causes(crontab(line))
    crontab(line, "--overwrite")
    assert Entry.objects.get().backend == "isolated"
