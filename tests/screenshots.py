"""Takes the pictures of the admin for the docs, from the demo on a throw-away database."""

import argparse
import os
import re
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.packaging.test_example import Shop
from tests.support.processes import ROOT, Processes

WINDOW = {"width": 1360, "height": 900}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "docs" / "images")
    folder = parser.parse_args().folder
    if not (chromium := shutil.which("chromium")):
        sys.exit("chromium is not on PATH. Install it, as with: apt-get install chromium")
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.project.settings"  # `Processes` reads them
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Processes(Path(scratch))) as processes,
        sync_playwright() as playwright,
    ):
        shop = Shop(processes)
        demo = shop.start_demo()
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(base_url=f"http://127.0.0.1:{shop.port}", viewport=WINDOW)
        shop.wait_until_serving()
        sign_in(page, re.search(r"Password +(\S+)", demo.output)[1])
        export = shop.wait_for_export(orders=10)
        for name in open_each_page(page, shop, export):
            page.screenshot(path=(path := folder / f"admin-{name}.png"), full_page=True)
            print(path)
        browser.close()
        demo.stop()


def sign_in(page, password):
    page.goto("/")
    # The sidebar repeats the tabs, and would take a fifth of each picture.
    page.evaluate("localStorage.setItem('django.admin.navSidebarIsOpen', 'false')")
    page.fill("#id_username", "demo")
    page.fill("#id_password", password)
    page.get_by_role("button", name="Log in").click()
    page.get_by_role("button", name="Log out").wait_for()


def open_each_page(page, shop, export):
    """Open the pages in turn, and yield the name of each one's picture."""

    def visit(path):
        response = page.goto(f"/admin/django_periodic/{path}")
        assert response.ok, f"{response.url} answered {response.status}"

    [(entry,)] = shop.query("SELECT id FROM django_periodic_entry WHERE name = 'hourly sales'")
    pages = {
        "overview": "entry/overview/",
        "list": "entry/",
        "entry": f"entry/{entry}/change/",
        "run": f"run/{export}/change/",
    }
    for name, path in pages.items():
        visit(path)
        yield name

    visit(
        "entry/add/?name=weekly+export&job=shop.jobs.export_orders&schedule=every+monday+at+07:30"
    )
    page.get_by_text("At 07:30 on Monday").wait_for()
    yield "form"


if __name__ == "__main__":
    main()
