import math
from datetime import UTC, datetime
from unittest.mock import patch

import pytest
from hypothesis import settings

from django_periodic import clock as clocks
from django_periodic.core import tuning
from tests.support.processes import Processes
from tests.support.stepping import UNHURRIED, SteppedNode

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def clock():
    """A manual clock at Monday 2027-01-04 00:00 UTC, in place of the process's own."""
    manual = clocks.ManualClock(datetime(2027, 1, 4, tzinfo=UTC))
    # A batch's limit is in real time, so the machine's load would decide what one tick claims.
    with clocks.use(manual), patch.object(tuning, "BATCH_SECONDS", math.inf):
        yield manual


@pytest.fixture
def processes(transactional_db, tmp_path):
    started = Processes(tmp_path)
    yield started
    started.close()


@pytest.fixture
def start_node(db, clock):
    """Starts a database scheduler on the manual clock; keywords change its settings."""
    return lambda **changes: SteppedNode(clock, **UNHURRIED | changes)


@pytest.fixture
def node(start_node):
    return start_node()
