"""Steps that the tests of local and remote backends share."""

from decimal import Decimal
from uuid import UUID

from django_periodic.models import Entry, Run
from tests.project import jobs


def follow_pages(processes, run, gate):
    """See both pages of the `pages` job arrive while it runs."""
    stored = Run.objects.filter(pk=run.pk, status="running").values_list
    for page, output in ((1, "page 1\n"), (2, "page 1\npage 2\n")):
        progress, cursor = (
            {"done": page, "total": 4, "note": "pages"},
            {"price": page * Decimal("1.10")},
        )
        expected = [(output, progress, cursor)]
        processes.wait_for(lambda e=expected: list(stored("output", "progress", "cursor")) == e)
        gate.touch()


def use_each_feature(processes, folder, backend):
    """Try what a job may ask of its run, on a remote backend whose worker is up."""
    run = jobs.pages.using(backend=backend).enqueue(str(folder / "gate"))
    follow_pages(processes, run, folder / "gate")
    assert run.revoke(terminate=True)
    assert processes.wait_for_status(run, "revoked").progress["done"] == 2

    typed = jobs.describe_arguments.using(backend=backend).enqueue(UUID(int=7), Decimal("1.10"))
    arrived = repr(((UUID(int=7), Decimal("1.10")), {}))
    assert processes.wait_for_status(typed, "succeeded").result == arrived
    skipped = processes.wait_for_status(jobs.skip.using(backend=backend).enqueue(), "skipped")
    assert skipped.reason == "no new files"

    entry = Entry.objects.create(name="e", job="describe_run", schedule="@yearly", backend=backend)
    first = processes.wait_for_status(entry.run_now(), "succeeded").scheduled_for
    second = processes.wait_for_status(entry.run_now(), "succeeded")
    assert second.result == [f"{first.year}-01-01T00:00:00+00:00", first.isoformat()]
