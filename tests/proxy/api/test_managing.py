"""The memory API: looking, correcting, and choosing."""

import pytest

from memlane_memory import StoreError
from tests.support.fakes import DAY
from tests.support.proxy import assistant, user
from tests.support.upstream import answering, finding, findings

pytestmark = pytest.mark.contract

ADMIN = "an-admin-key-of-some-length"


def test_an_item_is_added_edited_and_keeps_its_history_and_sources(proxy):
    event = {"text": "Ordered a green tent.", "type": "event", "happened_at": "2026-03-01T10:00:00+01:00"}
    added = proxy.api("POST", "/items", event)
    assert proxy.api("POST", "/items", event)["id"] == added["id"]
    assert "2026-03-01:\nNote: Ordered a green tent." in proxy.block("What did I order?")

    edited = proxy.api("PATCH", f"/items/{added['id']}", {"text": "Ordered a blue tent."})
    assert (edited["id"], edited["valid_from"]) == (added["id"], added["valid_from"])
    history = proxy.api("GET", f"/items/{added['id']}/history")["data"]
    assert [(each["text"], each["status"]) for each in history] == [
        (edited["text"], "current"),
        (event["text"], "superseded"),
    ]
    assert [each["content"] for each in proxy.api("GET", f"/items/{added['id']}/sources")["data"]] == [
        event["text"],
        edited["text"],
    ]
    block = proxy.block("What did I order?")
    assert "blue" in block and all("superseded" in line for line in block.splitlines() if "green" in line)


def test_a_pinned_item_is_always_shown_and_never_lapses(proxy, clock):
    proxy.load([user(f"Weekend plan {n}: a market and a long lunch.") for n in range(150)])
    proxy.tell("I sprained my ankle yesterday")
    proxy.api("PATCH", f"/items/{proxy.items()[0]['id']}", {"pinned": True, "importance": 0.1})
    clock.advance(90 * DAY)
    assert "ankle" in proxy.block("Plan my weekend", budget=300)


def test_lists_and_search_are_filtered_and_paged(proxy):
    proxy.load(
        *(
            [user(f"I love {thing}.") | {"created_at": f"2025-0{n}-01"}]
            for n, thing in enumerate(["jazz", "kayaks", "figs"], 1)
        )
    )
    proxy.tell("I love opera.", space="work")
    proxy.flush()

    def texts(path):
        return [each.get("text") or each.get("content") or each["id"] for each in proxy.api("GET", path)["data"]]

    first = proxy.api("GET", "/items?limit=2")
    assert len(first["data"]) == 2 and texts(f"/items?cursor={first['next']}") == ["I love jazz."]
    assert texts("/items?since=2025-02-01&until=2025-03-01") == texts("/messages?conversation=c1") == ["I love kayaks."]
    assert texts("/items?type=event") == [] and texts("/conversations") == ["c2", "c1", "c0"]
    assert texts("/search?q=music&type=preference") == ["I love jazz."]
    assert texts("/search?q=opera&space=work&type=message") == ["I love opera."]
    assert proxy.api("GET", "/users")["data"] == [{"id": "ann", "spaces": ["", "work"], "messages": 5, "items": 4}]
    assert "since" in proxy.request("GET", "/v1/memory/items?since=soon").json()["error"]["message"]


def test_topics_and_triples_come_from_the_extractor(distilling, upstream):
    upstream.extraction = findings(
        finding("green tea", "Likes green tea.", predicate="likes", object="green tea"), topic="tea"
    )
    distilling.tell("I like green tea")
    distilling.flush()
    assert [each["name"] for each in distilling.api("GET", "/topics")["data"]] == ["tea"]
    assert [each["predicate"] for each in distilling.api("GET", "/triples?subject=user&object=tea")["data"]] == [
        "likes"
    ]
    assert distilling.api("GET", "/triples?subject=sister")["data"] == []


