"""What a page needs to show a memory: pages, filters, the timeline, and what an erasure would take."""

import pytest

from tests.support.fakes import DAY
from tests.support.proxy import assistant, user
from tests.support.upstream import finding, moving, understanding

pytestmark = pytest.mark.contract


def walk(proxy, path):
    rows, cursor = [], ""
    while cursor is not None:
        page = proxy.api("GET", f"{path}{cursor}")
        rows, cursor = rows + page["data"], page["next"] and f"&cursor={page['next']}"
    return rows


def texts(proxy, query):
    return [each["text"] for each in proxy.api("GET", f"/items?{query}")["data"]]


def test_items_are_counted_filtered_and_searched_past_the_first_page(start):
    proxy = start(None)
    owned = [{"key": str(n), "text": f"Owns Teapot {n}.", "locked": n < 2, "type": "preference"} for n in range(30)]
    proxy.api("POST", "/items/batch", {"items": owned})
    proxy.api("POST", "/items", {"text": "Speaks Welsh.", "type": "skill"})

    assert proxy.api("GET", "/items/counts") == {"pinned": 2, "preference": 28, "skill": 1}
    assert proxy.api("GET", "/items/counts?text=teapot 1") == {"pinned": 1, "preference": 10}
    assert texts(proxy, "pinned=true") == ["Owns Teapot 1.", "Owns Teapot 0."]
    assert sorted(hit["text"] for hit in walk(proxy, "/search?q=teapot&limit=7")) == sorted(e["text"] for e in owned)


def test_what_is_taken_for_private_is_listed_and_the_switch_decides_what_is_recalled(proxy):
    ill, bees = (
        proxy.api("POST", "/items", {"text": text, "importance": 0.9})["id"]
        for text in ("Was diagnosed with epilepsy.", "Keeps bees.")
    )
    proxy.flush()
    assert [each["id"] for each in proxy.api("GET", "/items")["data"] if each["taken_for_private"]] == [ill]
    assert "bees" in proxy.block("Fix this SQL: SELEC 1") and "epilepsy" not in proxy.upstream.last.block

    for item_id, private in ((ill, False), (bees, True)):
        assert proxy.api("PATCH", f"/items/{item_id}", {"private": private})["private"] is private
    assert texts(proxy, "private=true") == ["Keeps bees."]
    assert "epilepsy" in proxy.block("Fix this SQL: SELEC 1") and "bees" not in proxy.upstream.last.block


def test_the_users_word_on_what_is_private_outlasts_distilling(start, upstream):
    proxy = start(None, extraction="on")
    upstream.extraction = understanding(finding("I live in Leeds", "Lives in Leeds.", private=False))
    proxy.tell("I live in Leeds")
    proxy.block("Where do I live?")
    proxy.api("PATCH", f"/items/{proxy.api('GET', '/items')['data'][0]['id']}", {"private": True})
    assert [(item["text"], item["private"]) for item in proxy.items()] == [("Lives in Leeds.", True)]


def test_an_item_is_dated_in_the_requests_zone(start, clock):
    clock.set("2025-03-08T03:00:00+00:00")
    item = start(None).api("POST", "/items", {"text": "I ran yesterday."}, timezone="America/Los_Angeles")
    assert item["valid_from"].startswith("2025-03-07") and item["date_note"] == "yesterday = 2025-03-06"


def test_the_timeline_has_events_and_each_fact_with_what_held_before_it(start, upstream, clock):
    proxy = start(None, extraction="on")
    upstream.extraction = moving()
    for text in ("I live in Leeds", "I moved to Graz", "I like tea", "I moved to Porto"):
        proxy.tell(text)
        proxy.flush()
        clock.advance(DAY)
    proxy.api("POST", "/items", {"text": "Ordered a tent.", "type": "event", "happened_at": "2020-03-01"})
    found = [[each["text"] for each in (row["item"], *row["earlier"])] for row in walk(proxy, "/timeline?limit=1")]
    assert found == [["Lives in Porto.", "Lives in Graz.", "Lives in Leeds."], ["Ordered a tent."]]


def test_conversations_come_by_time_with_their_openings_and_topics(start, upstream):
    proxy = start(None, extraction="on")
    proxy.load(*([user(f"On the {day}th.") | {"created_at": f"2024-05-0{day}"}] for day in (6, 4, 6, 5)))
    proxy.api("POST", "/items", {"text": "Keeps bees."})
    upstream.extraction = understanding(topic="sailing")
    proxy.tell("How do I reef a sail?", conversation="boat")
    proxy.flush()

    found = walk(proxy, "/conversations?notes=false&by_time=true&limit=2")
    assert [each["id"] for each in found] == ["boat", "c2", "c0", "c3", "c1"]
    assert (found[0]["opening"], found[0]["topics"]) == ("How do I reef a sail?", ["sailing"])
    assert walk(proxy, f"/conversations?topic={proxy.api('GET', '/topics')['data'][0]['id']}") == found[:1]
    assert proxy.api("GET", "/search?q=reef")["data"][0]["conversation"] == "boat"


@pytest.mark.parametrize("kind", ["item", "message", "conversation"])
def test_a_preview_changes_nothing_and_lists_just_what_the_erasure_then_takes(start, upstream, kind):
    def stored():
        return {(each["record"], each["id"]): each.get("content", each.get("text")) for each in proxy.export()}

    proxy = start(None, extraction="on")
    upstream.extraction = understanding(
        finding("dog is called Quillon", "Has a dog called Quillon."),
        finding("I live in Leeds", "Lives in Leeds."),
        summary="The user told of a dog.",
        topic="dogs",
    )
    upstream.reply = "Quillon is a fine name."
    proxy.tell("My dog is called Quillon. I live in Leeds.", conversation="c")
    proxy.flush()
    upstream.extraction = understanding(topic="names")
    proxy.chat([user("What is my dog called?")], conversation="other")
    proxy.load([user("I like tea."), assistant("Noted.")])
    item = next(each for each in proxy.items() if "Quillon" in each["text"])
    target = {"item": item["id"], "message": item["evidence"][0]["message"], "conversation": "c"}[kind]

    before, preview = stored(), proxy.api("GET", f"/erasure?{kind}={target}")
    assert stored() == before and "The user told of a dog." in preview["summaries"] and "dogs" in preview["topics"]
    proxy.api("DELETE", f"/{kind}s/{target}")
    after, own = stored(), {("message", 1): "", ("message", 2): ""} if kind == "conversation" else {}
    foreseen = {("message", each["id"]): each["left"] for each in preview["messages"]}
    foreseen |= {("item", each["id"]): "" for each in preview["items"]}
    assert {key: after.get(key, "") for key in before if after.get(key) != before[key]} == foreseen | own
    assert any(each["conversation"] == "other" for each in preview["messages"])
    assert proxy.request("GET", f"/v1/memory/erasure?{kind}=99").status_code == 404
    assert proxy.request("GET", "/v1/memory/erasure").status_code == 400
