"""A later release adds a policy and a backend, in just the steps that CONTRIBUTING.md gives."""

import json
import time

import pytest

from tests.upgrade.starts import holes, repeats

FREQUENT = 'job="note", schedule="every 0.5s", catch_up="all", overlap="allow"'
ADDITIONS = {
    "core/policies.py": (
        "    pause_after_failures: int",
        '    colour: str = _policy(one_of(["red", "blue"]), "")\n',
    ),
    "models/entry.py": (
        "    pause_after_failures = ",
        '    colour = models.CharField(_("colour"), max_length=10, **_TEXT)\n',
    ),
    "core/backends.py": (
        "        BackendSpec(\n            name=PROCESS",
        '        BackendSpec(name="new", label="new",'
        ' implementation="django_periodic.backends.thread.ThreadBackend"),\n',
    ),
}


@pytest.fixture
def later(current):
    release = current.copy("later")
    for name, (anchor, line) in ADDITIONS.items():
        path = release.folder / "django_periodic" / name
        assert path.read_text().count(anchor) == 1
        path.write_text(path.read_text().replace(anchor, line + anchor))
    return release


@pytest.mark.slow
def test_a_new_policy_and_backend_work_at_once_and_older_nodes_leave_them_alone(
    current, later, processes, new_database
):
    def starts(entry, since=0):
        return [start for start in processes.starts(entry) if start["scheduled_for"] > since]

    def let_a_heartbeat_pass():
        since = time.time()
        processes.wait_for(lambda: len(starts("plain", since)) >= 4)

    def set_colour(colour):
        database.query("UPDATE django_periodic_entry SET colour = %s WHERE name = 'red'", colour)

    def error():
        return database.query("SELECT error FROM django_periodic_entry WHERE name = 'red'")[0][
            "error"
        ]

    current.manage(database := new_database(), "migrate")
    current.python(database, f'Entry.objects.create(name="plain", {FREQUENT})')
    current.runbeat(database)
    later.manage(database, "makemigrations", "django_periodic")
    later.manage(database, "migrate")
    let_a_heartbeat_pass()
    later.python(
        database,
        f"""
        Entry.objects.create(name="red", colour="red", {FREQUENT}).run_now()
        Entry.objects.create(name="new", backend="new", {FREQUENT}).run_now()
        """,
    )
    let_a_heartbeat_pass()
    assert starts("red") == starts("new") == []
    assert error() == ""

    node = later.runbeat(database)
    processes.wait_for(lambda: len(starts("red")) > 3 and len(starts("new")) > 3)
    set_colour("green")
    processes.wait_for(lambda: "colour: 'green' is not one of red, blue" in error())
    set_colour("blue")
    processes.wait_for(lambda: not error())
    exported = json.loads(later.manage(database, "periodic", "export", "red"))
    assert exported["entries"][0]["colour"] == "blue"
    assert node.stop() == 0
    assert {start["release"] for start in starts("red") + starts("new")} == {"later"}

    set_colour("")  # as after a rollback
    processes.wait_for(lambda: starts("red")[-1]["release"] == "current")
    assert repeats([start for start in processes.starts() if start["trigger"] == "schedule"]) == []
    assert holes(starts("plain"), 0.5) == []
