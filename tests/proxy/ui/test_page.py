"""The page, in a real Chromium."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

ADMIN = "an-admin-key-of-some-length"
MARKUP = "I love <img src=x onerror=alert(1)><script>alert(2)</script>"


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("TEST_BROWSER") else pytest.skip)("needs chromium on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page, faults = browser.new_page(), []
        expect.set_options(timeout=20_000)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        yield page
    assert faults == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def test_a_user_follows_a_link_and_looks_after_their_memory(start, page):
    proxy, admin = start(bootstrap_key=ADMIN), {"key": ADMIN}
    proxy.tell("I live in Leeds", "I moved to Graz", MARKUP, **admin)
    proxy.tell("I live in Oslo", user="bob", **admin)
    proxy.flush(**admin)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(proxy.api("POST", "/links", **admin)["url"])

    expect(page.get_by_text(MARKUP)).to_be_visible()
    assert "link" not in page.url and page.locator("main img, main script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.get_by_role("link", name=re.compile("Users|Playground"))).to_have_count(0)

    press(page, "Edit")
    page.get_by_label("Text").fill("I love figs")
    press(page, "Save")
    expect(page.locator("main")).to_contain_text("I love figs")
    press(page, "Pin")
    expect(page.get_by_text("pinned", exact=True)).to_be_visible()
    press(page, "Source")
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    page.keyboard.press("Escape")

    page.get_by_role("link", name="Timeline").press("Enter")
    expect(page.locator(".past", has_text="Leeds")).to_contain_text("superseded")
    press(page.locator("li", has_text="Graz"), "Forget")
    press(page.get_by_role("dialog"), "Forget")
    expect(page.get_by_role("status")).to_have_text("Forgotten.")
    assert b"Graz" not in proxy.stored_bytes()

    page.get_by_role("link", name="Settings").click()
    press(page, "Pause")
    expect(page.get_by_text("Memory is paused")).to_be_visible()
    with page.expect_download() as download:
        press(page, "Export")
    assert "I love figs" in download.value.path().read_text()
    press(page, "Erase")
    press(page.get_by_role("dialog"), "Erase")
    expect(page.get_by_role("status")).to_have_text("Erased.")
    assert (proxy.messages(**admin), len(proxy.messages(user="bob", **admin))) == ([], 2)


def test_an_operator_signs_in_chats_and_sees_the_receipt(start, page):
    proxy = start(bootstrap_key=ADMIN)
    proxy.tell("My dog is called Miso.", key=ADMIN)
    page.goto(f"{proxy.url}/ui")
    page.get_by_label("Key").fill(ADMIN)
    page.keyboard.press("Enter")
    expect(page.get_by_role("img", name=re.compile("Hit rate"))).to_be_visible()

    for section, text in [("Keys", "admin"), ("Queue", "None has failed"), ("Audit", "create key_"), ("Users", "ann")]:
        page.get_by_role("link", name=section).click()
        expect(page.get_by_role("heading", name=section).first).to_be_visible()
        expect(page.locator("main")).to_contain_text(text)
    press(page, "Open")
    expect(page.get_by_role("heading", name="Profile")).to_be_visible()
    page.get_by_role("link", name="Playground").click()
    page.get_by_label("Message").fill("What is my dog called?")
    page.keyboard.press("Enter")
    expect(page.locator("li", has_text="My dog is called Miso.")).to_contain_text("episodic")
