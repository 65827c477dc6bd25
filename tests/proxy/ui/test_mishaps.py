"""The page holds up when a key ends, an address is odd or someone else edits too, in a real Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from memlane_proxy.auth import links
from tests.support.browser import ADMIN, PHONE, confirm, press, row, show_user, sign_in, visit
from tests.support.proxy import user
from tests.support.upstream import answering, understanding


def requests_of(page):
    """Returns a list that gathers the page's calls to the API from now on."""
    urls = []
    page.on("request", lambda request: "/v1/" in request.url and urls.append(request.url))
    return urls


def open_link(page, screen):
    page.get_by_role("navigation").get_by_role("link", name=screen, exact=True).click()


@pytest.mark.parametrize("action", ["Conversations", "Overview", "Playground", "send", "save", "upload"])
def test_a_revoked_key_takes_one_request_and_leads_to_sign_in(start, page, action):
    proxy = start(None, bootstrap_key=ADMIN["key"])
    key = proxy.api("POST", "/keys", {"role": "admin"}, **ADMIN)
    proxy.api("POST", "/items", {"text": "Keeps bees."}, **ADMIN)
    sign_in(page, proxy, key["key"])
    show_user(page, "ann")
    visit(page, {"send": "Playground", "upload": "Import"}.get(action, "Profile"))
    if action == "save":
        press(page, "Edit")
    page.wait_for_timeout(500)
    proxy.api("DELETE", f"/keys/{key['id']}", **ADMIN)

    urls = requests_of(page)
    if action == "send":
        page.get_by_label("Message").fill("Hello.")
        press(page, "Send")
    elif action == "save":
        press(page, "Save")
    elif action == "upload":
        page.get_by_label("The export").set_input_files({"name": "a.json", "mimeType": "text/plain", "buffer": b"[]"})
    else:
        open_link(page, action)
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")
    expect(page.get_by_text("it was revoked")).to_be_visible()
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.wait_for_timeout(200)
    assert len(urls) == 1


def test_an_expired_link_takes_one_request_and_says_so(start, page, monkeypatch):
    proxy = start(None, bootstrap_key=ADMIN["key"])
    link = proxy.api("POST", "/links", **ADMIN)["url"]
    page.goto(link)
    expect(page.get_by_text("Tell the assistant about yourself")).to_be_visible()
    monkeypatch.setattr(links, "claims_of", lambda *_: None)

    urls = requests_of(page)
    for step in (lambda: open_link(page, "Conversations"), page.reload):
        urls.clear()
        step()
        expect(page.get_by_role("heading", level=1)).to_have_text("This link has expired")
        page.wait_for_timeout(200)
        assert len(urls) == 1


def test_a_provider_that_refuses_its_key_signs_no_one_out(start, upstream, page):
    proxy = start(None, bootstrap_key=ADMIN["key"])
    upstream.reply = answering(status=401, text='{"error": {"message": "Bad key.", "code": "invalid_api_key"}}')
    sign_in(page, proxy)
    show_user(page, "ann")
    visit(page, "Playground")
    page.get_by_label("Message").fill("Hello.")
    press(page, "Send")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("provider did not accept the key.*Bad key"))


def test_times_are_shown_in_a_zone_that_is_an_offset(start, page, clock):
    clock.set("2025-03-07T20:00:00+00:00")
    proxy = start(None)
    proxy.tell("I live in Leeds.", conversation="c")
    proxy.flush()
    page.goto(proxy.api("POST", "/links")["url"])
    for zone, shown in (
        ("UTC+8", "8 Mar 2025, 04:00"),
        ("GMT-0330", "7 Mar 2025, 16:30"),
        ("+5:45", "8 Mar 2025, 01:45"),
    ):
        visit(page, "Settings")
        page.get_by_label("Such as").fill(zone)
        with page.expect_response(lambda response: response.request.method == "PATCH"):
            page.keyboard.press("Enter")
        visit(page, "Profile")
        expect(row(page, "Leeds")).to_contain_text(shown.partition(",")[0])
        visit(page, "Conversations")
        page.get_by_role("link", name="I live in Leeds.").click()
        expect(row(page, "Leeds")).to_contain_text(shown)


