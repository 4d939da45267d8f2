"""Runs the examples of one page, and then all the entries and jobs that they declare.

This changes the process for good, so `example_server.py` calls it in a fork.
"""

import builtins
import dis
import inspect
import logging
import os
import re
import shlex
import sys
import threading
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from logging.handlers import BufferingHandler
from pathlib import Path
from types import CodeType, ModuleType
from typing import Annotated, get_args, get_origin
from uuid import UUID

import django
import pytest
import time_machine
from django.apps import apps
from django.conf import settings
from django.core.management import call_command, load_command_class
from django.db import connection
from django.test import override_settings

from django_periodic import Job, clock, job, periodic
from django_periodic.core.conf import get_settings
from django_periodic.core.statuses import FAILURES, UNFINISHED
from django_periodic.models import Entry, Run
from django_periodic.monitoring.alerts import send_alerts
from django_periodic.testing import ManualScheduler
from tests.docs.pages import blocks

START = datetime(2027, 1, 4, tzinfo=UTC)
#: What a job is called with, by the annotation of its parameter, if the page does not call it.
SAMPLES = {int: 1, str: "text", Decimal: Decimal("1.10"), UUID: UUID(int=1)}
#: `tests/backends/test_hosts.py` takes this example from its page, and runs it under uvicorn.
RUN_ELSEWHERE = "asgi.py"
_COMMAND = re.compile(r"^(?:\$ )?(?:python )?manage\.py ((?:periodic|runbeat)\b.*)", re.MULTILINE)


def create_rows():
    """Give each of the shop's models that has no table a table, with two rows."""
    for model in apps.get_app_config("shop").get_models():
        if model._meta.db_table not in connection.introspection.table_names():
            with connection.schema_editor() as editor:
                editor.create_model(model)
            model.objects.bulk_create([model(), model()])


def run_page(page):
    for block in blocks(page):
        if block.kind in ("sh", "console"):
            parse_commands(block)
    if not (examples := [block for block in blocks(page) if block.kind == "python"]):
        return
    serve_requests()
    module = Module(page)
    with clock.use(clock.ManualClock(START)), time_machine.travel(START.timestamp()):
        for block in examples:
            module.add(block)
            call_command("check", fail_level="WARNING")
            with ManualScheduler() as scheduler:  # as if a node were up while the reader types
                scheduler.run_due()
        with ManualScheduler() as scheduler:
            run_entries_and_calls(scheduler)
            run_other_jobs(scheduler)
            check_runs()
            raise_an_alert(scheduler)
    module.check_functions()


def parse_commands(block):
    for line in _COMMAND.findall(block.text.replace("\\\n", " ")):
        name, *arguments = shlex.split(re.split(r" [|<>]", line)[0], comments=True)
        parser = load_command_class("django_periodic", name).create_parser("manage.py", name)
        parser.parse_args(arguments)


