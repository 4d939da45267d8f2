from contextlib import ExitStack, closing

import pytest

from tests.support.processes import ROOT, Processes
from tests.support.released import released_folder_or_skip
from tests.upgrade.databases import Database
from tests.upgrade.releases import Release

pytest.register_assert_rewrite("tests.upgrade.rolling")


@pytest.fixture
def processes(tmp_path):
    """Unlike the suite's fixture of this name, it needs no test database."""
    with closing(Processes(tmp_path)) as started:
        yield started


@pytest.fixture
def new_database(processes, django_db_blocker):
    """Makes empty databases, and removes them after the test."""
    with django_db_blocker.unblock(), ExitStack() as stack:
        yield lambda: stack.enter_context(closing(Database(processes.folder)))
        processes.close()  # first, so that no node holds a lock on them


@pytest.fixture
def released(processes):
    return Release("released", released_folder_or_skip(), processes)


@pytest.fixture
def current(processes):
    return Release("current", ROOT, processes)
