"""Headless Chromium: the program that CHROMIUM names, or else the one on PATH."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_PATIENCE_MS = 90_000


@pytest.fixture(scope="session")
def browser():
    names = [os.environ["CHROMIUM"]] if os.environ.get("CHROMIUM") else _NAMES
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        pytest.fail(f"found no {' or '.join(names)}: install Chromium, or set CHROMIUM to its path")
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture
def device():
    """The options of the browser's context."""
    return {}


@pytest.fixture
def page(browser, device):
    """A test fails if its page throws, opens a dialog, or tries what its policy forbids."""
    faults = []
    with browser.new_context(**device) as context:
        context.set_default_timeout(_PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        yield page
    assert faults == []


@pytest.fixture
def tooltip(page):
    """Point at the first acceptance in the chart of wealth, and give the tooltip."""

    def point():
        chart = page.locator("#wealth-chart")
        chart.locator(".trace").last.locator(".point").first.hover(force=True)
        return chart.locator(".tooltip:visible")

    return point
