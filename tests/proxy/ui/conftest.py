import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright


@pytest.fixture(scope="module")
def browser():
    if not os.environ.get("TEST_BROWSER"):
        pytest.skip("needs TEST_BROWSER=1, and chromium on PATH")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "Chromium is not installed"
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        yield browser


@pytest.fixture
def open_page(browser):
    """Fails the test on a script's error, an alert, a breach of the page's policy or a request to another host."""

    def open_page(**options):
        pages.append(page := browser.new_page(**{"locale": "en-GB"} | options))
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
        return page

    pages, faults = [], []
    yield open_page
    for page in pages:
        page.close()
    assert faults == []


@pytest.fixture
def page(open_page):
    return open_page()