def serve_requests():
    """Point the variables that examples read at a server of our own, which accepts any POST."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"127.0.0.1:{server.server_port}"
    os.environ.update(
        CHAT_WEBHOOK=f"http://{address}/",
        SENTRY_DSN=f"http://key@{address}/1",
        no_proxy="127.0.0.1",
    )


class Module:
    """`shop.jobs`, to which the page's blocks are added one by one."""

    def __init__(self, page):
        self.page, self.functions, self.called = page, [], set()
        sys.modules["shop.jobs"] = ModuleType("shop.jobs")
        self.names = vars(sys.modules["shop.jobs"])
        self.names.update(job=job, periodic=periodic)
        sys.settrace(self._note_call)

    def _note_call(self, frame, event, argument):
        if frame.f_globals is self.names:
            self.called.add(frame.f_code)

    def add(self, block):
        source = "\n" * (block.line - 1) + block.text  # so that tracebacks point into the page
        if django.VERSION < (6,):
            source = source.replace("from django.tasks ", "from django_tasks ")
        code = compile(source, str(self.page), "exec")
        if block.file.startswith("shop/test"):
            (test := Path(f"test_line_{block.line}.py")).write_text(source)
            status = pytest.main([str(test), "-q", "-p", "pytest_django.plugin"])
            assert status == 0, f"The test at line {block.line} does not pass."
        elif block.file == "settings.py":
            change_settings(code)
        else:
            if block.file != RUN_ELSEWHERE:
                self.functions += functions_in(code)
            exec(code, self.names)
            misplaced = self.names.keys() & {"PERIODIC", "TASKS"}
            assert not misplaced, f'Begin the block at line {block.line} with "# settings.py".'
            create_rows()

    def check_functions(self):
        for code in self.functions:
            where = f"{code.co_name} at line {code.co_firstlineno}"
            assert code in self.called, f"Nothing has called {where}."
            # A branch that was not taken may still lack an import.
            used = {i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL"}
            unknown = used - self.names.keys() - vars(builtins).keys()
            assert not unknown, f"{where} uses {unknown}, which the page does not define."


def functions_in(code):
    for constant in code.co_consts:
        if isinstance(constant, CodeType) and constant.co_name != "__annotate__":
            yield constant
            yield from functions_in(constant)


def change_settings(code):
    names = {"DATABASES": {"default": {}}}
    exec(code, names)
    del names["DATABASES"]  # the options of other servers cannot be tried on this one
    before, new = getattr(settings, "PERIODIC", {}), names.get("PERIODIC", {})
    entries = before.get("SCHEDULE", {}) | new.get("SCHEDULE", {})
    names["PERIODIC"] = before | new | {"SCHEDULE": entries}  # a page's blocks add up
    override_settings(**{key: value for key, value in names.items() if key.isupper()}).enable()


def run_entries_and_calls(scheduler):
    """Move the clock to the next run of each entry, and to each call that the page has made."""
    for entry in Entry.objects.filter(schedule="manual"):
        entry.run_now()
    instants = {
        scheduler.now,
        *Run.objects.filter(status="pending").values_list("due_at", flat=True),
    }
    instants |= set(Entry.objects.exclude(next_run_at=None).values_list("next_run_at", flat=True))
    for instant in sorted(instants):
        scheduler.skip(max(instant - scheduler.now, timedelta()))
        scheduler.run_due()


def run_other_jobs(scheduler):
    """Call each job that has not run yet."""
    for value in list(vars(sys.modules["shop.jobs"]).values()):
        if isinstance(value, Job) and not Run.objects.filter(job=value.name, status="succeeded"):
            parameters = inspect.signature(value).parameters.values()
            value.enqueue(*(sample(each) for each in parameters if each.default is each.empty))
    scheduler.advance("1m")


def sample(parameter):
    kind = parameter.annotation
    return SAMPLES[get_args(kind)[0] if get_origin(kind) is Annotated else kind]


def check_runs():
    for run in Run.objects.filter(status__in=FAILURES):
        raise AssertionError(f"{run.job} ended {run.status}. {run.reason}\n{run.error}")
    for entry in Entry.objects.all():
        has_succeeded = entry.runs.filter(status="succeeded").exists()
        assert has_succeeded, f'The entry "{entry.name}" has not succeeded. {entry.error}'
    for run in Run.objects.filter(status__in=UNFINISHED, trigger="call"):
        raise AssertionError(f"A call of {run.job} is still {run.status}. {run.reason}")


def raise_an_alert(scheduler):
    """Have a call fail, so that the page's receivers of alerts are called."""

    @job(name="failure")
    def fail():
        raise RuntimeError("This failure is meant.")

    fail.enqueue()
    scheduler.run_due()
    # Django only logs the exception of a receiver.
    logging.getLogger("django.dispatch").addHandler(errors := BufferingHandler(100))
    send_alerts(get_settings(), scheduler.now)
    assert not errors.buffer, errors.buffer[0].getMessage()
