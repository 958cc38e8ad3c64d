"""Chromium, as installed on this machine, and what a person does in it."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support import ADMIN_TOKEN
from tests.support.postgres import program


@contextmanager
def chromium():
    # The headless shell opens a page for a third of the CPU.
    path = shutil.which("chromium-headless-shell") or program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def visit(page, proxy, view=""):
    page.goto(f"{proxy.admin_url}/#token={ADMIN_TOKEN}")
    expect(page.get_by_role("link", name="Overview")).to_be_visible()
    page.goto(f"{proxy.admin_url}/#/{view}")


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()
