"""An operator runs the service, in a real Chromium."""

import json
import re
import time

import pytest
from playwright.sync_api import expect

from tests.support.browser import ADMIN, MARKUP, confirm, press, row, show_user, sign_in, visit
from tests.support.long_chats import ASKED, BOAT, long_chat
from tests.support.proxy import user
from tests.support.upstream import answering, finding, understanding


def test_keys_are_made_pasted_and_revoked_with_no_dead_end(start, page):
    def create(**fields):
        for label, value in fields.items():
            page.get_by_label(label, exact=True).fill(value)
        press(page, "Create")

    proxy = start(None)
    page.goto(f"{proxy.url}/ui#keys")
    create(Name="Mine")
    press(page.get_by_role("dialog"), "Create")
    key = page.get_by_label("It is shown only this once").input_value()
    confirm(page, "Close")
    expect(row(page, "Mine")).to_be_visible()
    create(Name="Shop", Tenant="acme ")
    confirm(page, "Close")
    assert [each["tenant"] for each in proxy.api("GET", "/keys", key=key)["data"]] == ["default", "acme"]

    press(page, "Sign out")
    for pasted, reason in ((f"{key}é", "character that no key has"), ("mlk_wrong", "not a Memlane key")):
        page.get_by_label("Key", exact=True).fill(pasted)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(reason)
    sign_in(page, proxy, f"\ufeff{key[:9]}\u200b{key[9:]}\u00a0")
    visit(page, "Keys")
    expect(row(page, "Mine").get_by_role("cell").nth(5)).to_contain_text(re.compile(r"\d"))
    press(row(page, "Mine"), "Revoke")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("signed in with this key.*last admin key"))
    press(page.get_by_role("dialog"), "Revoke")
    assert not proxy.api("GET", "/keys", key=key)["data"][0]["revoked_at"]
    page.get_by_label("Revoke it all the same").check()
    confirm(page, "Revoke")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_past_requests_costs_users_and_the_audit_log_are_looked_up(start, page):
    proxy = start(None, bootstrap_key=ADMIN["key"])
    proxy.api("POST", "/items", {"text": "Keeps bees."}, **ADMIN)
    proxy.tell("Hello.", **ADMIN)
    reply = proxy.chat([*long_chat(), user(ASKED)], window=1200, user="bob", **ADMIN)
    sign_in(page, proxy)
    expect(page.get_by_role("img", name=re.compile("Hit rate"))).to_be_visible()

    visit(page, "Receipts")
    page.get_by_label("User", exact=True).fill("bob")
    press(page, "Filter")
    expect(page.locator("tbody tr")).to_have_text([re.compile("bobrecalled.*tokens received")])
    page.get_by_label("Until").fill("2020-01-01T00:00")
    press(page, "Filter")
    expect(page.get_by_text("No request matches")).to_be_visible()
    page.get_by_label("A receipt's id").fill(f" {reply.headers['x-memory-receipt']} ")
    page.keyboard.press("Enter")
    expect(row(page, BOAT)).to_contain_text("the window has cut")
    expect(page.get_by_role("heading", name="Just missed")).to_be_visible()

    visit(page, "Cost")
    expect(page.get_by_role("img", name=re.compile("Tokens saved by windows: [1-9]"))).to_be_visible()
    expect(page.locator(".ranking").last).to_contain_text("bob")
    visit(page, "Audit log")
    page.get_by_label("User", exact=True).fill("ann")
    page.get_by_label("What").select_option("Create")
    press(page, "Filter")
    expect(page.locator("tbody tr")).to_have_text([re.compile("Create · item")])
    visit(page, "Users")
    page.get_by_label("Part of a user's id").fill("AN")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    press(page, "Open")
    expect(row(page, "Keeps bees.")).to_be_visible()


def test_retried_jobs_say_that_they_wait_for_a_key_after_a_restart(start, upstream, page):
    proxy = start(None, extraction="on")
    upstream.extraction = answering(status=400, text='{"error": {"message": "No.", "code": "content_filter"}}')
    proxy.tell("I keep bees.")
    proxy.flush()
    page.goto(f"{start(None, extraction='on').url}/ui#queue")
    expect(row(page, "answered 400")).to_contain_text(re.compile(r"\d:\d\ddefaultann"))
    press(page, "Retry all")
    expect(page.get_by_role("status")).to_have_text("1 job is queued again.")
    expect(page.get_by_role("region", name="Waiting for a provider key")).to_contain_text("ann")


def test_a_policy_is_tried_and_saved_and_a_shared_memory_is_kept(start, upstream, page):
    proxy = start(None, extraction="on", extraction_model="m")
    upstream.extraction = understanding(
        finding("order 88213 has not come", "Order 88213 has not come.", type="event"),
        finding("order 88213", "Ordered 7 tents."),
    )
    page.goto(f"{proxy.url}/ui#policies")
    press(page, "New policy")
    page.get_by_label("Instructions").fill("Keep orders.")
    page.get_by_label("Skills").uncheck()
    press(page, "Show what it would learn")
    expect(row(page, "Order 88213 has not come.")).to_contain_text("Events")
    expect(row(page, "Ordered 7 tents.")).to_contain_text("a number that no one said")
    assert b"Assistant: Shall I" in upstream.extractions[-1].raw and not proxy.api("GET", "/policies")["data"]
    page.get_by_label("Patterns").fill("(")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("not a regular expression")
    page.get_by_label("Patterns").fill("")
    press(page, "Save")
    expect(page.get_by_role("status")).to_have_text("Saved.")
    saved = proxy.api("GET", "/policies/default")
    assert saved["instructions"] == "Keep orders." and len(saved["types"]) == 5

    proxy.api("PUT", "/shared/handbook/items/by-key/k", {"text": "Refunds take five days."})
    visit(page, "Shared memories")
    page.get_by_role("link", name="handbook").click()
    page.get_by_label("Something to remember").fill(MARKUP)
    page.keyboard.press("Enter")
    press(row(page, "Refunds"), "Forget")
    expect(page.get_by_role("dialog")).to_contain_text("shared memory “handbook”")
    confirm(page, "Forget")
    expect(page.locator(".list .text")).to_have_text([MARKUP])
    visit(page, "Shared memories")
    press(page, "Erase")
    confirm(page, "Erase")
    assert proxy.api("GET", "/shared")["data"] == []


