"""The examples of every page but the tutorial, which has a test of its own."""

import os
import subprocess
import sys

import pytest

from tests.docs.pages import blocks
from tests.support.processes import ROOT

PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if page.name != "tutorial.md"
    and any(block.kind in ("python", "sh", "console") for block in blocks(page))
]
#: Each is a page, a mistake to make in it, and what the failure must say.
MISTAKES = {
    "an unknown policy": ("queues", 'queue="heavy")\ndef', 'lane="heavy")\ndef', "lane"),
    "a job that fails": ("long-jobs", "run.checkpoint(page", "run.save(page", "ended failed"),
    "a dependent that fails": ("chains", "scheduled_for.date()", "day", "load ended failed"),
    "a job without an entry": ("concurrency", "vacuum() -> None: ...", "vacuum(): 1 / 0", "Zero"),
    "an import for a rare branch": ("syncs", "import Skip, ", "import ", "{'Skip'}"),
    "a receiver that fails": ("chat", "alert.summary for", "alert.title for", "title"),
    "a function that nothing calls": ("chat", "@receiver(alerts_raised)", "", "Nothing has called"),
    "a bad setting": ("staging", '{"ENVIRONMENT"', '{"ENV"', "is not a setting"),
    "an unknown flag": ("staging", "adopt --paused", "adopt --stopped", "--stopped"),
    "a test that fails": ("testing", '["succeeded"] * 3', '["succeeded"] * 4', "does not pass"),
}


@pytest.fixture(scope="module")
def run_page(tmp_path_factory):
    """Runs a page's examples, and returns whether they worked, and their output."""
    folder = tmp_path_factory.mktemp("examples")
    env = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")} | {
        "DJANGO_SETTINGS_MODULE": "shop.settings",
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests" / "docs")]),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    # -B, or a mistaken test could be taken from the bytecode of the right one.
    command = [sys.executable, "-B", "-u", "-m", "tests.docs.example_server"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, env=env, text=True, **pipes) as server:

        def run(page):
            print(page, file=server.stdin, flush=True)
            return int(server.stdout.readline()) == 0, (folder / "output.txt").read_text()

        yield run


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_examples_of_a_page_work(run_page, page):
    has_worked, output = run_page(page)
    assert has_worked, output


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_in_a_page_is_found(run_page, tmp_path, mistake):
    name, right, wrong, complaint = MISTAKES[mistake]
    text = (ROOT / "docs" / "how-to" / f"{name}.md").read_text(encoding="utf-8")
    (page := tmp_path / "page.md").write_text(text.replace(right, wrong), encoding="utf-8")

    has_worked, output = run_page(page)

    assert not has_worked
    assert complaint in output


def test_the_front_page_links_to_every_page():
    front = (docs := ROOT / "docs") / "index.md"
    text = front.read_text(encoding="utf-8")
    pages = {page.relative_to(docs).as_posix() for page in docs.rglob("*.md") if page != front}
    assert {page for page in pages if f"]({page})" not in text} == set()
