import re
import shutil
from datetime import timedelta

import pytest
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.core.handlers.wsgi import WSGIHandler
from django.db import connections

from django_periodic.explaining import explain
from django_periodic.models import Calendar, Entry, Run
from tests.admin.pages import make_declared, make_entry, make_run, update, url

pytestmark = pytest.mark.browser


def strict_policy(get_response):
    def middleware(request):
        response = get_response(request)
        response["Content-Security-Policy"] = "default-src 'self'"
        return response

    return middleware


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect


@pytest.fixture
def visit(live_server, admin_client, monkeypatch, settings):
    """Opens a page in Chromium, signed in and under a strict policy that it must not violate."""
    from playwright.sync_api import sync_playwright

    # Playwright keeps an event loop in this thread, which Django takes for async code.
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    complaints = []
    # A handler reads MIDDLEWARE once, and the server's outlives a test.
    settings.MIDDLEWARE = [f"{__name__}.strict_policy", *settings.MIDDLEWARE]
    monkeypatch.setattr(live_server.thread.httpd, "application", StaticFilesHandler(WSGIHandler()))

    def visit(address, **options):
        context = browser.new_context(base_url=live_server.url, **options)
        session = admin_client.cookies["sessionid"].value
        context.add_cookies([{"name": "sessionid", "value": session, "url": live_server.url}])
        page = context.new_page()
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("console", lambda line: "Policy" in line.text and complaints.append(line.text))
        assert "content-security-policy" in page.goto(address).headers
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield visit
        browser.close()
        connections.close_all()  # the event loop has given this thread a second connection
    assert complaints == []


def test_an_entry_is_made_run_and_followed_to_its_traceback(processes, visit, expect):
    page = visit(url("entry_add"))
    expect(page.locator("#periodic-banner")).to_be_visible()
    page.fill("#id_name", "Doomed")
    page.locator("#id_job").press_sequentially("raise an")
    page.get_by_role("option", name="Raise an error.").click()
    expect(page.locator("#periodic-job-preview")).to_contain_text("fail(message='boom')")
    page.get_by_label("Message:").fill("<b>out of stock</b>")

    preview = page.locator("#periodic-schedule-preview")
    page.get_by_label("Repeat").select_option(label="Every week")
    page.fill("[name=schedule__times]", "07:30")
    expect(page.locator("#id_schedule")).to_have_value("every weekday at 07:30")
    expect(preview).to_contain_text("At 07:30 on Monday to Friday")
    expect(preview.locator("li")).to_have_count(5)
    page.fill("#id_schedule", "* 2 * * *")
    expect(preview).to_contain_text("runs 60 times")
    page.fill("#id_schedule", "every 1s")
    page.press("#id_schedule", "Enter")
    expect(page.locator(".field-timing")).to_contain_text("Every second")

    processes.runbeat()
    processes.wait_for(Entry.objects.get().runs.filter(status="failed").exists)
    page.reload()
    expect(page.locator("#periodic-banner")).to_have_count(0)
    page.get_by_role("link", name=re.compile("^failed")).first.click()
    expect(page.locator("#periodic-traceback")).to_contain_text("RuntimeError: <b>out of stock</b>")


def test_a_queued_runs_page_follows_it_to_its_end(processes, visit, expect):
    page = visit(url("entry_change", make_declared(job="add", args=[2, 3], enabled=False)))
    page.get_by_role("button", name="Run now").click()
    page.get_by_role("link", name="Follow the run").click()
    expect(page.locator(".periodic-verdict")).to_contain_text("pending")
    processes.runbeat()
    expect(page.locator("#periodic-result")).to_have_text("5")


def test_the_form_previews_and_saves_without_javascript(visit, expect):
    page = visit(url("entry_add"), java_script_enabled=False)
    page.fill("#id_job", "add")
    page.get_by_role("button", name="Show its arguments").click()
    page.get_by_label("A:", exact=True).fill("2")
    page.get_by_label("Repeat").select_option(label="Every week")
    for day in ("Monday", "Tuesday", "Wednesday", "Thursday"):
        page.get_by_role("checkbox", name=day).uncheck()
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("#periodic-schedule-preview")).to_contain_text("At 09:00 on Friday")
    page.fill("#id_name", "Weekly")
    page.press("#id_name", "Enter")
    expect(page.locator(".messagelist")).to_contain_text("was added")
    assert Entry.objects.get(enabled=True, kwargs={"a": 2}).schedule == "every friday at 09:00"


