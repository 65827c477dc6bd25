"""A person looks after their memory, in a real Chromium."""

import asyncio
import json
import re

from playwright.sync_api import expect

from tests.support.agents import Agent, run
from tests.support.browser import ADMIN, MARKUP, confirm, press, row, show_user, sign_in, visit
from tests.support.proxy import assistant, user
from tests.support.upstream import answering, completion, finding, understanding


def follow_link(page, proxy, **named):
    page.goto(proxy.api("POST", "/links", **named)["url"])
    expect(page.get_by_role("heading", level=1)).to_have_text("Profile")


def test_an_item_is_corrected_pinned_and_made_private_and_a_failed_edit_keeps_what_was_typed(start, page):
    proxy = start(None, bootstrap_key=ADMIN["key"])
    proxy.api("POST", "/items", {"text": MARKUP, "type": "preference"}, **ADMIN)
    proxy.flush(**ADMIN)
    follow_link(page, proxy, **ADMIN)
    expect(page.get_by_text(MARKUP)).to_be_visible()
    assert "link" not in page.url and page.locator("main img, main script").count() == 0
    expect(page.get_by_role("link", name=re.compile("Users|Playground|Import"))).to_have_count(0)

    page.get_by_role("button", name="Edit").press("Enter")
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(too_long := "figs " * 500)
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("2000")
    expect(page.get_by_label("Text")).to_have_value(too_long)
    page.get_by_label("Text").fill("I love figs")
    confirm(page, "Save")

    page.get_by_role("switch", name="Private").press("Space")
    expect(page.get_by_role("switch", name="Private")).to_be_checked()
    expect(page.get_by_role("switch", name="Private")).to_be_focused()
    press(page, "Pin")
    expect(page.get_by_role("heading", name="Pinned and locked 1")).to_be_visible()
    assert [(each["text"], each["private"], each["pinned"]) for each in proxy.items(**ADMIN)] == [
        ("I love figs", True, True)
    ]
    visit(page, "Timeline")
    expect(row(page, "I love figs").locator(".past")).to_contain_text(MARKUP)


def test_a_large_profile_is_grouped_filtered_and_paged_and_so_is_search(start, page):
    proxy, types = start(None), ["attribute", "preference", "skill", "relationship", "event"]
    owned = [{"key": str(n), "text": f"Owns teapot {n}.", "type": types[n % 5], "locked": False} for n in range(500)]
    proxy.api("POST", "/items/batch", {"items": owned})
    follow_link(page, proxy)
    expect(page.locator(".list > li")).to_have_count(40)
    press(page.locator("section", has_text="Skills 100"), "Next")
    expect(row(page, "teapot 457.")).to_be_visible()
    page.get_by_label("Containing").fill("TEAPOT 12")
    page.get_by_label("Group").select_option("Skills")
    press(page, "Filter")
    expect(page.locator(".list .text")).to_have_text([f"Owns teapot {n}." for n in (127, 122, 12)])

    visit(page, "Search")
    page.get_by_label("Words or a question").fill("teapot")
    page.keyboard.press("Enter")
    press(page, "Next")
    expect(page.get_by_text("Page 2")).to_be_visible()
    expect(page.locator(".list > li")).to_have_count(20)


def test_forgetting_a_search_result_first_shows_all_that_will_go(start, page):
    proxy = start(None)
    long = "The Quillon lies at the north pier. " + "We walked a long way round the bay. " * 12 + "Gate code zebra."
    proxy.load([user(long), assistant("Quillon is a fine name.")], [user("I like tea.")])
    proxy.flush()
    follow_link(page, proxy)
    visit(page, "Search")
    page.get_by_label("Words or a question").fill("north pier")
    page.keyboard.press("Enter")
    expect(row(page, "north pier")).not_to_contain_text("zebra")
    press(row(page, "north pier"), "Forget")
    for text in ("“ann”", long, "Quillon is a fine name."):
        expect(page.get_by_role("dialog")).to_contain_text(text)
    page.keyboard.press("Escape")
    assert len(proxy.messages()) == 3
    press(row(page, "north pier"), "Forget")
    confirm(page, "Forget")
    assert proxy.messages() == ["I like tea."]


def test_conversations_are_read_searched_and_deleted_and_forgetting_in_chat_is_undone(
    start, upstream, open_page, clock
):
    clock.set("2025-03-08T03:00:00+00:00")
    proxy, page = start(None, extraction="on"), open_page(timezone_id="America/Los_Angeles")
    asking = finding("Off the record: I am moving", "Is moving.", "forget")
    upstream.extraction = understanding(asking, topic="sailing", summary="The user asked about a sail.")
    for name, text in (("a/b?", "How do I reef a sail?"), ("..", "Dots."), ("secret", "Off the record: I am moving")):
        proxy.tell(text, conversation=name)
        proxy.flush()
    follow_link(page, proxy)
    page.get_by_role("link", name="See the conversations").click()
    expect(row(page, "reef a sail")).to_contain_text("The user asked about a sail.sailing7 Mar 2025 · 2 messages")

    press(row(page, "Dots."), "Delete")
    press(page.get_by_role("dialog"), "Delete")
    expect(page.get_by_role("alert")).to_contain_text("only dots")
    press(page, "Cancel")
    page.get_by_label("Words or a question").fill("reef")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Conversation", exact=True).click()
    expect(page.locator(".list .text")).to_have_text(["How do I reef a sail?", "Noted."])
    press(page, "Delete this conversation")
    confirm(page, "Delete")
    assert proxy.messages("user") == ["Dots."]

    visit(page, "Forgotten")
    press(row(page, "I am moving"), "Undo")
    expect(page.get_by_text("Nothing is waiting to be erased")).to_be_visible()
    assert proxy.messages("user") == ["Dots.", "Off the record: I am moving"]