def test_an_operator_caps_a_tenant_and_the_queue_says_so(start, page):
    proxy = start(None, extraction="on", bootstrap_key=ADMIN["key"])
    sign_in(page, proxy)
    visit(page, "Cost")
    press(row(page, "default"), "Change cap")
    page.get_by_label("Extraction tokens a day").fill("0")
    confirm(page, "Save")
    proxy.distil("I keep bees.", **ADMIN)
    visit(page, "Queue")
    expect(page.get_by_role("region", name="Why jobs wait")).to_contain_text("A daily cap on extraction tokens")


def test_a_receipt_marks_what_was_edited_or_erased(start, page):
    proxy = start(None)
    bees, goats = (proxy.api("POST", "/items", {"text": f"Keeps {pet}.", "pinned": True}) for pet in ("bees", "goats"))
    reply = proxy.chat("What do I keep?", mode="read")
    proxy.api("PATCH", f"/items/{bees['id']}", {"text": "Keeps wasps."})
    proxy.api("DELETE", f"/items/{goats['id']}")
    page.goto(f"{proxy.url}/ui#receipts/{reply.headers['x-memory-receipt']}")
    expect(row(page, "edited since")).to_contain_text("Keeps bees.")
    expect(row(page, "This has since been erased.")).to_contain_text("pinned")


def test_an_import_shows_that_distilling_has_failed_and_that_memory_is_paused(start, upstream, page):
    proxy = start(None, extraction="on", extraction_model="m", bootstrap_key=ADMIN["key"])
    upstream.extraction = answering(status=400, text='{"error": {"message": "No.", "code": "content_filter"}}')
    sign_in(page, proxy, proxy.api("POST", "/keys", {"user": "ann"}, **ADMIN)["key"])
    visit(page, "Import")
    chats = json.dumps([{"id": "c", "messages": [user("I keep bees.")]}]).encode()
    page.get_by_label("The export").set_input_files({"name": "chats.json", "mimeType": "text/plain", "buffer": chats})
    page.get_by_label("Also have a model read it").check()
    press(page, "Import for “ann”")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("could not read 1 part.*answered 400"))

    proxy.api("PATCH", "/settings", {"paused": True}, **ADMIN)
    visit(page, "Profile")
    visit(page, "Import")
    expect(page.locator("main")).to_contain_text("memory is paused")
    expect(page.locator("main")).not_to_contain_text("can be recalled")


@pytest.mark.parametrize("has_clipboard", [True, False])
def test_a_key_names_a_policy_and_shared_memories_and_is_copied(start, page, has_clipboard):
    proxy = start(None, bootstrap_key=ADMIN["key"])
    proxy.api("PUT", "/policies/story", {"fiction": True}, **ADMIN)
    if not has_clipboard:
        page.add_init_script("delete Navigator.prototype.clipboard")
    sign_in(page, proxy)
    visit(page, "Keys")
    page.get_by_label("Shared memories").fill("handbook， prices")
    for policy, fault in (("stroy", "no policy of that name"), ("story", "Name a user")):
        page.get_by_label("Policy").fill(policy)
        press(page, "Create")
        expect(page.get_by_role("alert")).to_contain_text(fault)
    page.get_by_label("User").fill("ann")
    press(page, "Create")
    press(page, "Copy")
    expect(page.get_by_role("dialog")).to_contain_text("Copied.")
    confirm(page, "Close")
    expect(row(page, "ann")).to_contain_text("policy: story · reads: handbook, prices")

    page.get_by_label("Name", exact=True).press("Control+v")
    pasted = page.get_by_label("Name", exact=True).input_value()
    assert proxy.api("GET", "/caller", key=pasted)["user"] == "ann"


def test_the_playground_chats_under_a_policy_and_with_shared_memories(start, page):
    proxy = start(None)
    proxy.api("PUT", "/policies/故事", {"fiction": True})
    proxy.api("POST", "/shared/手册/items", {"text": "Sign off as Acme.", "type": "rule"})
    page.goto(f"{proxy.url}/ui#playground")
    show_user(page, "ann")
    page.get_by_label("Policy").fill("故事")
    page.get_by_label("Shared memories").fill("手册")
    page.get_by_label("Message").fill("I am Kael.")
    press(page, "Send")
    expect(row(page, "Sign off as Acme.")).to_contain_text("It is a rule")
    assert {each["fiction"] for each in proxy.export()} == {True}

    page.get_by_label("Policy").fill("stroy")
    page.get_by_label("Message").fill("Hello.")
    press(page, "Send")
    expect(page.get_by_text("there is no policy of that name")).to_be_visible()


def test_a_key_is_given_a_last_day(start, page):
    proxy = start(None, bootstrap_key=ADMIN["key"])
    sign_in(page, proxy)
    visit(page, "Keys")
    page.locator("input[type=date]").fill("2099-05-17")
    press(page, "Create")
    confirm(page, "Close")
    expect(row(page, "17 May 2099")).to_be_visible()
    assert proxy.api("GET", "/keys", **ADMIN)["data"][-1]["expires_at"] > time.time()
