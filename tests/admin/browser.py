"""Chromium, as installed on this machine."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.postgres import program


@contextmanager
def chromium():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)