def test_erasing_names_its_target_and_takes_just_that_and_an_export_has_every_space(start, page):
    proxy = start(None, bootstrap_key=ADMIN["key"])
    for who in ({}, {"space": "work"}, {"user": "bob"}):
        proxy.tell(f"I like tea in {who}", **ADMIN | who)
    sign_in(page, proxy)
    show_user(page, "ann", "work")
    visit(page, "Settings")
    with page.expect_download() as download:
        press(page, "Export")
    assert {json.loads(line)["space"] for line in download.value.path().read_text().splitlines()} == {"", "work"}

    press(page, "Change user")
    page.get_by_role("dialog").get_by_label("User").fill("bob")
    page.keyboard.press("Escape")
    expect(page.get_by_role("banner")).not_to_contain_text("bob")
    press(page, "Erase this space")
    expect(page.get_by_role("dialog")).to_contain_text("“ann”, in the space “work”")
    confirm(page, "Erase")
    assert proxy.messages("user", **ADMIN) == ["I like tea in {}"]
    press(page, "Erase everything")
    expect(page.get_by_role("dialog")).to_contain_text("“ann” goes, in all spaces")
    confirm(page, "Erase")
    assert (proxy.messages(**ADMIN), len(proxy.messages(user="bob", **ADMIN))) == ([], 2)
    press(page, "Pause")
    expect(page.get_by_text("Memory is paused")).to_be_visible()


def test_a_file_is_checked_and_then_imported_with_a_report(start, page):
    def choose(name, data):
        page.get_by_label("The export").set_input_files({"name": name, "mimeType": "text/plain", "buffer": data})

    proxy = start(None, bootstrap_key=ADMIN["key"])
    sign_in(page, proxy, proxy.api("POST", "/keys", {"user": "ann"}, **ADMIN)["key"])
    visit(page, "Import")
    choose("empty.json", b"[]")
    expect(page.get_by_role("alert")).to_contain_text("no records")
    lines = [{"id": name, "user_id": name, "messages": [user(f"Hello from {name}.")]} for name in ("odile", "bram")]
    choose("team.jsonl", "\n".join([*map(json.dumps, lines), "{broken"]).encode("utf-16"))
    page.get_by_label("Whose").select_option("bram")
    page.get_by_label("Leave out the bad record").check()
    assert not proxy.messages(**ADMIN)
    press(page, "Import for “ann”")
    visit(page, "Profile")
    visit(page, "Import")
    expect(page.locator("main")).to_contain_text(re.compile("team.jsonl is importedMessages1.*can be recalled now"))
    assert proxy.messages(**ADMIN) == ["Hello from bram."]
    visit(page, "Conversations")
    expect(row(page, "Hello from bram.")).to_contain_text(re.compile("1 message(?!s)"))


def test_the_playground_keeps_replies_in_order_and_its_chat_across_screens(start, upstream, page):
    async def echo(request):
        said = (await request.json())["messages"][-1]["content"].split("\n")[-1] if request.method == "POST" else ""
        while said == "One." and not released:
            await asyncio.sleep(0.01)
        return await (
            completion(request, f"Re: {said}") if said not in ("", "Fail.") else answering(status=500)(request)
        )

    def say(text):
        page.get_by_label("Message").fill(text)
        page.keyboard.press("Enter")

    proxy, released = start(None), False
    proxy.tell("My dog is called Miso.")
    upstream.reply = echo
    page.goto(f"{proxy.url}/ui#playground")
    show_user(page, "ann")
    for text in ("One.", "Fail.", "What is my dog called?"):
        say(text)
    page.get_by_label("Message").fill("Half a thou")
    visit(page, "Profile")
    released = True
    visit(page, "Playground")
    said = ["One.", "Re: One.", "Fail.", "What is my dog called?", "Re: What is my dog called?"]
    expect(page.locator(".said.text, .said .text")).to_have_text(said)
    expect(page.get_by_label("Message")).to_have_value("Half a thou")
    expect(row(page, "My dog is called Miso.")).to_contain_text("episodic")
    last = [each for each in upstream.requests if each.method == "POST"][-1]
    assert [each["content"] for each in last.body["messages"][:-1]] == said[:2]
    press(page, "Edit and send again")
    expect(page.get_by_label("Message")).to_have_value("Fail.")


