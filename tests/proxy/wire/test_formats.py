"""Responses and Anthropic's Messages."""

import itertools

import anthropic
import openai
import pytest

from tests.support.proxy import PROVIDER_KEY, assistant, user
from tests.support.upstream import answering, anthropic_message, event, stream

pytestmark = pytest.mark.shared_server

ADMIN = "an-admin-key-of-some-length"
CALL = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "look", "arguments": "{}"}


def say(proxy, wire, text, streamed):
    body = {"input": text} if wire == "responses" else {"messages": [user(text)], "max_tokens": 9}
    return proxy.request("POST", f"/v1/{wire}", body | {"model": "m", "stream": streamed}).raise_for_status()


@pytest.mark.parametrize("streamed", [False, True])
def test_one_memory_serves_all_three_formats(proxy, upstream, streamed):
    told = {"chat/completions": "Miso", "responses": "Pixel", "messages": "Tofu"}
    for wire, name in told.items():
        upstream.reply = f"Hello to {name}."
        say(proxy, wire, f"I have a dog called {name}.", streamed)
    assert proxy.messages("assistant") == [f"Hello to {name}." for name in told.values()]
    for wire in told:
        assert say(proxy, wire, f"What are my dogs called? {wire}", streamed).headers["x-memory-status"] == "recalled"
        assert all(name in upstream.last.block for name in told.values())


def test_a_chain_of_responses_is_one_conversation_and_shows_each_memory_once(proxy, upstream):
    proxy.tell("My dog is called Miso.")
    responses = proxy.sdk().responses
    upstream.reply = [CALL]
    first = responses.create(model="m", input=[user([{"type": "input_text", "text": "Book a vet for my dog."}])])
    assert upstream.last.body["input"][0]["content"][0]["type"] == "input_text" and "Miso" in upstream.last.block
    upstream.reply = "Booked. Is he vaccinated?"
    output = {"type": "function_call_output", "call_id": "call_1", "output": "ok"}
    second = responses.create(model="m", input=[output], previous_response_id=first.id)
    upstream.reply = "Good."
    responses.create(model="m", input="yes", previous_response_id=second.id)

    assert upstream.last.body["input"] == "yes"
    chain = [each for each in proxy.export() if each["record"] == "message"][2:]
    assert [each["content"] for each in chain] == [
        "Book a vet for my dog.",
        "Called look()\nWorked.",
        "Booked. Is he vaccinated?",
        "yes",
        "Good.",
    ]
    assert len({each["conversation"] for each in chain}) == 1


@pytest.mark.parametrize("mode", ["on", "off"])
def test_under_the_proxys_key_a_response_is_its_owners_alone(start, upstream, mode):
    shared = {"upstream_key": "sk-shared", "bootstrap_key": ADMIN}
    as_admin = {"Authorization": f"Bearer {ADMIN}"}
    made = start(**shared).request("POST", "/v1/responses", {"input": "hi"}, headers=as_admin, mode=mode).json()
    proxy = start(**shared)
    upstream.reply = answering(body=b"{}")
    attempts = [
        ("POST", "/v1/responses", {"input": "more", "previous_response_id": made["id"]}),
        ("POST", "/v1/responses", {"input": [{"type": "item_reference", "id": made["output"][0]["id"]}, user("x")]}),
        ("GET", f"/v1/responses/{made['id']}", None),
        ("GET", f"/v1/responses/{made['id']}/input_items", None),
        ("DELETE", f"/v1/responses/{made['id']}", None),
    ]
    for attempt, (name, expected) in itertools.product(attempts, [("bob", 404), ("ann", 200)]):
        before = len(upstream.requests)
        assert proxy.request(*attempt, headers=as_admin, user=name, mode=mode).status_code == expected
        assert len(upstream.requests) - before == (expected == 200)
    assert proxy.request("POST", "/v1/responses", {"conversation": "conv_1"}, headers=as_admin).status_code == 403


@pytest.mark.own_server
def test_messages_keep_their_headers_and_tool_results_come_first(proxy, upstream):
    proxy.tell("My dog is called Miso.")
    use = {"type": "tool_use", "id": "t1", "name": "look", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": "I live in Narvik."}
    messages = [user("Look."), assistant([use]), user([result, {"type": "text", "text": "And what is my dog called?"}])]
    headers = {"X-Memory-User": "ann", "x-api-key": PROVIDER_KEY, "anthropic-beta": "b1"}
    proxy.http.post("/v1/messages", json={"model": "m", "system": "Be brief.", "messages": messages}, headers=headers)
    first, block, words = upstream.last.body["messages"][2]["content"]
    assert (first, words) == (result, messages[2]["content"][1]) and "Miso" in block["text"]
    assert upstream.last.body["system"] == "Be brief."
    sent = upstream.last.headers
    assert (sent["x-api-key"], sent["anthropic-beta"]) == (PROVIDER_KEY, "b1") and "authorization" not in sent
    assert b"Narvik" not in proxy.stored_bytes()


def test_counting_tokens_includes_the_block_and_learns_nothing(proxy, upstream):
    proxy.tell("My dog is called Miso.")
    upstream.reply = answering(body=b'{"input_tokens": 77}', content_type="application/json")
    assert proxy.anthropic().messages.count_tokens(model="m", messages=[user("Who is my dog?")]).input_tokens == 77
    assert "Miso" in upstream.last.block and len(proxy.messages()) == 2


def test_a_memlane_key_in_x_api_key_never_goes_upstream(start, upstream):
    proxy = start(bootstrap_key=ADMIN, upstream_key="sk-shared")
    ask = {"model": "m", "max_tokens": 9, "messages": [user("hi")]}
    with pytest.raises(anthropic.AuthenticationError) as refused:
        proxy.anthropic().messages.create(**ask)
    assert refused.value.body["type"] == "error" and refused.value.body["error"]["type"] == "authentication_error"
    proxy.http.post("/v1/messages", json=ask, headers={"x-api-key": ADMIN}).raise_for_status()
    assert ADMIN not in str(upstream.last.headers) and upstream.last.headers["x-api-key"] == "sk-shared"


def test_a_cut_stream_raises_in_both_sdks_and_is_not_learnt(proxy, upstream):
    upstream.reply = lambda request: anthropic_message(request, "Half", cut=True)
    with pytest.raises(anthropic.APIError, match="before its reply was complete"):
        list(proxy.anthropic().messages.create(model="m", max_tokens=9, messages=[user("I ski.")], stream=True))
    upstream.reply = lambda request: stream(request, event({"type": "response.output_text.delta", "delta": "Half"}))
    with pytest.raises(openai.APIError, match="before its reply was complete"):
        list(proxy.sdk().responses.create(model="m", input="I ski.", stream=True))
    assert proxy.messages() == []


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/messages"])
def test_a_turn_that_cannot_be_understood_is_relayed_untouched(proxy, upstream, path):
    raw = b'{"model": "m",  "input": 7, "messages": [7]}'
    assert proxy.request("POST", path, raw).headers["x-memory-status"] == "skipped; reason=unreadable-request"
    assert upstream.last.raw == raw
