import pytest

from tests.importers.crontabs import candidate, cause, read

POLICIES = ("overlap", "expires", "concurrency", "concurrency_key")


def policies(*commands, **form):
    parsed = read("\n".join(f"@daily {command}" for command in commands), **form)
    assert parsed.problems == []
    return [tuple(map(each.fields.get, POLICIES)) for each in parsed.candidates]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-x", ("queue", None, None)),
        ("-n", ("skip", "60s", None)),
        ("--nonblock", ("skip", "60s", None)),
        ("-w 0.0", ("skip", "60s", None)),
        ("-xw90", ("queue", 90, None)),
        ("-s", ("allow", None, 1000)),
        ("-s -x", ("queue", None, None)),
        ("-sn", ("allow", "60s", 1000)),
    ],
)
def test_a_lock_that_two_lines_take_becomes_a_key(options, expected):
    assert policies(f"flock {options} /l manage.py a", "flock /l -c 'manage.py b'") == [
        (*expected, "flock:/l"),
        ("queue", None, None, "flock:/l"),
    ]


@pytest.mark.parametrize(
    "commands",
    [
        ("flock /a/l manage.py a", "flock /b/l manage.py b"),
        ("cd /a && flock l manage.py a", "cd /b && flock l manage.py b"),
        ("flock -s /l manage.py a", "flock -s /l manage.py b"),
    ],
)
def test_lines_that_never_waited_for_each_other_get_no_key(commands):
    assert [each[-1] for each in policies(*commands)] == [None, None]


@pytest.mark.parametrize(
    ("one", "other", "path"),
    [
        ("flock /run/l", "flock //run/./x/../l", "/run/l"),
        ("flock /run/l", "cd /run && /usr/bin/flock './l'", "/run/l"),
        ("flock /run/lock/l", "flock /var/lock/l", "/run/lock/l"),
        ("flock /run/l", "sudo -u web flock /var/run/l", "/run/l"),
        ("flock ~/l", "flock ${HOME}/l", "~/l"),
        ("flock l", "cd && flock l", "~/l"),
        ("flock '/{l}'", "flock /{l}", "/_l_"),
    ],
)
def test_a_lock_is_recognised_however_it_is_spelled(one, other, path):
    found = policies(f"{one} manage.py a", f"{other} manage.py b")
    assert [each[-1] for each in found] == [f"flock:{path}"] * 2


def test_a_lock_on_a_stream_is_a_lock_on_its_file():
    found = policies(
        "(flock -n 200 || exit 1; manage.py a) 200>/l", "{ flock 9; manage.py b; } 9< /l"
    )
    assert found == [("skip", "60s", None, "flock:/l"), ("queue", None, None, "flock:/l")]


def test_paths_that_may_be_one_file_are_refused_unless_home_is_known():
    lines = "@daily flock ~/l manage.py a\n@daily flock /home/web/l manage.py b"
    assert ["write both paths in full" in each.cause for each in read(lines).problems] == [True] * 2
    keys = {each.fields["concurrency_key"] for each in read(f"HOME=/home/web\n{lines}").candidates}
    assert keys == {"flock:/home/web/l"}


@pytest.mark.parametrize(
    "staying",
    [
        "@daily flock -n /run/l dump.sh",
        "@daily flock -s $RUN/l dump.sh",
        "@reboot flock /run/l manage.py warm",
        "@daily flock /run/l manage.py dumpdata > all.json",
        "@daily prepare.sh && cd /run && flock -w 5 l dump.sh | gzip",
        "@daily su web -c 'flock /var/run/l dump.sh'",
        "@daily sleep $((RANDOM % 9)); flock $RUN/l dump.sh ${X:-1}",
        "@daily (flock -n 9 && dump.sh) 9>$RUN/l",
        "@daily root flock /run/l dump.sh",
    ],
)
def test_a_line_is_refused_if_its_lock_stays_in_cron(staying):
    parsed = read(f"RUN=/run\n@daily flock /run/l manage.py a\n{staying}")
    assert parsed.candidates == []
    assert "shares the lock '/run/l' with line 3, which stays in cron" in parsed.problems[0].cause


def test_a_lock_of_one_line_is_noted_as_no_longer_taken():
    (note,) = candidate("@daily flock /l manage.py a").notes
    assert "A program that still takes that lock can run beside it" in note


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("flock /a flock /b manage.py a", "two locks"),
        ("flock -w soon /l manage.py a", "'soon', which is not a number"),
        ("flock /l-$(date +\\%F) manage.py a", "another program"),
        ("(flock -n 9; manage.py a) 9>/l", "whether or not"),
        ("flock 9 && manage.py a", "which file"),
        ("flock", "needs a lock file"),
    ],
)
def test_a_lock_that_cannot_be_kept_is_refused(command, words):
    assert words in cause(f"@daily {command}")
