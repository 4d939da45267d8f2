"""Follows the tutorial in a new project, with the commands, files and edits that its page gives."""

import html
import os
import re
import sys
import urllib.parse
import urllib.request
from contextlib import closing
from pathlib import Path

import pytest

from tests.admin.pages import _Inputs
from tests.docs.pages import blocks
from tests.support.processes import ROOT, Processes, free_port

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(600)]

PAGE = ROOT / "docs" / "tutorial.md"
USER = {"username": "reader", "email": "reader@example.com", "password": "a password"}


class Browser:
    """Uses the admin by the labels that a person sees."""

    def __init__(self, port):
        handlers = (urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
        self.opener = urllib.request.build_opener(*handlers)
        self.url = self.home = f"http://127.0.0.1:{port}/admin/"
        self.open("")
        self.submit("", USER)

    def open(self, url, form=None):
        data = None if form is None else urllib.parse.urlencode(form).encode()
        with self.opener.open(urllib.parse.urljoin(self.url, html.unescape(url)), data) as page:
            self.url, self.page = page.url, page.read().decode()

    def submit(self, url, values):
        (parser := _Inputs()).feed(self.page)
        self.open(url, parser.values | values)

    def open_entry(self):
        self.open(self.home)
        for link in ("Entries", "offer"):
            self.open(re.search(rf'<a href="([^"]+)"[^>]*>\s*{link}\s*</a>', self.page)[1])

    def edit(self, changes):
        self.open_entry()
        names = {label: re.search(rf'for="id_([\w-]+)">{label}:', self.page) for label in changes}
        assert all(names.values()), f"The form lacks one of {list(changes)}."
        self.submit("", {names[label][1]: value for label, value in changes.items()})
        assert "was changed successfully" in self.page

    def press(self, button):
        self.open_entry()
        before, found, _ = self.page.partition(f">{button}</button>")
        assert found, f"The page has no button {button!r}."
        token = re.search(r'csrfmiddlewaretoken" value="(\w+)', self.page)[1]
        action = re.findall(r'action="([^"]+)"', before)[-1]
        self.open(action, {"csrfmiddlewaretoken": token})


class Reader:
    def __init__(self, processes):
        self.processes, self.port = processes, free_port()
        self.folder = processes.folder
        self.env = {
            # Nothing may point back at the checkout, or at the suite's settings.
            "PYTHONPATH": "",
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PIP_NO_COMPILE": "0",  # pip reads this value as "do not compile"
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PERIODIC_HEARTBEAT": "0.3",  # so that alerts come sooner
            **{f"DJANGO_SUPERUSER_{key.upper()}": value for key, value in USER.items()},
        }
        #: The lines so far that change a terminal's state, which each new one repeats.
        self.preamble = ["unset DJANGO_SETTINGS_MODULE"]
        #: Where the next expected output must appear, and how much of the scheduler's is used up.
        self.watched, self.read_up_to = None, 0
        self.scheduler = self.browser = self.command = None

    def start(self, command):
        script = "\n".join([*self.preamble, f"exec {command}"])
        return self.processes.spawn("bash", "-ec", script, env=self.env)

    def type(self, command):
        if command.startswith(("cd ", "source ")):
            self.preamble.append(command)
            self.folder /= command.removeprefix("cd ") if command.startswith("cd ") else ""
        elif "runbeat" in command:
            self.watched = self.scheduler = self.start(command)
            self.scheduler.wait_for_output("is ready")
        elif "runserver" in command:
            self.start(f"{command} --noreload {self.port}").wait_for_output("CONTROL-C")
            self.browser = Browser(self.port)
        else:
            self.command = command + " --noinput" * ("createsuperuser" in command)
            self.run_command()

    def run_command(self):
        self.watched = self.start(self.command)
        assert self.watched.wait(300) == 0, self.watched.output
        return self.watched.output

    def write(self, block):
        mode = "a" if block.text.partition("\n")[0].endswith("at the end") else "w"
        with (self.folder / block.file).open(mode) as file:
            file.write(block.text)
        self.watched = self.scheduler

    def edit(self, table):
        self.browser.edit(dict(re.findall(r"^\| (.+) \| `(.+)` \|$", table, re.MULTILINE)))
        self.watched = self.scheduler

    def expect(self, text):
        """Wait for these lines, in order. Dots stand for anything, and spaces for any spaces."""
        lines = [line for line in text.splitlines() if line != "..."]
        patterns = (
            ".*".join(" +".join(map(re.escape, re.split(" +", part))) for part in line.split("..."))
            for line in lines
        )
        pattern = re.compile("^" + r"$[\s\S]*?^".join(patterns) + "$", re.MULTILINE)
        if self.watched is self.scheduler:
            found = self.processes.wait_for(
                lambda: pattern.search(self.scheduler.output, self.read_up_to)
            )
            self.read_up_to = found.end()
        else:
            # It may have asked in the moment between a run's start and its outcome.
            if "periodic explain" in self.command and not pattern.search(self.watched.output):
                self.processes.wait_for(lambda: pattern.search(self.run_command()))
            assert pattern.search(self.watched.output), self.watched.output


def test_a_reader_who_follows_the_tutorial_sees_what_it_says(tmp_path):
    (tmp_path / "django-periodic").symlink_to(ROOT)
    lines, read = PAGE.read_text(encoding="utf-8").splitlines(), 0
    with closing(Processes(tmp_path)) as processes:
        reader = Reader(processes)
        for block in blocks(PAGE):
            prose, read = " ".join(lines[read : block.line - 1]), block.line
            # Saving is left to the table that follows, which has the values.
            for button in re.findall(r"and press \*\*(?!Save)(.+?)\*\*", prose):
                reader.browser.press(button)
            match block.kind:
                case "sh":
                    for command in block.text.splitlines():
                        reader.type(command)
                case "python":
                    reader.write(block)
                case "table":
                    reader.edit(block.text)
                case "text":
                    reader.expect(block.text)
                case _:
                    pytest.fail(f"Line {block.line} has a block that this test cannot follow.")

        assert reader.scheduler.output.count('"offer" is failing\n') == 1
        assert "Ran 2 tests" in reader.watched.output
