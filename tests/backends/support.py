"""For tests whose jobs only the node knows."""

from django.conf import settings

from django_periodic import clock
from django_periodic.core.policies import Policy
from django_periodic.engine.runs import new_run
from django_periodic.models import Run

AWKWARD = {"INSTALLED_APPS": [*settings.INSTALLED_APPS, "tests.backends.awkward"]}


def enqueue(job, *args, **policies):
    now, policy = clock.now(), Policy.from_json(policies)
    fields = {"job": job, "args": list(args), "kwargs": {}, "trigger": "call"}
    return Run.objects.submit(new_run(policy=policy, due_at=now, scheduled_for=now, **fields))