def test_other_peoples_ids_look_like_unknown_ones(proxy):
    proxy.tell("I like tea", conversation="anns")
    proxy.tell("I like gin", user="bob")
    (item,) = proxy.items()
    calls = [(method, f"/items/{item['id']}") for method in ("GET", "PATCH", "DELETE")]
    calls += [("GET", f"/items/{item['id']}/{part}") for part in ("history", "sources")]
    calls += [
        ("GET", f"/messages/{item['evidence'][0]['message']}"),
        ("DELETE", f"/messages/{item['evidence'][0]['message']}"),
        ("DELETE", "/conversations/anns"),
        ("GET", "/items/x"),
    ]
    for name in ("bob", "nobody"):
        assert {proxy.request(method, f"/v1/memory{path}", {}, user=name).status_code for method, path in calls} == {
            404
        }
    assert proxy.items() == [item]
    assert [each["id"] for each in proxy.api("GET", "/users")["data"]] == ["ann", "bob"]


def test_a_paused_memory_neither_recalls_nor_learns(proxy, upstream):
    proxy.tell("My dog is Miso")
    proxy.api("PATCH", "/settings", {"paused": True})
    assert proxy.chat("My dog is ill").headers["x-memory-status"] == "skipped; reason=paused"
    proxy.api("PATCH", "/settings", {"paused": False})
    assert "Miso" in proxy.block("Who is my dog?") and proxy.messages("user") == ["My dog is Miso"]


def test_the_users_time_zone_dates_their_words(proxy, clock):
    clock.set("2025-03-04T23:30:00-08:00")
    proxy.api("PATCH", "/settings", {"timezone": "America/Los_Angeles"})
    proxy.tell("I had surgery yesterday")
    assert proxy.items()[0]["date_note"] == "yesterday = 2025-03-03"
    assert proxy.request("PATCH", "/v1/memory/settings", {"timezone": "Mars"}).status_code == 400


def test_an_unwanted_category_stays_out_of_the_persona_and_the_extractor_is_told(distilling, upstream):
    distilling.api("PATCH", "/settings", {"undistilled": ["health"]})
    upstream.extraction = findings(
        finding("allergic to sesame", "Is allergic to sesame."), finding("I like tea", "Likes tea.")
    )
    distilling.tell("I'm allergic to sesame. I like tea.")
    assert [item["text"] for item in distilling.items()] == ["Likes tea."]
    assert not any("sesame" in item["text"] for item in distilling.items(None))
    assert upstream.extractions[0].body["messages"][0]["content"].endswith("to tell of: health.")


def test_a_failed_job_is_listed_and_can_be_retried(distilling, upstream, clock):
    upstream.extraction = answering(status=403)
    distilling.tell("I like tea")
    while not (failed := distilling.api("GET", "/queue")["failed"]):
        clock.advance(100)
    upstream.extraction = findings(finding("tea", "Likes tea.", predicate="likes", object="tea"))
    distilling.api("POST", f"/queue/{failed[0]['id']}/retry")
    assert [item["text"] for item in distilling.items()] == ["Likes tea."]


def test_the_audit_log_has_who_and_what_but_no_text_and_cannot_be_changed(start):
    proxy, admin = start(bootstrap_key=ADMIN), {"key": ADMIN}
    other = proxy.api("POST", "/keys", {"tenant": "other", "role": "admin"}, **admin)
    item = proxy.api("POST", "/items", {"text": "Keeps bees."}, **admin)
    proxy.api("PATCH", f"/items/{item['id']}", {"text": "Keeps wasps."}, **admin)
    proxy.load([user("Bees again."), assistant("Yes.")], **admin)
    proxy.export(**admin)
    proxy.api("DELETE", "", **admin)

    log = proxy.api("GET", "/audit?user=ann", **admin)["data"]
    assert [entry["action"] for entry in log] == ["erase", "export", "import", "change", "create"]
    assert log[0]["counts"]["messages"] == 4 and log[0]["actor"].startswith("key_") and "bees" not in str(log).lower()
    assert {entry["tenant"] for entry in proxy.api("GET", "/audit", key=other["key"])["data"]} == {"other"}
    assert proxy.request("DELETE", "/v1/memory/tenants/default", key=other["key"]).status_code == 404
    with pytest.raises(StoreError, match="append-only"), proxy.transaction() as connection:
        connection.exec_driver_sql("DELETE FROM audit")


def test_the_api_describes_its_bodies(proxy):
    paths = proxy.request("GET", "/openapi.json").json()["paths"]
    assert (
        "happened_at"
        in paths["/v1/memory/items"]["post"]["requestBody"]["content"]["application/json"]["schema"]["properties"]
    )
