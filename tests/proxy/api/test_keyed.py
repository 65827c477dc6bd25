"""Facts under the operator's own ids."""

import pytest

from tests.support.upstream import finding, understanding

PLAN = "/items/by-key/crm/plan"
MASTER_KEY = "a-master-key-that-is-long-enough-to-be-taken"


def batch(proxy, *items, **named):
    return proxy.request("POST", "/v1/memory/items/batch", {"items": items}, **named)


@pytest.mark.contract
def test_an_item_is_replaced_with_its_history_and_the_same_again_changes_nothing(start):
    proxy = start(master_key=MASTER_KEY)
    first = proxy.api("PUT", PLAN, {"text": "Is on the Free plan.", "metadata": {"tier": "quokka"}})
    before, logged = proxy.export(), proxy.api("GET", "/audit")
    assert proxy.api("PUT", PLAN, {"text": "Is on the  Free plan.", "metadata": {"tier": "quokka"}}) == first
    assert proxy.api("GET", "/audit") == logged and proxy.export() == before
    assert not any(word in proxy.stored_bytes() for word in (b"quokka", b"crm/plan", b"Free"))

    for text in ("Is on the Silver plan.", "Is on the Gold plan."):
        item = proxy.api("PUT", PLAN, {"text": text})
    assert (item["id"], item["key"], item["locked"], item["metadata"]) == (first["id"], "crm/plan", True, {})
    assert proxy.api("GET", PLAN) == item
    history = proxy.api("GET", f"/items/{item['id']}/history")["data"]
    assert [each["text"].split()[3] for each in history] == ["Gold", "Silver", "Free"]
    assert "Gold" in (block := proxy.block("What is 2 + 2?")) and "Free" not in block

    proxy.api("DELETE", PLAN)
    assert proxy.export() == [] and proxy.request("GET", f"/v1/memory{PLAN}").status_code == 404


def test_a_locked_item_is_beyond_a_chat_a_link_and_retention_but_goes_with_its_user(distilling, upstream, clock):
    proxy = distilling
    item = proxy.api("PUT", PLAN, {"text": "Is on the Free plan."})
    upstream.extraction = understanding(
        finding("I am on Gold", "Is on the Gold plan.", "update", id="Free"),
        finding("Forget my plan", "", "forget", id="Free"),
    )
    proxy.tell("I am on Gold now.", "Forget my plan.")
    proxy.api("PATCH", "/settings", {"retention_days": {"all": 1}})
    proxy.flush()
    link = {"key": proxy.api("POST", "/links")["url"].partition("#link=")[2]}
    note = proxy.api("GET", f"/items/{item['id']}/sources")["data"][0]
    for method, path in [
        ("PATCH", f"/items/{item['id']}"), ("DELETE", f"/items/{item['id']}"), ("DELETE", f"/messages/{note['id']}"),
        ("DELETE", f"/conversations/{note['conversation']}"), ("DELETE", PLAN), ("PUT", PLAN),
    ]:  # fmt: skip
        assert proxy.request(method, f"/v1/memory{path}", {"text": "Gold"}, **link).status_code == 403
    clock.advance(10 * 86_400)
    proxy.api("POST", "/tend")
    del item["taken_for_private"]
    assert proxy.items() == [item | {"record": "item", "version": 1, "space": "", "cues": [], "read_for_lists": False}]
    proxy.api("DELETE", "", **link)
    assert b"Free plan" not in proxy.stored_bytes()


def test_an_unlocked_item_gives_way_in_chat_until_the_operator_changes_it(distilling, upstream):
    proxy, home = distilling, {"text": "Lives in Leeds.", "locked": False}
    proxy.api("PUT", "/items/by-key/home", home)
    assert proxy.block("What is 2 + 2?") == ""
    upstream.extraction = understanding(finding("moved to Graz", "Lives in Graz.", "update", id="Leeds"))
    proxy.tell("I moved to Graz.")
    proxy.flush()
    assert proxy.api("PUT", "/items/by-key/home", home)["status"] == "superseded"
    assert proxy.api("PUT", "/items/by-key/home", home | {"text": "Lives in Oslo."})["status"] == "current"
    assert [item["text"] for item in proxy.items(None) if item["key"]] == ["Lives in Oslo."]


def test_a_locked_item_leaves_the_block_when_it_expires(proxy):
    proxy.api("PUT", PLAN, {"text": "Has a voucher.", "expires_at": "2020-01-01"})
    assert proxy.block("What is 2 + 2?") == ""


@pytest.mark.parametrize("query", ["metadata.source=crm&metadata.rank=1", 'metadata={"rank": 1}'])
def test_metadata_filters_lists_and_search_and_a_fact_is_found_once(proxy, query):
    batch(proxy, *({"key": n, "text": f"Ordered tent {n}.", "metadata": {"source": "crm", "rank": n}} for n in (1, 2)))
    proxy.tell("Is the tent waterproof?")
    assert [each["key"] for each in proxy.api("GET", f"/items?{query}")["data"]] == ["1"]
    assert [each["metadata"]["rank"] for each in proxy.api("GET", f"/search?q=tent&{query}")["data"]] == [1]
    assert [each["text"] for each in proxy.api("GET", "/search?q=tent")["data"]].count("Ordered tent 1.") == 1


