"""A run's page in a browser, while things happen to the run."""

import pytest
from django.contrib.sessions.models import Session

from django_periodic.models import Node, Run
from tests.admin.pages import make_entry, make_node, make_run, url
from tests.admin.test_browser import expect, visit
from tests.remote.test_celery_endings import ending, send, start_site, wait_until_started

__all__ = ["expect", "start_site", "visit"]
pytestmark = pytest.mark.browser


def test_a_runs_page_stays_true_or_says_that_it_has_stopped_following(visit, expect):
    run = make_run(make_entry(), "running", owner=make_node().pk, backend="process")
    Node.objects.update(alive_until="2999-01-01T00:00Z")
    page = visit(url("run_change", run))
    card, age = page.locator("#periodic-run"), page.locator("time + .periodic-aside").first

    Run.objects.revoke(terminate=True)
    expect(card).to_contain_text("Its process will be killed")
    expect(page.get_by_role("button", name="Revoke and stop")).to_have_count(0)

    Node.objects.update(alive_until=run.due_at)
    expect(page.locator(".periodic-verdict")).to_contain_text("cut off")
    expect(page.locator("#periodic-banner")).to_be_visible()

    page.context.set_offline(True)
    expect(notice := page.get_by_text("The server does not answer")).to_be_visible()
    page.context.set_offline(False)
    expect(notice).to_be_hidden()
    expect(age).to_be_visible()

    Session.objects.all().delete()
    expect(page.get_by_text("has stopped following")).to_be_visible()
    expect(age).to_be_hidden()


@pytest.mark.services
def test_an_operator_revokes_and_stops_runs_on_a_celery_worker(
    start_site, processes, visit, expect
):
    start_site().worker("-c1")
    wait_until_started(processes, started := send("sleep", 600))
    waiting = processes.wait_for_status(send("note"), "queued")

    page = visit(url("run_change", waiting))
    page.get_by_role("button", name="Revoke", exact=True).click()
    expect(page.locator(".periodic-verdict")).to_contain_text("revoked")

    page.goto(url("run_change", started))
    page.get_by_role("button", name="Revoke and stop").click()
    expect(page.locator(".periodic-verdict")).to_contain_text("Revoked while it ran.")

    assert ending(processes, last := send("note"))[0] == "succeeded"
    assert [start["run"] for start in processes.starts()] == [started.pk, last.pk]
