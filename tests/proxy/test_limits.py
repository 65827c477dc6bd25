"""The limits on rate, items and the queue, and that one user's load stays theirs."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from memlane_memory.learn.indexer import Indexer
from memlane_proxy.auth import access
from memlane_proxy.auth.access import Rates
from memlane_proxy.http.errors import ApiError
from tests.support.background import eventually
from tests.support.fakes import Stallable
from tests.support.proxy import user
from tests.support.upstream import finding, moving

pytestmark = pytest.mark.contract
KEY = "an-admin-key-for-the-tests"


@pytest.fixture
def imports_held(monkeypatch):
    """Imports are not indexed until this is emptied."""

    async def index(self, claim, store):
        while held and claim.kind == "import":
            await asyncio.sleep(0.01)
        return await real(self, claim, store)

    real, held = Indexer.run, [True]
    monkeypatch.setattr(Indexer, "run", index)
    return held


def test_a_key_past_its_rate_gets_429_and_other_keys_do_not(start, upstream):
    proxy = start(None, bootstrap_key=KEY, rate_limit=2)
    key = proxy.api("POST", "/keys", {}, key=KEY)["key"]
    proxy.tell("One", "Two", key=key)
    refused = proxy.chat("Three", key=key)
    assert (refused.status_code, refused.json()["error"]["type"]) == (429, "rate_limit_error")
    assert 1 <= int(refused.headers["retry-after"]) <= 30 and len(upstream.requests) == 2
    assert proxy.messages("user", key=KEY) == ["One", "Two"] and proxy.http.get("/readyz").is_success


def test_invalid_keys_get_429_and_a_valid_one_from_the_same_address_does_not(start, monkeypatch):
    monkeypatch.setattr(access, "_GUESSES_A_MINUTE", 8)
    proxy = start(None, bootstrap_key=KEY, rate_limit=4)
    first, second = (proxy.api("POST", "/keys", {}, key=KEY)["key"] for _ in range(2))
    assert [proxy.chat("Hi", key=f"mlk_guess{n}").status_code for n in range(6)] == [401] * 4 + [429] * 2
    assert proxy.chat("Hi", key=first).is_success
    assert "invalid keys" in proxy.chat("Hi", key="mlk_link.guess").text
    for n in range(3):
        assert proxy.chat("Hi", key=f"mlk_again{n}").headers["retry-after"]
    assert (proxy.chat("Hi", key=second).status_code, proxy.chat("Hi", key=first).status_code) == (429, 200)


def test_waiting_as_long_as_told_is_enough():
    now = 1000.0
    rates = Rates(7, lambda: now)
    for _ in range(7):
        rates.spend("key")
    for _ in range(3):
        with pytest.raises(ApiError) as refusal:
            rates.spend("key")
        now += int(refusal.value.headers["retry-after"])
        rates.spend("key")


def test_at_the_item_limit_messages_are_still_recalled_and_updates_still_made(start, upstream):
    proxy = start(item_limit=2, extraction="on")
    upstream.extraction = moving(finding("quinces", "Is allergic to quinces."), finding("Miso", "Has a dog, Miso."))
    proxy.distil("I live in Leeds.", "I am allergic to quinces.", "My dog is called Miso.", "I moved to Graz.")
    assert [item["text"] for item in proxy.items()] == ["Is allergic to quinces.", "Lives in Graz."]
    assert "Miso" in proxy.block("What is my dog called?")
    refused = proxy.request("POST", "/v1/memory/items", {"text": "Keeps bees."}, space="work")
    assert refused.status_code == 409 and "MEMLANE_ITEM_LIMIT" in refused.text
    proxy.api("POST", "/items", {"text": "Keeps bees."}, user="bob")
    exported = proxy.request("GET", "/v1/memory/export").content
    assert "MEMLANE_ITEM_LIMIT" in proxy.upload(exported, user="bob")["error"]["message"]


def test_a_full_queue_refuses_only_that_users_imports_and_a_file_waits_its_turn(start, imports_held):
    proxy, notes = start(queue_limit=3), [[user(f"Shelf {n} is empty.")] for n in range(5)]
    assert "in parts" in proxy.load(*notes).json()["error"]["message"]
    proxy.load(*notes[:3]).raise_for_status()
    refused = proxy.load([user("One more.")])
    assert refused.status_code == 429 and refused.headers["retry-after"] and len(proxy.messages()) == 3
    proxy.load(notes[0], user="bob").raise_for_status()
    proxy.tell("My dog is called Miso.")
    assert "Miso" in proxy.block("What is my dog called?")

    with ThreadPoolExecutor() as threads:
        lines = "\n".join(json.dumps({"messages": each}) for each in notes).encode()
        imported = threads.submit(proxy.upload, lines, user="cyd")
        eventually(lambda: len(proxy.messages(user="cyd")) == 3)
        imports_held.clear()
    assert imported.result()["imported"]["messages"] == 5


def test_past_the_queue_limit_a_turn_is_stored_but_not_distilled(start):
    proxy = start(extraction="on", queue_limit=2)
    proxy.tell("I like tea.", "I like jazz.", "I like figs.")
    assert proxy.flush()["extraction"]["turns"] == 2 and len(proxy.messages("user")) == 3


def test_a_small_import_does_not_wait_for_a_large_one(start, embedder, imports_held):
    proxy = start(watched := Stallable(embedder))
    proxy.load(*([user(f"Shelf {n} is empty.")] for n in range(40)))
    proxy.load([user("We adopted a greyhound.")], user="bob")
    imports_held.clear()
    proxy.flush()
    proxy.flush(user="bob")
    assert watched.embedded.index("We adopted a greyhound.") < watched.embedded.index("Shelf 39 is empty.")


def test_a_users_slow_job_holds_up_no_other_user(start, monkeypatch):
    async def index(self, claim, store):
        if claim.scope_id == 1:
            await asyncio.Event().wait()
        return await real(self, claim, store)

    real = Indexer.run
    monkeypatch.setattr(Indexer, "run", index)
    proxy = start()
    proxy.tell("This takes very long to index.")
    proxy.tell("My dog is called Miso.", user="bob")
    assert "Miso" in proxy.block("What is my dog called?", user="bob")