@pytest.mark.contract
def test_a_batch_reaches_several_users_and_counts_what_it_did(proxy):
    items = [{"user": name, "key": f"k{n}", "text": f"{name} has {n}."} for n in range(3) for name in ("bob", "cy")]
    assert batch(proxy, *items, user=None).json() == {"created": 6, "changed": 0, "unchanged": 0}
    items[0]["text"], items[1]["importance"] = "bob has 9.", 1
    assert batch(proxy, *items, {"key": "k", "text": "Own."}).json() == {"created": 1, "changed": 2, "unchanged": 4}
    assert [item["text"] for item in proxy.items(user="bob")] == ["bob has 9.", "bob has 1.", "bob has 2."]
    assert all(item["evidence"][0]["quote"] == item["text"] for item in proxy.items(None, user="bob"))


@pytest.mark.parametrize(
    ("bad", "status"),
    [
        ({"text": " "}, 400), ({"key": "a"}, 400), ({"user": ""}, 400), ({"user": "{{ID}}"}, 400), ({"tpye": 1}, 400),
        ({"happened_at": "01/02/2024"}, 400), ({"metadata": {"a": "x" * 5000}}, 400), ({"key": "a\nb"}, 400), ({}, 409),
    ],
)  # fmt: skip
def test_a_bad_record_is_named_by_its_place_and_its_batch_stores_nothing(start, bad, status):
    proxy = start(None, item_limit=1 if status == 409 else 9)
    good = [{"user": "al", "key": "a", "text": "One."}, {"key": "a", "text": "Two."}]
    answer = batch(proxy, *good, {"key": "b", "text": "Three."} | bad)
    assert answer.status_code == status and "items[2]" in answer.json()["error"]["message"]
    assert proxy.api("GET", "/users")["data"] == []


def test_a_bound_key_cannot_reach_another_user_by_a_batch(start):
    proxy = start(None, bootstrap_key=(admin := "mlk_" + "k" * 40))
    key = proxy.api("POST", "/keys", {"user": "ann"}, key=admin)["key"]
    assert batch(proxy, {"user": "bob", "key": "a", "text": "One."}, key=key).status_code == 403


def test_keys_come_through_an_export_and_one_that_is_in_use_keeps_its_item(proxy):
    for text in ("Is on the Free plan.", "Is on the Gold plan."):
        proxy.api("PUT", PLAN, {"text": text, "metadata": {"n": 1}})
    exported = proxy.request("GET", "/v1/memory/export").content
    proxy.api("PUT", PLAN, {"text": "Is on no plan."}, user="cy")
    for name in ("bob", "cy"):
        proxy.upload(exported, user=name)
    moved = proxy.api("GET", PLAN, user="bob")
    assert (moved["text"], moved["locked"], moved["metadata"]) == ("Is on the Gold plan.", True, {"n": 1})
    assert [item["text"] for item in proxy.items(user="cy")] == ["Is on no plan."]


def test_a_key_that_was_put_again_stays_with_its_new_item_when_the_old_is_brought_back(distilling, upstream):
    proxy = distilling
    proxy.api("PUT", "/items/by-key/home", {"text": "Lives in Leeds.", "locked": False})
    upstream.extraction = understanding(finding("Forget where I live", "", "forget", id="Leeds"))
    proxy.tell("Forget where I live.")
    proxy.flush()
    proxy.api("PUT", "/items/by-key/home", {"text": "Lives in Oslo."})
    proxy.api("POST", f"/forgotten/{proxy.api('GET', '/forgotten')['data'][0]['id']}/undo")
    assert [(item["key"], item["text"]) for item in proxy.items()] == [
        ("home", "Lives in Oslo."),
        (None, "Lives in Leeds."),
    ]


def test_a_bound_key_neither_changes_a_locked_item_by_key_nor_locks_one(start):
    admin = {"key": "an-admin-key-of-some-length"}
    proxy = start(None, bootstrap_key=admin["key"])
    bound = {"key": proxy.api("POST", "/keys", {"user": "ann"}, **admin)["key"]}
    plan = proxy.api("PUT", PLAN, {"text": "Is on the Free plan."}, **admin)

    refused = [
        proxy.request("PUT", f"/v1/memory{PLAN}", {"text": "Is on the Gold plan."}, **bound),
        proxy.request("PUT", f"/v1/memory{PLAN}", {"text": plan["text"], "locked": False}, **bound),
        proxy.request("DELETE", f"/v1/memory{PLAN}", **bound),
        batch(proxy, {"key": "tea", "text": "Likes tea."}, {"key": "crm/plan", "text": "Gold."}, **bound),
        batch(proxy, {"key": "tea", "text": "Likes tea.", "locked": True}, **bound),
    ]
    assert {(each.status_code, each.json()["error"]["code"]) for each in refused} == {(403, "item_locked")}
    assert [item["id"] for item in proxy.items(**admin)] == [plan["id"]]
    assert proxy.api("GET", PLAN, **bound) == plan

    for text in ("Likes tea.", "Likes green tea."):
        assert not proxy.api("PUT", "/items/by-key/tea", {"text": text}, **bound)["locked"]
    proxy.api("DELETE", "/items/by-key/tea", **bound)

    forged = proxy.request("GET", "/v1/memory/export", **bound).content.replace(b"Free", b"Gold")
    proxy.api("DELETE", "", **bound)
    proxy.upload(forged, **bound)
    assert [item["locked"] for item in proxy.items(**admin)] == [False]
