"""Responses whose history or reply the provider keeps."""

import pytest
from aiohttp import web

from tests.support.proxy import user


def respond(proxy, text, path="/v1/responses", **body):
    return proxy.request("POST", path, {"model": "m", "input": text} | body)


def in_background(upstream, text):
    """It is done at the second look."""

    async def answer(request):
        looks.append(request.method)
        output = [{"type": "message", "id": "msg_b", "content": [{"type": "output_text", "text": text}]}]
        done = {"status": "completed", "output": output} if len(looks) > 2 else {"status": "queued", "output": []}
        return web.json_response({"id": "resp_b", "object": "response"} | done)

    looks, upstream.reply = [], answer


@pytest.mark.parametrize("conversation", ["conv_1", {"id": "conv_1"}])
def test_a_stored_conversation_is_not_shown_the_same_memory_again(proxy, upstream, conversation):
    proxy.tell("My dog is called Miso.")
    shown = []
    for named in (conversation, conversation, "conv_2"):
        respond(proxy, "What is my dog called?", conversation=named).raise_for_status()
        shown.append("Miso" in upstream.last.block)
    assert shown == [True, False, True]


@pytest.mark.contract
def test_a_background_response_is_learnt_once_when_it_is_polled(start, upstream, clock):
    in_background(upstream, "Call it Petrel.")
    assert respond(start(), "Name my boat.", background=True).json()["status"] == "queued"
    clock.advance(3600)
    proxy = start()
    assert proxy.messages() == ["Name my boat."]
    statuses = [proxy.request("GET", "/v1/responses/resp_b", user=None).json()["status"] for _ in range(3)]
    assert statuses == ["queued", "completed", "completed"]
    assert proxy.messages() == ["Name my boat.", "Call it Petrel."]


@pytest.mark.contract
def test_a_background_response_teaches_nothing_once_its_user_is_erased(proxy, upstream):
    in_background(upstream, "Call it Petrel.")
    respond(proxy, "Name my boat.", background=True)
    proxy.request("DELETE", "/v1/memory")
    for _ in range(2):
        proxy.request("GET", "/v1/responses/resp_b").raise_for_status()
    assert proxy.export() == []


def test_a_history_is_compacted_under_the_proxys_key_without_memory(start, upstream):
    proxy, said = start(upstream_key="sk-the-proxys-own"), [user("What is my dog called?")]
    proxy.tell("My dog is called Miso.")
    assert respond(proxy, said, "/v1/responses/compact").status_code == 200
    assert (upstream.last.path, upstream.last.body["input"]) == ("/v1/responses/compact", said)
    assert len(proxy.messages()) == 2
    assert respond(proxy, said, "/v1/responses/compact", previous_response_id="resp_x").status_code == 404


def test_a_websocket_is_turned_down_with_the_status_that_clients_fall_back_on(proxy, upstream):
    answer = proxy.request("GET", "/v1/responses", headers={"Connection": "Upgrade", "Upgrade": "websocket"})
    assert answer.status_code == 426 and not upstream.requests
