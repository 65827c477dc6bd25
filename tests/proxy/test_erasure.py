"""What is erased is in no reply and no file, and does not come back."""

import asyncio
import threading

import pytest

from tests.support.background import eventually
from tests.support.proxy import assistant, user
from tests.support.upstream import completion, finding, findings

pytestmark = pytest.mark.contract

SECRET = "I'm allergic to quinces"


@pytest.fixture
def proxy(start, upstream):
    """The allergy is in a message, an item, a topic, two replies, a replay block and Chroma."""
    proxy = start(extraction="on", exact_search_limit=0)
    upstream.extraction = findings(finding(1, "is allergic to", "quinces", "Allergic to quinces."), topic="quinces")
    upstream.reply = "No quinces, then."
    proxy.tell(f"{SECRET}. My dog is called Miso.", conversation="first")
    proxy.flush()
    upstream.extraction, upstream.reply = findings(), "Avoid quince jelly."
    proxy.tell("What should I keep away from?", conversation="second")
    upstream.reply = "Walk him daily."
    proxy.tell("How should I care for my dog?", conversation="third")
    proxy.tell("I like tea", user="bob")
    proxy.flush()
    upstream.reply = "Noted."
    assert b"quince" in proxy.stored_bytes()
    return proxy


@pytest.mark.parametrize("what", ["item", "message", "conversation", "user", "tenant"])
def test_no_trace_is_left_and_the_rest_survives(proxy, what):
    item = next(item for item in proxy.items() if "quince" in item["text"])
    paths = {"item": f"/items/{item['id']}", "message": f"/messages/{item['evidence'][0]['message']}"}
    paths |= {"conversation": "/conversations/first", "user": "", "tenant": "/tenants/default"}
    assert proxy.api("DELETE", paths[what])["erased"]["items"] >= 2

    assert b"quince" not in proxy.stored_bytes().lower()
    assert "quince" not in proxy.block("What am I allergic to?")
    assert ("Miso" in proxy.block("What is my dog called?")) == (what == "item")
    assert ("Walk him daily." in proxy.messages()) == (what not in ("user", "tenant"))
    assert ("tea" in proxy.block("What do I like?", user="bob")) == (what != "tenant")


def test_a_space_is_erased_alone(proxy):
    proxy.tell("I fight dragons.", space="game")
    proxy.api("DELETE", "", space="game")
    assert b"dragons" not in proxy.stored_bytes() and "quinces" in proxy.block("What am I allergic to?")


@pytest.mark.parametrize("what", ["user", "item"])
def test_work_under_way_does_not_bring_it_back_nor_does_the_old_transcript(start, upstream, what):
    def held(answer):
        async def handler(request):
            entered.release()
            await asyncio.to_thread(erased.wait)
            return await completion(request, answer)

        return handler

    entered, erased = threading.Semaphore(0), threading.Event()
    proxy = start(extraction="on", extraction_batch=1)
    upstream.extraction = held(findings(finding(1, "is allergic to", "quinces", "Allergic to quinces.")))
    proxy.tell(SECRET)
    entered.acquire()
    (item,) = eventually(lambda: proxy.api("GET", "/items")["data"])
    upstream.reply = held("You told me: quinces.")
    chat = threading.Thread(target=proxy.tell, args=["What am I allergic to?"])
    chat.start()
    entered.acquire()
    proxy.api("DELETE", f"/items/{item['id']}" if what == "item" else "")
    erased.set()
    chat.join()

    upstream.reply = "Noted."
    proxy.chat([user(SECRET), assistant("Noted."), user("Anyway, I like tea.")])
    proxy.flush()
    assert "quince" not in proxy.block("What am I allergic to?")
    assert b"quince" not in start().stored_bytes()


def test_forgetting_a_move_does_not_bring_back_the_old_home(start):
    proxy = start()
    proxy.tell("I live in Leeds", "I moved to Graz")
    proxy.api("DELETE", f"/items/{proxy.items()[0]['id']}")
    assert proxy.items() == [] and [item["text"] for item in proxy.items("superseded")] == ["I live in Leeds"]
