import pytest

from django_periodic.models import Run
from tests.admin.pages import url
from tests.admin.test_browser import expect, visit

__all__ = ["expect", "visit"]
pytestmark = [pytest.mark.browser, pytest.mark.django_db(transaction=True)]


def test_an_outage_is_mended_from_the_overview_and_a_failure_from_the_calendar(
    mixed, node, visit, expect
):
    narrow = {"width": 375, "height": 700}
    page = visit(url("entry_overview"), java_script_enabled=False, viewport=narrow)
    expect(page.locator("#periodic-missed")).to_contain_text("2 missed")
    page.get_by_role("link", name="Backfill “e”").click()
    expect(page.get_by_label("From:")).to_have_value("2027-01-04 12:00")
    page.get_by_role("button", name="Backfill").click()
    expect(page.locator(".messagelist")).to_contain_text("Queued 2 runs.")
    assert page.locator(".periodic-cells").bounding_box()["width"] <= narrow["width"]

    page.get_by_role("link", name="2 waiting or running 1 failed").click()
    expect(page.get_by_role("checkbox", name="2 waiting or running")).to_be_disabled()
    expect(page.get_by_role("checkbox", name="2 succeeded")).not_to_be_checked()
    page.get_by_role("button", name="Backfill").click()
    expect(page.locator(".messagelist")).to_contain_text("Queued 1 run.")
    node.run_for(1)
    page.reload()
    expect(page.get_by_role("img", name="5 succeeded")).to_be_visible()
    page.get_by_role("link", name="Overview").click()
    expect(page.locator("#periodic-missed")).to_have_count(0)
    assert Run.objects.filter(trigger="backfill").count() == 3
