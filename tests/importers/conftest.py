import io
import json

import pytest
from celery import Celery
from django.core.management import CommandError, call_command

from django_periodic.core.discovery import forget_jobs

#: Set by the `celery` fixture, for PERIODIC["CELERY_APP"] to point at.
app = None


def periodic(*arguments, stdin=b""):
    output = io.StringIO()
    call_command("periodic", *arguments, stdout=output, stderr=output, stdin=io.BytesIO(stdin))
    return output.getvalue()


def imported(*arguments, stdin=b""):
    """The report of an import, whether or not it was refused."""
    output, refused = io.StringIO(), False
    try:
        call_command(
            "periodic", "import", *arguments, "--json", stdout=output, stdin=io.BytesIO(stdin)
        )
    except CommandError:
        refused = True
        if not output.getvalue():
            raise
    report = json.loads(output.getvalue())
    assert refused == (bool(report["problems"]) and "--skip-invalid" not in arguments)
    return report


def causes(report):
    return "\n".join(f"{each['source']}: {each['cause']}" for each in report["problems"])


@pytest.fixture
def celery(settings):
    """A Celery app in Tokyo with the task `shop.report`, as the project's app."""
    global app
    app = Celery("shop", set_as_current=False, fixups=[], broker="memory://")
    app.conf.timezone = "Asia/Tokyo"

    @app.task(name="shop.report", shared=False)
    def report(*args, **kwargs):
        pass

    settings.PERIODIC = {"CELERY_APP": f"{__name__}.app"}
    yield app
    app.close()
    forget_jobs()
