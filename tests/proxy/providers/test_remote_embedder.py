"""Embedding servers, with the limits that real ones have."""

import pytest
from aiohttp import web

from tests.support.background import eventually, in_background
from tests.support.proxy import user
from tests.support.upstream import Upstream

BEAGLE = "The beagle chewed a cable."
QUESTION = "What did my dog destroy?"


@pytest.fixture
def server(embedder):
    async def embed(request):
        texts = (await request.json())["input"]
        if status := running.refusal(texts):
            return web.json_response({"error": {"message": "No."}}, status=status)
        vectors = (await embedder.embed(texts, query=True))[:, : running.size]
        return web.json_response({"data": [{"embedding": vector.tolist()} for vector in vectors]})

    with in_background(Upstream().serving()) as running:
        running.reply, running.refusal, running.size = embed, lambda _: None, None
        yield running


def remembering(start, server, *more, name="small"):
    proxy = start(None, embedder=name, embedder_url=server.url, embedder_key="key")
    proxy.load([user(BEAGLE)], *([user(text)] for text in [*more, *(f"Invoice {n} was late." for n in range(40))]))
    assert proxy.flush()["failed"] == 0
    return proxy


@pytest.mark.parametrize("name", ["small", "litellm:openai/small"])
def test_a_server_that_takes_few_texts_is_soon_sent_no_more_than_that(start, server, name):
    server.refusal = lambda texts: 400 if len(texts) > 10 else None
    proxy = remembering(start, server, name=name)
    assert "beagle" in proxy.block(QUESTION)
    server.requests.clear()
    proxy.load(*([user(f"Parcel {n} came.")] for n in range(40)))
    proxy.flush()
    assert 1 < max(len(each.body["input"]) for each in server.requests) <= 10


@pytest.mark.parametrize("status", [413, 500])
def test_a_text_that_is_too_long_is_shortened(start, server, status):
    server.refusal = lambda texts: status if max(map(len, texts)) > 150 else None
    proxy = remembering(start, server, "My violin " + "really " * 40 + "needs strings.")
    assert "violin" in proxy.block("Which musical instrument do I play?")
    assert "embedder" not in proxy.chat(f"{QUESTION} " * 20).headers["x-memory-status"]


def test_one_bad_text_blocks_no_other_and_is_still_found_by_its_words(start, server):
    server.refusal = lambda texts: 400 if any("Zanzibar" in text for text in texts) else None
    proxy = remembering(start, server, "Zanzibar is where my sister lives.")
    assert "beagle" in proxy.block(QUESTION) and "Zanzibar" in proxy.block("Where does my sister live?")


@pytest.mark.parametrize("restarts", [False, True])
def test_everything_is_embedded_again_when_the_size_of_the_vectors_changes(start, server, restarts):
    proxy = remembering(start, server)
    assert "beagle" in proxy.block(QUESTION)
    server.size = 300
    if restarts:
        proxy = start(None, embedder="small", embedder_url=server.url)
    eventually(lambda: "beagle" in proxy.block(QUESTION))
    proxy.flush()
    server.requests.clear()
    proxy = start(None, embedder="small", embedder_url=server.url)
    assert proxy.flush() and "beagle" in proxy.block(QUESTION)
    assert not any(BEAGLE in each.body["input"] for each in server.requests)


def test_no_embedder_is_no_failure(start):
    proxy = start(None)
    proxy.tell("My dog is called Miso.")
    assert proxy.chat("What is my dog called?").headers["x-memory-status"] == "recalled"
