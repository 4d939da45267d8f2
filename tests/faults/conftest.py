from datetime import timedelta

import pytest
from django.apps import apps
from django.core.management import call_command

from tests.support.interleaving import HaltingNode
from tests.support.servers import PrivatePostgreSQL, as_default, new_connection


@pytest.fixture
def halting(transactional_db, clock, settings):
    """Starts a stepped node that has a connection of its own; keywords change its settings."""
    # The server's limit on an idle transaction comes from these, and is in real time.
    settings.PERIODIC = {"HEARTBEAT": "1h", "DEAD_AFTER": "2h"}
    usual = {"heartbeat": timedelta(seconds=5), "dead_after": timedelta(seconds=30)}
    started = []

    def start(**changes):
        started.append(HaltingNode(clock, **usual | changes))
        started[-1].tick()
        return started[-1]

    yield start
    for node in started:
        node.kill()


@pytest.fixture(scope="package")
def _private_server():
    server = PrivatePostgreSQL()
    yield server
    server.close()


@pytest.fixture
def postgres(_private_server, processes):
    """A PostgreSQL of the test's own, which the models and started processes then use."""
    _private_server.start()
    with as_default(new_connection(**_private_server.settings)) as connection:
        call_command("migrate", "django_periodic", verbosity=0)
        for model in apps.get_app_config("django_periodic").get_models():
            connection.cursor().execute(f"DELETE FROM {model._meta.db_table}")
        yield _private_server
        processes.close()
        connection.close()
