"""Runs one operation of an adapter in a process of its own; arguments come as JSON on stdin."""

import json
import os
import sys
from importlib import import_module

import django
from django.core.management import call_command

from tests.benchmarks import adapters, probe
from tests.benchmarks.population import Group


def main(operation):
    adapter = adapters.load(os.environ["BENCH_PEER"])
    django.setup()
    if operation == "run":
        probe.count_database_io()
        if getattr(adapter, "USES_REDIS", False):
            probe.count_redis_io()
        adapter.run()
    elif operation == "migrate":
        call_command("migrate", verbosity=0)
    elif operation == "seed":
        adapter.seed([Group(*group) for group in json.load(sys.stdin)])
    elif operation == "add":
        entry = Group(*json.load(sys.stdin)).entry(0)
        adapter.add(entry)
        probe.record("saved", entry.name)
    elif hasattr(adapter, operation):
        getattr(adapter, operation)(json.load(sys.stdin))
    else:
        getattr(import_module("tests.benchmarks.loads"), operation)(json.load(sys.stdin))


if __name__ == "__main__":
    main(sys.argv[1])
