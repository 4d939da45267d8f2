"""Django settings for the scheduler that BENCH_PEER names."""

import json
import os

from tests.benchmarks import adapters

_adapter = adapters.load(os.environ["BENCH_PEER"])
_database = json.loads(os.environ["BENCH_DATABASE"])

DATABASES = {"default": _database | {"CONN_MAX_AGE": getattr(_adapter, "CONN_MAX_AGE", 0)}}
SECRET_KEY = "benchmark"
TIME_ZONE = "UTC"
globals().update(_adapter.settings())
