"""A message of one of our jobs comes again, while its run counts as running."""

import os
import socket
from datetime import timedelta

import pytest
from django.utils import timezone

from django_periodic.models import Run
from django_periodic.remote.reporting import note_redelivery
from tests.backends.support import enqueue

HERE = f"{socket.gethostname()}:{os.getpid()}"


@pytest.mark.parametrize(
    ("worker", "days_ago", "status"),
    [(HERE, 0, "running"), (HERE, 1, "lost"), ("elsewhere:1", 0, "lost")],
    ids=["this worker", "a worker that had this one's name and process id", "another host"],
)
def test_it_is_lost_unless_its_worker_is_known_to_be_alive(db, worker, days_ago, status):
    run = enqueue("note", backend="celery")
    started_at = timezone.now() - timedelta(days=days_ago)
    Run.objects.update(status="running", node=worker, started_at=started_at)
    note_redelivery(run.pk)
    assert Run.objects.get().status == status