def test_a_copy_gets_other_arguments_and_a_double_click_runs_it_once(visit, expect):
    page = visit(url("entry_change", make_entry(job="add", args=[1])))
    page.get_by_role("link", name="Copy").click()
    first, second = (page.get_by_label(f"{name}:", exact=True) for name in "AB")
    first.fill("3")  # the JSON is edited later, so that counts
    second.fill("two")
    page.get_by_text("Arguments as JSON").click()
    page.fill("#id_args", "[5]")
    expect(first).to_have_value("5")
    page.click("[name=_continue]")
    expect(page.locator(".field-b")).to_contain_text('"two" is not a whole number.')
    second.fill("2")
    page.dblclick("[name=_continue]")
    expect(page.locator(".messagelist li")).to_have_text([re.compile("was added")])
    page.get_by_role("link", name="Run with other arguments").click()
    first.fill("7")
    page.get_by_role("button", name="Run once").dblclick()
    expect(page.locator(".messagelist li")).to_have_text([re.compile("is queued")])
    assert Run.objects.values_list("args", "kwargs").get() == ([7], {"b": 2})
    assert Entry.objects.get(name="Copy of nightly").args == [5]


def test_a_zone_is_found_by_its_city_and_back_keeps_the_edits(visit, expect):
    page = visit(url("entry_change", entry := make_entry()))
    for typed, zone in (
        ("EST", "America/New_York"),
        ("japan", "Asia/Tokyo"),
        ("Osaka", "Asia/Tokyo"),
    ):
        page.fill("#id_timezone", typed)
        page.press("#id_timezone", "ArrowDown")
        page.press("#id_timezone", "Enter")
        expect(page.locator("#id_timezone")).to_have_value(zone)
    page.fill("[name=schedule__times]", "6pm")
    page.goto(url("entry_changelist"))
    page.go_back()
    expect(page.locator("#periodic-schedule-preview")).to_contain_text("18:00 JST")
    page.click("[name=_save]")
    expect(page.locator(".messagelist")).to_contain_text("was changed")
    entry.refresh_from_db()
    assert (entry.schedule, entry.timezone) == ("every day at 6pm", "Asia/Tokyo")


def test_pages_fit_a_phone_and_an_untouched_form_changes_nothing(visit, expect):
    entry = make_declared(description="\nTwo\nlines ", starts_at="2030-01-01 00:00:00.5")
    run = make_run(update(entry, name="long_" * 30), "failed", error="x" * 300)
    page = visit(url("entry_overview"), viewport={"width": 375, "height": 700})
    lists = map(url, ("entry_overview", "entry_changelist", "run_changelist"))
    for address in (*lists, url("run_change", run), url("entry_change", entry)):
        page.goto(address)
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 375, address
    page.click("[name=_save]")
    expect(page.locator(".messagelist")).to_contain_text("was changed")
    assert Entry.objects.get().overrides.keys() == {"name"}


def test_the_backend_follows_the_chosen_job_until_somebody_chooses_one(visit, expect):
    page = visit(url("entry_add"))
    job, backend = page.locator("#id_job"), page.locator("#id_backend")
    job.fill("command:check")
    expect(backend).to_have_value("isolated")
    job.fill("note")
    expect(backend).to_have_value("")
    backend.select_option("process", force=True)
    job.fill("command:check")
    expect(page.locator("#periodic-job-preview")).to_contain_text("a process of their own")
    expect(backend).to_have_value("process")


def test_an_operator_halts_asks_why_nothing_ran_and_goes_on(processes, visit, expect):
    entry = make_entry(schedule="every 1s")
    page = visit(url("entry_overview"), viewport={"width": 375, "height": 700})
    page.get_by_role("link", name="Halt everything").click()
    page.get_by_label("Reason").fill("Payments are down")
    page.get_by_role("button", name="Halt everything").click()
    expect(page.locator("#periodic-halted")).to_contain_text(re.compile("by admin .*: Payments"))
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 375
    processes.runbeat()
    processes.wait_for(lambda: explain(Entry.objects.get()).verdict == "halted")

    page.goto(url("entry_change", entry))
    expect(page.locator("#periodic-explain")).to_contain_text("Nothing could start then")
    page.get_by_label("Another time").fill("2020-01-01 09:00")
    page.get_by_role("button", name="Explain").click()
    expect(page.locator("#periodic-explain")).to_contain_text("did not exist yet")
    page.get_by_role("button", name="End the halt").click()
    expect(page.locator("#periodic-halted")).to_have_count(0)
    processes.wait_for(processes.starts)


