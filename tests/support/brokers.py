"""Brokers and Celery workers for tests."""

import os
import uuid

import kombu
import redis

from tests.support.processes import free_port, wait_for

SHARED_BROKERS = {
    "redis": os.environ.get("TEST_REDIS_URL", "redis://127.0.0.1:6379/9"),
    "rabbitmq": os.environ.get("TEST_AMQP_URL", "amqp://guest:guest@127.0.0.1:5672//"),
}


class CelerySite:
    """Nodes and Celery workers on one broker, with queues of their own."""

    def __init__(self, processes, url, **env):
        self.processes, self.url = processes, url
        self.queue = f"periodic-test-{uuid.uuid4().hex[:8]}"
        self.other_queue = f"{self.queue}-other"
        self.env = {"TEST_BROKER_URL": url, "TEST_QUEUE": self.queue, **env}

    def runbeat(self, *flags, env=None, **periodic):
        periodic = {"CELERY_APP": "tests.project.celery.app", **periodic}
        return self.processes.runbeat(*flags, env=self.env | (env or {}), periodic=periodic)

    def worker(self, *flags, settings=None):
        return self.processes.python(
            *("-m", "celery", "-A", "tests.project.celery", "worker", "-c2", "-lINFO"),
            *("--without-gossip", "--without-mingle", "--without-heartbeat"),
            *("-Q", f"{self.queue},{self.other_queue}", *flags),
            env=self.env | {"C_FORCE_ROOT": "1"},
            settings=settings,
        )

    def take_message(self):
        """Remove the next message from the default queue, and return it."""
        with kombu.Connection(self.url) as connection:
            queue = kombu.Queue(self.queue, kombu.Exchange(self.queue), self.queue).bind(connection)
            queue.declare()
            return wait_for(lambda: queue.get(no_ack=True))

    def publish(self, message):
        with kombu.Connection(self.url) as connection:
            connection.Producer().publish(
                message.decode(), routing_key=self.queue, headers=message.headers
            )

    def remove_queues(self):
        with kombu.Connection(self.url) as connection:
            for name in (self.queue, self.other_queue):
                queue = kombu.Queue(name, kombu.Exchange(name), name).bind(connection)
                queue.declare()
                queue.delete()
                queue.exchange.delete()


class PrivateRedis:
    """A Redis that a test may stop and freeze."""

    def __init__(self, processes):
        self.processes, self.port = processes, free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.start()

    def start(self):
        self.process = self.processes.spawn(
            "redis-server",
            "--bind",
            "127.0.0.1",
            "--port",
            self.port,
            "--save",
            "",
            "--appendonly",
            "yes",
        )
        self.process.wait_for_output("Ready to accept")

    def length(self, queue):
        with redis.Redis.from_url(self.url) as client:
            return client.llen(queue)