def test_signing_in_keeps_the_address_even_with_a_percent_sign(start, page):
    proxy = start(None, bootstrap_key=ADMIN["key"])
    proxy.api("POST", "/items", {"text": "Saved 5.", "list": "50% off"}, **ADMIN)
    key = proxy.api("POST", "/keys", {"user": "ann"}, **ADMIN)["key"]
    page.goto(f"{proxy.url}/ui#lists/50% off")
    page.get_by_label("Key").fill(key)
    page.keyboard.press("Enter")
    expect(row(page, "Saved 5.")).to_be_visible()
    for address, text in (("conversations/%", "Nothing is left"), ("%E0%A4/%", "What the assistant knows")):
        page.goto(f"{proxy.url}/ui#{address}")
        expect(page.get_by_text(text)).to_be_visible()


def test_the_topic_filter_ends_with_the_topics_last_conversation(start, upstream, page):
    proxy = start(None, extraction="on")
    for topic, text in (("sailing", "How do I reef a sail?"), ("baking", "How do I knead rye?")):
        upstream.extraction = understanding(topic=topic)
        proxy.distil(text, conversation=topic)
    page.goto(proxy.api("POST", "/links")["url"])
    visit(page, "Conversations")
    page.get_by_label("Topic").select_option("sailing")
    expect(row(page, "rye")).to_have_count(0)
    press(row(page, "reef"), "Delete")
    confirm(page, "Delete")
    expect(row(page, "rye")).to_be_visible()
    expect(page.get_by_label("Topic")).to_have_value("")


def test_filters_ignore_spaces_and_case(start, page):
    proxy = start(None)
    for name in ("Émile", "bob"):
        proxy.api("POST", "/items", {"text": f"Knows {name}."}, user=name)
    page.goto(f"{proxy.url}/ui#users")
    page.get_by_label("Part of a user's id").fill(" éMILE\u200b ")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_text([re.compile("Émile")])
    press(page, "Open")
    page.get_by_label("Containing").fill(" émile ")
    with page.expect_response(re.compile(r"/items\?text=")):
        press(page, "Filter")
    expect(row(page, "Knows Émile.")).to_be_visible()


@pytest.mark.parametrize("width", [360, 800, 1280])
def test_long_ids_leave_every_button_on_the_screen(start, open_page, width):
    long, name = "W" * 250, "w" * 64
    proxy = start(None, bootstrap_key=ADMIN["key"])
    named = ADMIN | {"user": long, "space": long}
    proxy.chat([user("I live in Leeds.") | {"name": long}], conversation=long, **named)
    proxy.api("PUT", f"/items/by-key/{long}", {"text": long, "list": name}, **named)
    proxy.api("PUT", f"/policies/{name}", {}, **ADMIN)
    proxy.api("POST", f"/shared/{name}/items", {"text": long}, **ADMIN)
    proxy.api("POST", "/keys", {"name": long, "tenant": long, "user": long, "policy": name, "shared": [name]}, **ADMIN)
    proxy.flush(**named)
    page = open_page(viewport={"width": width, "height": 700})
    sign_in(page, proxy)
    show_user(page, long, long)

    beyond_the_edge = """[...document.querySelectorAll("html, button, select, a")]
        .filter((each) => each.getBoundingClientRect().right > innerWidth || each.scrollWidth > innerWidth)
        .map((each) => each.outerHTML.slice(0, 80))"""
    for screen in page.get_by_role("navigation").get_by_role("link").all_inner_texts():
        visit(page, screen)
        expect(page.locator("p[aria-busy=true]")).to_have_count(0)
        assert (screen, page.evaluate(beyond_the_edge)) == (screen, [])


def test_adding_a_text_under_another_kind_moves_it(start, page):
    proxy = start(None)
    proxy.api("POST", "/items", {"text": "Answer in French."})
    page.goto(proxy.api("POST", "/links")["url"])
    page.get_by_label("Something to remember").fill("Answer in French.")
    page.get_by_label("Kind").select_option("How to answer")
    press(page, "Remember")
    expect(page.get_by_role("heading", level=2)).to_have_text(["How to answer 1"])


