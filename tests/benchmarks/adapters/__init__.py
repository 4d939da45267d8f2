"""One module for each scheduler, found by name.

The functions run in child processes, and import the scheduler only when called:

- `settings()`: extra Django settings.
- `seed(groups)`: store `Group`s in bulk, in the state that entries have after a normal run.
- `add(entry)`: store one entry that is due at once, the way an application would.
- `run()`: run the scheduler, calling `probe.dispatched(name)` for each dispatch.
- Optional: `SUPPORTED` or `UNSUPPORTED` (scenario names), `CONN_MAX_AGE`, `USES_REDIS`,
  `STORES_IN_DATABASE`, `lead_time(groups)`, and `RUN_TABLE` if it records its runs as
  django_periodic does.

An adapter may instead define `delegate()`, which returns the folder of another copy of this
project and the name of an adapter there. Its child processes then run wholly from that copy.
"""

import importlib
import pkgutil

OURS = ("periodic", "periodic_celery", "released")


def names():
    return [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"]


def load(name):
    return importlib.import_module(f"{__name__}.{name}")
