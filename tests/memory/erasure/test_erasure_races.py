"""Work that is under way when something is erased, and requests that are sent again afterwards."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from memlane_memory import StoreError
from memlane_memory.erasure import purge, removal
from memlane_memory.store.scope_store import ScopeStore
from tests.support.background import eventually
from tests.support.proxy import assistant, user
from tests.support.upstream import DONE, chunk, stream

pytestmark = pytest.mark.contract

SECRET = "I'm allergic to quinces"
OPENING = [user("Hello there, can you help?"), assistant("Noted.")]


@pytest.fixture
def proxy(start):
    return start(None)


@contextmanager
def streaming(proxy, messages, reply="No quinces, then.", **named):
    """The reply is half written inside the block, and ends after it."""

    async def handler(request):
        response = await stream(request, chunk({"content": reply}))
        begun.set()
        await asyncio.to_thread(ending.wait)
        await response.write(chunk(finish="stop") + DONE)
        return response

    begun, ending = threading.Event(), threading.Event()
    proxy.upstream.reply = handler
    with ThreadPoolExecutor() as threads:
        response = threads.submit(proxy.chat, messages, body={"stream": True}, **named)
        assert begun.wait(30)
        proxy.upstream.reply = "Noted."
        try:
            yield
        finally:
            ending.set()
    assert response.result().content.endswith(DONE)


@contextmanager
def importing(proxy, monkeypatch, send, after):
    """The import has made so many writes inside the block, and goes on after it."""

    async def write(self, *arguments, **named):
        while len(writes) >= after and not resumed:
            await asyncio.sleep(0.01)
        result = await real(self, *arguments, **named)
        writes.append(result)
        return result

    real, writes, resumed = ScopeStore.write, [], False
    monkeypatch.setattr(ScopeStore, "write", write)
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(send)
        eventually(lambda: len(writes) == after)
        try:
            yield answer
        finally:
            resumed = True


@pytest.mark.parametrize("mode", ["on", "write"])
@pytest.mark.parametrize("path", ["", "?space=work", "/tenants/default", "/conversations/c"])
@pytest.mark.parametrize("history", [[], OPENING], ids=["first turn", "later turn"])
def test_a_turn_that_is_streaming_is_not_stored_nor_is_its_regeneration(proxy, path, mode, history):
    named = {"conversation": "c", "space": "work", "mode": mode}
    if history:
        proxy.chat(history[:1], **named)
    with streaming(proxy, [*history, user(SECRET)], **named):
        proxy.request("DELETE", f"/v1/memory{path}", space="work" * ("conversations" in path))
    proxy.chat([*history, user(SECRET)], **named)
    assert proxy.messages() == []
    proxy.chat([*history, user(SECRET), assistant("No quinces, then."), user("I like tea")], **named)
    assert proxy.messages("user") == ["I like tea"] and b"quince" not in proxy.stored_bytes()


def test_an_unnamed_conversation_takes_its_streaming_turn_along(proxy):
    proxy.chat(OPENING[:1])
    with streaming(proxy, [*OPENING, user(SECRET)]):
        proxy.api("DELETE", f"/conversations/{proxy.api('GET', '/conversations')['data'][0]['id']}")
    assert proxy.messages() == []


def test_an_erasure_elsewhere_costs_a_streaming_turn_nothing(proxy):
    proxy.tell("I like figs", conversation="other")
    proxy.tell("I like figs", user="bob")
    with streaming(proxy, SECRET, conversation="c", mode="write"):
        proxy.api("DELETE", "/conversations/other")
        proxy.api("DELETE", "", user="bob")
        proxy.api("DELETE", "?space=work")
    assert proxy.messages() == [SECRET, "No quinces, then."]


def test_a_reply_that_had_the_erased_message_in_its_history_is_dropped(proxy):
    proxy.tell(SECRET, conversation="c")
    with streaming(proxy, [user(SECRET), assistant("Noted."), user("Any recipes?")], conversation="c", mode="write"):
        proxy.api("DELETE", f"/messages/{proxy.export()[0]['id']}")
    assert proxy.messages("user") == ["Any recipes?"] and b"quince" not in proxy.stored_bytes()


@pytest.mark.parametrize("conversation", ["c", None])
@pytest.mark.parametrize("what", ["user", "conversation", "message", "item"])
def test_regenerating_an_erased_turn_stores_nothing(proxy, upstream, what, conversation):
    upstream.reply = "No quinces, then?"
    proxy.tell(f"{SECRET}. The bus was late.", conversation=conversation)
    (item,), said = proxy.items(), proxy.export()[0]
    paths = {"message": f"/messages/{said['id']}", "conversation": f"/conversations/{said['conversation']}"}
    proxy.api("DELETE", (paths | {"item": f"/items/{item['id']}", "user": ""})[what])
    proxy.tell(f"{SECRET}. The bus was late.", conversation=conversation)
    upstream.reply = "Noted."
    answer = [user(f"{SECRET}. The bus was late."), assistant("No quinces, then?"), user("Right")]
    proxy.chat(answer, conversation=conversation)
    assert "Right" in proxy.messages() and b"quince" not in proxy.stored_bytes()


@pytest.mark.parametrize("how", ["later", "after another turn", "in a named conversation"])
def test_the_same_words_can_be_told_anew(proxy, clock, how):
    proxy.tell(SECRET)
    proxy.api("DELETE", "")
    clock.advance(601 * (how == "later"))
    proxy.tell(*["Hello"] * (how == "after another turn"), SECRET, conversation="c" * ("named" in how))
    assert SECRET in proxy.messages()


@pytest.mark.parametrize("route", ["conversations", "import"])
def test_an_import_stops_when_its_user_is_erased(proxy, monkeypatch, route):
    body = {"conversations": [{"id": f"c{n}", "messages": [user(f"Shelf {n} is empty.")]} for n in range(20)]}
    with importing(proxy, monkeypatch, lambda: proxy.request("POST", f"/v1/memory/{route}", body), 5) as answer:
        assert proxy.api("DELETE", "")["erased"]["messages"] == 5
    assert json.loads(answer.result().text.splitlines()[-1])["error"]["code"] == "erased_meanwhile"
    assert proxy.api("GET", "/users")["data"] == [] and b"Shelf" not in proxy.stored_bytes()
    assert proxy.request("POST", f"/v1/memory/{route}", body).is_success and len(proxy.messages()) == 20


def test_an_import_goes_on_without_a_conversation_that_is_erased(proxy, monkeypatch):
    long = [user(f"Shelf {n} is empty.") for n in range(200)]
    with importing(proxy, monkeypatch, lambda: proxy.load(long, [user("I like tea")]), 2):
        proxy.api("DELETE", "/conversations/c0")
    assert proxy.messages() == ["I like tea"]


def test_a_restored_export_brings_no_item_whose_message_was_erased_meanwhile(proxy, monkeypatch):
    proxy.tell(SECRET, "I like tea", user="bob")
    proxy.flush(user="bob")
    exported = proxy.request("GET", "/v1/memory/export", user="bob").content
    with importing(proxy, monkeypatch, lambda: proxy.upload(exported), 1):
        proxy.api("DELETE", f"/messages/{proxy.export()[0]['id']}")
    assert [item["text"] for item in proxy.items()] == ["I like tea"]


def test_an_erasure_of_many_batches_takes_what_was_stored_between_them(proxy, upstream, monkeypatch):
    async def erasing(*arguments, last):
        if last:
            await asyncio.to_thread(proxy.tell, "The quince tree is in bloom.", conversation="c0")
        return await real(*arguments, last=last)

    real = removal.erasing
    proxy.load([user(f"Quince {n} is ripe.") for n in range(250)], [user("I like tea")])
    proxy.flush()
    monkeypatch.setattr(removal, "erasing", erasing)
    assert proxy.api("DELETE", "/conversations/c0")["erased"]["messages"] == 252
    assert proxy.messages() == ["I like tea"] and b"quince" not in proxy.stored_bytes().lower()


def test_a_user_whose_erasure_was_cut_short_is_out_of_reach_and_then_purged(start, monkeypatch):
    def broken(_):
        raise StoreError("The connection broke.")

    proxy = start(None)
    proxy.load([user(f"Quince {n} is ripe.") for n in range(600)])
    with monkeypatch.context() as patch:
        patch.setattr(purge, "_purge_some", broken)
        assert proxy.request("DELETE", "/v1/memory").status_code == 503
        assert proxy.messages() == [] and [each["id"] for each in proxy.api("GET", "/tenants")["data"]] == []
        proxy.tell("I like tea")
        assert b"Quince" in proxy.stored_bytes()
    proxy = start(None)
    eventually(lambda: b"Quince" not in proxy.stored_bytes())
    assert proxy.messages("user") == ["I like tea"]