def test_a_runs_page_follows_its_progress_and_output(visit, expect):
    run = make_entry("export").run_now()
    stored = Run.objects.filter(pk=run.pk)
    stored.update(status="running", started_at=run.due_at)
    page = visit(url("run_change", run))
    output, bar = page.locator("#periodic-output"), page.get_by_role("progressbar")
    expect(output).to_be_hidden()
    for done in (100, 200):
        text = "".join(f"<b>row {number}\n" for number in range(done))
        progress = {"done": done, "total": 400, "note": "rows"}
        stored.update(output=text, progress=progress, expected_end=run.due_at + timedelta(hours=2))
        expect(bar).to_have_js_property("value", done / 400)
        expect(output).to_have_js_property("textContent", text)
    expect(page.locator("#periodic-progress")).to_contain_text("200 of 400 rows (50%) · about 2h")
    assert output.evaluate(
        "log => log.scrollTop > 0 && log.scrollHeight - log.scrollTop - log.clientHeight < 5"
    )
    stored.update(status="succeeded")
    expect(page.locator("#periodic-progress")).not_to_contain_text("left")


def test_the_tools_and_an_entrys_summary_are_in_their_places(visit, expect):
    run = make_run(entry := make_entry("e"), "succeeded")
    for address in (url("run_change", run), url("entry_change", entry)):
        page = visit(address)
        expect(history := page.locator(".historylink:visible")).to_have_count(1)
        tabs, card = (
            page.locator(f".periodic-{name}").first.bounding_box() for name in ("tabs", "card")
        )
        assert (card["x"], card["width"]) == (tabs["x"], tabs["width"])
        assert tabs["y"] + tabs["height"] < history.bounding_box()["y"] < card["y"]


def test_a_calendars_year_fits_a_phone_and_turns_without_javascript(visit, expect):
    calendar = Calendar.objects.create(name="hq", country="DE", days_off=f"2028-12-22 {'x' * 150}")
    address = f"{url('calendar_change', calendar)}?year=2027"
    page = visit(address, viewport={"width": 360, "height": 700}, java_script_enabled=False)
    page.locator("a[rel=next]").click()
    expect(page.locator("#year h2")).to_have_text("2028")
    box = page.get_by_text("x" * 150, exact=True).bounding_box()
    assert box["x"] + box["width"] <= 360
    halt = page.get_by_role("link", name="Halt everything").bounding_box()
    assert halt["x"] + halt["width"] <= 360


def test_the_preview_follows_the_calendar_as_it_is_typed(visit, expect):
    page = visit(url("entry_change", make_entry(schedule="0 9 25 12 *")))
    page.get_by_text("Working days", exact=True).click()
    page.fill("#id_calendar", "DE")
    preview = page.locator("#periodic-schedule-preview")
    expect(preview).to_contain_text('never fires on a working day of "DE"')
    page.select_option("#id_on_day_off", "next")
    expect(preview).to_contain_text("-12-25 (Christmas Day)")


def test_a_family_is_run_again_and_its_chain_fits_a_phone_without_javascript(
    transactional_db, start_node, settings, visit, expect
):
    settings.PERIODIC = {
        "SCHEDULE": {
            "extract": {"job": "note", "schedule": "every 10m"},
            "load": {"job": "fail", "schedule": "after extract", "for_each": lambda: ["a", "b"]},
        }
    }
    start_node().run_for(600)
    phone = {"viewport": {"width": 360, "height": 700}, "java_script_enabled": False}
    page = visit(url("entry_changelist"), **phone)
    page.get_by_role("link", name="2 failing").click()
    page.get_by_role("button", name="Run the failed again").click()
    expect(page.locator(".messagelist")).to_contain_text("Queued 2 runs again.")
    page.get_by_role("link", name="load:a").click()
    expect(page.locator(".periodic-step")).to_have_text(
        [re.compile("succeeded"), re.compile("pending")]
    )
    for step in page.locator(".periodic-step").all():
        box = step.bounding_box()
        assert box["x"] + box["width"] <= 360