def test_a_policys_text_outlasts_a_bad_name_back_and_a_reload(start, page):
    proxy = start(None)
    page.goto(f"{proxy.url}/ui#policies")
    page.get_by_label("Name").fill("my policy")
    press(page, "New policy")
    expect(page.get_by_role("alert")).to_contain_text("letters, digits")

    page.goto(f"{proxy.url}/ui#policies/a%2Fb")
    page.get_by_label("Instructions").fill("Keep orders.")
    page.get_by_label("Skills").uncheck()
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("letters, digits")
    page.go_back()
    page.reload()
    expect(row(page, "a/b")).to_contain_text("not saved")
    page.get_by_role("link", name="a/b").click()
    expect(page.get_by_label("Instructions")).to_have_value("Keep orders.")
    page.get_by_label("Name", exact=True).fill("orders")
    press(page, "Save")
    expect(page.get_by_role("heading", level=1)).to_have_text("orders")
    saved = proxy.api("GET", "/policies/orders")
    assert saved["instructions"] == "Keep orders." and "skill" not in saved["types"]

    page.get_by_label("Instructions").fill("Second thoughts.")
    press(page, "Discard my changes")
    expect(page.get_by_label("Instructions")).to_have_value("Keep orders.")
    visit(page, "Policies")
    expect(page.locator(".list > li")).to_have_count(1)
    expect(page.get_by_text("not saved")).to_have_count(0)


@pytest.mark.parametrize("existed", [True, False])
def test_a_second_editor_sees_the_firsts_policy_before_replacing_it(start, page, existed):
    proxy = start(None)
    if existed:
        proxy.api("PUT", "/policies/p", {"instructions": "Old."})
    page.goto(f"{proxy.url}/ui#policies/p")
    page.get_by_label("Instructions").fill("Mine.")
    proxy.api("PUT", "/policies/p", {"instructions": "Theirs."})
    page.reload()

    press(page, "Save")
    expect(page.get_by_role("dialog").get_by_label("Instructions")).to_have_value("Theirs.")
    confirm(page, "Cancel")
    assert proxy.api("GET", "/policies/p")["instructions"] == "Theirs."
    press(page, "Save")
    confirm(page, "Replace it with mine")
    assert proxy.api("GET", "/policies/p")["instructions"] == "Mine."

    expect(page.get_by_role("button", name="Discard my changes")).to_have_count(0)
    page.get_by_label("Instructions").fill("Mine, again.")
    with page.expect_response(lambda response: response.request.method == "PUT") as saving:
        press(page, "Save")
    assert saving.value.ok


def test_errors_are_in_plain_chinese(start, open_page):
    def expect_error(text):
        expect(page.get_by_role("alert")).to_contain_text(text)
        assert not re.search("[a-z_]{3}", page.get_by_role("alert").inner_text().replace("Asia/Shanghai", ""))

    def submit(address, **fields):
        page.goto(f"{proxy.url}/ui#{address}")
        for name, value in fields.items():
            page.locator(f"main [name={name}]").first.fill(value)
        page.locator(f"main form:has([name={name}]) .buttons button:not([type])").first.click()

    proxy, page = start(None, item_limit=1), open_page(**PHONE)
    proxy.api("POST", "/items", {"text": "Keeps bees."})
    page.add_init_script("sessionStorage.user = 'ann'")
    for address, fields, text in (
        ("profile", {"text": " "}, "不能为空"),
        ("profile", {"text": "长" * 2001}, "最多 2000 个字符"),
        ("profile", {"text": "Likes tea."}, "上限"),
        ("settings", {"zone": "Beijing"}, "时区"),
        ("agenda", {"since": "2025-03-02", "until": "2025-03-01"}, "早于"),
        ("policies/p", {"keep_patterns": "("}, "正则表达式"),
        ("shared", {"name": "a b"}, "字母"),
        ("receipts", {"id": "nothing"}, "不存在"),
    ):
        submit(address, **fields)
        expect_error(text)

    page.goto(f"{proxy.url}/ui#import")
    cut_short = json.dumps([{"id": "c", "messages": [user("Hello.")]}]).encode()[:-9]
    page.locator("[type=file]").set_input_files({"name": "a.json", "mimeType": "text/plain", "buffer": cut_short})
    expect_error("不完整")