def test_a_rule_from_an_earlier_release_is_followed_once_the_user_confirms_it(start, page):
    proxy = start(None, bootstrap_key=ADMIN["key"])
    proxy.tell("Always answer in French.", user="bob", **ADMIN)
    proxy.flush(user="bob", **ADMIN)
    older = [
        {name: each[name] for name in each.keys() - {"confirmed", "followed"}}
        for each in proxy.export(user="bob", **ADMIN)
    ]
    proxy.upload("\n".join(map(json.dumps, older)).encode(), **ADMIN)
    follow_link(page, proxy, **ADMIN)
    expect(row(page, "French")).to_contain_text("not followed until confirmed")
    press(row(page, "French"), "Confirm")
    expect(row(page, "French")).not_to_contain_text("Confirm")
    assert "Follow them" in proxy.block("What is 2 + 2?", **ADMIN)


def test_lists_are_summed_tasks_ticked_off_and_amounts_and_days_corrected(start, page, clock):
    clock.set("2026-12-30T12:00:00+00:00")
    proxy = start(None)
    spent = {"type": "event", "list": "kitchen / spending", "unit": "EUR"}
    for item in (
        spent | {"text": "Paid the tiler 940.", "amount": 940, "object": "tiles", "date": "2026-09-03"},
        spent | {"text": "Paid for the hob.", "amount": 300, "object": "hob", "date": "2026-10-01"},
        {"text": "Renew the passport.", "type": "event", "list": "to-do"},
        {"text": "Sees the vet tomorrow.", "type": "event"},
    ):
        proxy.api("POST", "/items", item)
    follow_link(page, proxy)

    visit(page, "Lists")
    page.get_by_role("link", name="kitchen / spending").click()
    expect(page.get_by_role("img", name="By week: 1,240 EUR")).to_be_visible()
    press(row(page, "tiler"), "Edit")
    page.get_by_label("Amount").fill("490.5")
    confirm(page, "Save")
    expect(page.get_by_text("2 entries · 790.5 EUR")).to_be_visible()
    expect(row(page, "Paid the tiler 490.50.")).to_contain_text("3 Sept 2026")

    page.get_by_role("link", name="All lists").click()
    page.get_by_role("link", name="to-do").click()
    press(page, "Done")
    expect(page.get_by_text("Nothing is on this list.")).to_be_visible()

    visit(page, "Agenda")
    expect(page.get_by_role("heading", level=2)).to_contain_text(["31 December 2026"])
    press(row(page, "vet"), "Edit")
    page.get_by_label("Day", exact=True).fill("2027-01-08")
    confirm(page, "Save")
    expect(page.get_by_role("heading", level=2)).to_contain_text(["8 January 2027"])

    visit(page, "Timeline")
    expect(page.get_by_role("heading", level=2)).to_have_text(
        ["January 2027", "December 2026", "October 2026", "September 2026"]
    )
    expect(page.locator("main")).not_to_contain_text(" = ")
    press(row(page, "passport"), "Reopen")
    expect(row(page, "passport").get_by_role("button", name="Done")).to_be_visible()


def test_a_person_sees_and_erases_a_project(start, page):
    proxy = start(None, bootstrap_key=ADMIN["key"])
    Agent(proxy, named=ADMIN).turn("Use tabs in this repo. Call me Sam.", run("make fmt"))
    Agent(proxy, directory="/home/dev/blog", named=ADMIN).turn("Publish the draft")
    proxy.flush(**ADMIN)
    follow_link(page, proxy, **ADMIN)
    visit(page, "Projects")
    page.get_by_role("link", name="/home/dev/shop").click()
    expect(row(page, "Use tabs in this repo.").first).to_contain_text("/home/dev/shop")
    page.get_by_role("link", name="Use tabs").click()
    expect(row(page, "make fmt")).to_contain_text("Action")

    page.go_back()
    press(page, "Erase this project")
    confirm(page, "Erase")
    expect(page.locator(".list > li")).to_have_text([re.compile("/home/dev/blog")])
    assert [item["text"] for item in proxy.items(**ADMIN)] == ["Call me Sam."]


def test_a_fact_found_in_search_is_edited_and_traced_to_its_message_in_a_long_conversation(start, page):
    proxy = start(None)
    filler = [assistant(f"Line {number}.") for number in range(620)]
    proxy.load([*filler[:60], user("I live in Leeds."), *filler[60:]])
    proxy.flush()
    follow_link(page, proxy)
    visit(page, "Search")
    page.get_by_label("Words or a question").fill("Leeds")
    page.keyboard.press("Enter")
    press(page, "Edit")
    page.get_by_label("Text").fill("Lives in north Leeds.")
    confirm(page, "Save")

    press(row(page, "north Leeds"), "History")
    page.get_by_role("dialog").get_by_role("link", name="Conversation").click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(row(page, "I live in Leeds.")).to_be_focused()
    expect(row(page, "I live in Leeds.")).to_be_in_viewport()
    press(page, "Later")
    expect(row(page, "Line 120.")).to_be_visible()

    visit(page, "Search")
    page.get_by_role("link", name="Conversation", exact=True).click()
    expect(row(page, "I live in Leeds.")).to_be_in_viewport()
