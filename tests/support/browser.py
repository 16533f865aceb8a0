"""Real Chromium, for tests of pages. A package's conftest.py imports the fixtures `browser` and `page`."""

import shutil

import pytest

from tests.support.tools import require

# Without these, Chromium calls home as it starts.
FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)
PATIENCE_MS = 60_000


def chromium():
    """The path of the browser."""
    return require(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")


def light_chromium():
    """The headless shell, which starts at a fraction of the cost; or else the whole browser."""
    return shutil.which("chromium-headless-shell") or chromium()


@pytest.fixture(scope="module")
def browser():
    """One for each module: while Playwright runs, its event loop bars `asyncio.run` in this thread."""
    path = light_chromium()
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=path, args=FLAGS)
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    """A tab with storage of its own. An uncaught error in its scripts fails the test."""
    errors = []
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        tab = context.new_page()
        tab.on("pageerror", lambda error: errors.append(error))
        yield tab
    assert not errors
