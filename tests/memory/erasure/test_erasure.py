"""What is erased is in no reply and no file, and does not come back."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from tests.support.background import eventually
from tests.support.fakes import DAY
from tests.support.proxy import assistant, user
from tests.support.upstream import completion, finding, findings, moving

pytestmark = pytest.mark.contract

SECRET = "I'm allergic to quinces"


@pytest.fixture
def proxy(start, upstream):
    """The allergy is in a message, an item, a topic, two replies, a replay block and Chroma."""
    proxy = start(extraction="on", exact_search_limit=0)
    upstream.extraction = findings(
        finding("quinces", "Allergic to quinces.", predicate="is allergic to", object="quinces"), topic="quinces"
    )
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
    upstream.extraction = held(
        findings(finding("quinces", "Allergic to quinces.", predicate="is allergic to", object="quinces"))
    )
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


def test_forgetting_a_move_does_not_bring_back_the_old_home(start, upstream):
    proxy = start(extraction="on")
    upstream.extraction = moving()
    proxy.distil("I live in Leeds", "I moved to Graz")
    proxy.api("DELETE", f"/items/{proxy.items()[0]['id']}")
    assert proxy.items() == [] and [item["text"] for item in proxy.items("superseded")] == ["Lives in Leeds."]


@pytest.mark.parametrize("extraction", ["on", "off"])
def test_forgetting_an_edited_item_takes_every_wording(start, upstream, extraction):
    proxy = start(extraction=extraction)
    upstream.extraction = findings(finding("latex", "Allergic to latex.", predicate="is allergic to", object="latex"))
    upstream.reply = "No latex, then."
    proxy.tell("I'm allergic to latex. My dog is called Miso.")
    path = f"/items/{next(item['id'] for item in proxy.items() if 'latex' in item['text'])}"
    for text in ("Allergic to rubber.", "Allergic to neoprene."):
        proxy.api("PATCH", path, {"text": text})
    proxy.api("DELETE", path)
    assert not [word for word in (b"latex", b"rubber", b"neoprene") if word in proxy.stored_bytes()]
    assert "Miso" in proxy.block("What is my dog called, and what am I allergic to?")


def test_forgetting_an_edited_move_leaves_the_home_before_it(start, upstream):
    proxy = start(extraction="on")
    upstream.extraction = moving()
    proxy.distil("I live in Leeds", "I moved to Graz")
    path = f"/items/{proxy.items()[0]['id']}"
    proxy.api("PATCH", path, {"text": "I moved to Linz"})
    proxy.api("DELETE", path)
    assert [item["text"] for item in proxy.items(None)] == ["I live in Leeds", "Lives in Leeds."]


@pytest.mark.parametrize("how", ["forgotten", "retention"])
@pytest.mark.parametrize("order", [1, -1])
def test_of_two_facts_from_the_same_words_the_other_stays(start, upstream, clock, how, order):
    proxy = start(extraction="on")
    said = "I sprained my ankle and am allergic to penicillin."
    both = [
        finding(said, "Sprained an ankle.", predicate="sprained", object="ankle", type="event"),
        finding(said, "Allergic to penicillin.", predicate="is allergic to", object="penicillin", importance=5),
    ]
    upstream.extraction = findings(*both[::order])
    proxy.tell(said)
    ankle, allergy = sorted(proxy.items(), key=lambda item: "ankle" not in item["text"])
    assert ankle["evidence"] == allergy["evidence"] and not allergy["expires_at"]
    if how == "forgotten":
        proxy.api("DELETE", f"/items/{ankle['id']}")
    else:
        proxy.api("PATCH", "/settings", {"retention_days": {"event": 10}})
        clock.advance(11 * DAY)
    eventually(lambda: b"ankle" not in proxy.stored_bytes())
    assert [item["text"] for item in proxy.items()] == ["Allergic to penicillin."]
    assert proxy.messages("user") == ["[forgotten] [Allergic to penicillin.]"]
    assert "penicillin" in proxy.block("What am I allergic to?")
    proxy.api("DELETE", f"/items/{allergy['id']}")
    assert b"penicillin" not in proxy.stored_bytes()


@pytest.mark.parametrize("said", ["I sprained my ankle, I am allergic to latex", "我感冒了，对花生过敏"])
def test_without_an_llm_an_allergy_does_not_lapse_with_a_cold_in_the_same_words(start, said):
    proxy = start(None)
    proxy.tell(said)
    assert [(item["text"], item["type"], item["expires_at"]) for item in proxy.items()] == [(said, "attribute", None)]


def test_forgetting_words_spares_a_longer_statement_that_has_them(start):
    proxy = start()
    proxy.tell("I like tea, and I like tea with rum")
    proxy.api("DELETE", f"/items/{proxy.items()[0]['id']}")
    assert [item["text"] for item in proxy.items()] == ["I like tea with rum"]
    assert proxy.messages("user") == ["[forgotten], and I like tea with rum"]


def test_a_passing_state_does_not_hide_what_was_said_beside_it(start, clock):
    proxy = start(None)
    proxy.tell("I sprained my ankle really badly on the stairs at the office and I love jazz")
    proxy.flush()
    clock.advance(60 * DAY)
    block = proxy.block("Can you recommend some jazz records, concerts, books, films or podcasts for me?")
    assert "jazz" in block and "ankle" not in block


def test_an_item_that_is_edited_while_it_is_embedded_gets_the_vector_of_its_new_text(start, embedder):
    async def embed(texts, *, query):
        while "Keeps bees." in texts and not edited.is_set():
            reached.set()
            await asyncio.sleep(0.01)
        return await embedder.embed(texts, query=query)

    reached, edited = threading.Event(), threading.Event()
    proxy = start(SimpleNamespace(identity=embedder.identity, embed=embed))
    item = proxy.api("POST", "/items", {"text": "Keeps bees."})
    assert reached.wait(30)
    proxy.api("PATCH", f"/items/{item['id']}", {"text": "Plays the violin."})
    edited.set()
    proxy.flush()
    hits = proxy.api("GET", "/search?q=Practising a string instrument&type=attribute")["data"]
    assert [hit["text"] for hit in hits] == ["Plays the violin."]


@pytest.mark.parametrize(
    ("query", "headers"),
    [
        ("?space=", {}), ("?space", {}), ("?space=%20", {}), ("?space=work&space=", {}), ("?space=work&space=game", {}),
        ("", {"X-Memory-Space": ""}), ("", {"X-Memory-User": ""}),
    ],
)  # fmt: skip
def test_a_name_that_was_left_empty_erases_nothing(start, query, headers):
    proxy = start(None, default_user="ann")
    proxy.tell("I like tea", space="work")
    refused = proxy.http.delete(f"/v1/memory{query}", headers=headers)
    assert refused.status_code == 400 and "nothing was erased" in refused.text
    assert proxy.messages("user") == ["I like tea"]
