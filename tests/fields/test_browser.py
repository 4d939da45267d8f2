import pytest

from tests.admin.test_browser import expect, visit

__all__ = ["expect", "visit"]
pytestmark = [pytest.mark.browser, pytest.mark.urls("tests.fields.site")]


@pytest.mark.parametrize("has_script", [True, False])
def test_a_customer_builds_previews_and_saves_in_a_formset(visit, expect, has_script):
    page = visit(
        "/reports/", java_script_enabled=has_script, viewport={"width": 375, "height": 700}
    )
    stored, added = (page.locator(".periodic-schedule").nth(row) for row in (0, 1))
    expect(stored.get_by_role("checkbox", name="Friday")).to_be_checked()
    expect(added.get_by_role("checkbox", name="Friday")).to_be_hidden()
    added.get_by_label("Repeat").select_option("monthly")
    added.get_by_label("on the").select_option("last day")
    added.locator("[data-part=times]").fill("9:15am, 17:45")
    added.get_by_role("button", name="Preview").click()
    expect(added).to_contain_text("At 09:15 and 17:45 on the last day of the month")
    expect(added.locator("li")).to_have_count(5)
    expect(page.locator(".errorlist")).to_have_count(0 if has_script else 1)
    assert added.bounding_box()["width"] <= 375
    stored.get_by_role("checkbox", name="Friday").uncheck()
    stored.get_by_role("checkbox", name="Friday").check()
    page.press("#id_form-0-schedule", "Enter")
    expect(page.locator("body")).to_have_text(
        "Saved: 30 7 * * mon-fri | every month on the last day at 9:15am, 17:45"
    )
