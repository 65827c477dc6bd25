"""A long conversation goes upstream as a short window, with the cut turns' words when they matter."""

import json
from itertools import pairwise

import pytest
from aiohttp import web

from tests.support.long_chats import ASKED, BOAT, PATHS, assert_valid, filler, long_chat, messages_of, step, tokens
from tests.support.proxy import assistant, user
from tests.support.upstream import completion, findings

pytestmark = pytest.mark.shared_server

SYSTEM = {"role": "system", "content": "You help with essays."}
THOUGHT = {"type": "thinking", "thinking": "hm", "signature": "s"}


def send(proxy, wire, messages, window=1200, **named):
    body = {"model": "m", "input" if wire == "responses" else "messages": messages}
    return proxy.request("POST", PATHS[wire], body, window=window, **named).raise_for_status()


def converse(proxy, messages, wire="chat", **named):
    """Turn by turn. Returns what was sent for each."""
    sent = []
    for at in range(0, len(messages), 2):
        proxy.upstream.reply = messages[at + 1]["content"]
        send(proxy, wire, messages[: at + 1], **named)
        sent.append(proxy.upstream.last.body)
    return sent


def changes(sent):
    return sum(after[: len(before)] != before for before, after in pairwise(map(messages_of, sent)))


@pytest.mark.contract
def test_the_oldest_turns_are_cut_and_come_back_when_asked_for_in_every_format(proxy, upstream):
    for wire in PATHS:
        history = [SYSTEM] * (wire != "messages") + long_chat()
        reply = send(proxy, wire, [*history, user(ASKED)], user=wire)
        sent = messages_of(upstream.last.body)
        assert tokens(upstream.last.body) <= 1200 < tokens({"messages": history})
        assert_valid(upstream.last.body)
        assert sent[-5:-1] == history[-4:] and (wire == "messages" or sent[0] == SYSTEM)
        assert BOAT in upstream.last.block and "earlier in this conversation" in upstream.last.block
        assert reply.headers["x-memory-status"] == "recalled"

    receipt = proxy.api("GET", f"/receipts/{reply.headers['x-memory-receipt']}", user=wire)
    assert receipt["tokens_received"] == pytest.approx(tokens({"messages": history}), rel=0.1)
    assert receipt["tokens_sent"] == pytest.approx(tokens(upstream.last.body), rel=0.1)
    assert any(BOAT in each["text"] and "window" in each["why"] for each in receipt["included"])
    metrics = dict(line.split() for line in proxy.http.get("/metrics").text.splitlines() if "_window_" in line[:16])
    assert float(metrics["memlane_window_received_tokens_total"]) == pytest.approx(3 * receipt["tokens_received"], 0.1)
    assert float(metrics["memlane_window_sent_tokens_total"]) == pytest.approx(3 * receipt["tokens_sent"], 0.1)


def test_it_is_off_until_a_header_a_route_or_the_setting_names_it(start, upstream):
    def size(model="m", **named):
        proxy.chat([*long_chat(), user("Go on.")], body={"model": model}, **named).raise_for_status()
        return tokens(upstream.last.body)

    proxy = start(None)
    whole = size()
    assert len(upstream.last.body["messages"]) == 81 and len(proxy.messages()) == 2
    routes = [{"model": name, "url": upstream.url, "window_tokens": n} for name, n in (("tiny", 200), ("wide", 0))]
    proxy = start(None, window_tokens=2000, routes=routes)
    assert size("tiny") <= 200 < size() <= 2000 < whole <= size("wide")
    assert size(window=200) <= 200 and size(window="0") >= whole
    refused = proxy.chat("Hello.", window="8k")
    assert refused.status_code == 400 and "X-Memory-Window" in refused.text


@pytest.mark.parametrize(("wire", "conversation"), [("chat", None), ("messages", "c"), ("responses", None)])
def test_cuts_are_rare_and_outlast_a_restart(start, upstream, wire, conversation):
    proxy, history = start(None), long_chat(50)
    sent = converse(proxy, history, wire, window=2000, conversation=conversation)
    assert all(tokens(body) <= 2000 for body in sent) and 1 <= changes(sent) <= 4
    assert proxy.messages() == [message["content"].strip() for message in history]

    proxy = start(None)
    send(proxy, wire, [*history, user("Thanks.")], window=2000, conversation=conversation, mode="read")
    assert changes([sent[-1], upstream.last.body]) == 0
    send(proxy, wire, [*history, user(ASKED)], window=2000, conversation=conversation, mode="read")
    assert BOAT in upstream.last.block


def test_a_history_that_fits_is_left_whole_and_its_block_takes_only_what_is_left(start, upstream):
    proxy = start(None)
    proxy.load([user(f"My boat number {n} at the rowing club is called Tern {n}.") for n in range(40)])
    proxy.flush()
    history = [*filler(0, 3), user(ASKED)]
    send(proxy, "chat", history, window=600)
    assert upstream.last.body["messages"][:-1] == history[:-1]
    assert "Tern" in upstream.last.block and tokens(upstream.last.body) <= 600


@pytest.mark.parametrize("wire", PATHS)
def test_a_long_tool_loop_has_its_old_results_shortened_before_any_turn_is_cut(start, upstream, wire):
    proxy, messages, sent = start(None), [*filler(0, 2), user("Audit these files.")], []
    for n in range(24):
        messages += step(wire, [f"call_{n}"], f"File {n}. " + "row of data " * 130)
        send(proxy, wire, messages, window=5000)
        sent.append(body := upstream.last.body)
        assert_valid(body)
        assert tokens(body) <= 5000 and messages_of(body)[-1] == messages[-1]
        assert len(messages_of(body)) == len(messages)
    assert "characters left out]" in json.dumps(messages_of(body)[6]) and changes(sent) <= 3
    assert not any("row of data" in each for each in proxy.messages())


def test_thinking_is_dropped_before_a_cut_and_kept_after_it(start, upstream):
    proxy, messages = start(None), long_chat(45)
    for message in messages[1::2]:
        message["content"] = [THOUGHT, {"type": "text", "text": message["content"]}]
    sent = [body["messages"] for body in converse(proxy, messages, "messages", window=2000)]
    cuts = [at for at in range(1, len(sent)) if sent[at][: len(sent[at - 1])] != sent[at - 1]]
    assert cuts and all("signature" not in json.dumps(sent[at]) for at in cuts)
    assert json.dumps(sent[cuts[0] + 2]).count("signature") == 2


@pytest.mark.contract
def test_the_running_summary_stands_in_for_the_cut_turns_until_something_is_erased(start, upstream):
    proxy, history = start(None, extraction="on"), long_chat()
    upstream.extraction = findings(summary="The user is drafting an essay, a line for each part.")
    converse(proxy, history[:2], conversation="c")
    for _ in range(2):
        send(proxy, "chat", [*history, user("Go on.")], conversation="c")
        proxy.flush()
    first = upstream.last.body["messages"][0]["content"]
    assert "drafting an essay" in first and json.dumps(upstream.last.body).count("drafting an essay") == 1
    assert any(BOAT.encode() in each.raw for each in upstream.extractions)

    upstream.extraction = findings(summary="The essay goes on.")
    history += [user("Go on."), assistant(upstream.reply)]
    for _ in range(2):
        send(proxy, "chat", [*history, user("More.")], conversation="c")
        proxy.flush()
        assert upstream.last.body["messages"][0]["content"] == first

    proxy.api("DELETE", f"/messages/{proxy.api('GET', '/messages?limit=1')['data'][0]['id']}")
    assert b"drafting an essay" not in proxy.stored_bytes()
    send(proxy, "chat", [*history, user("More.")], conversation="c", mode="read")
    assert b"drafting an essay" not in upstream.last.raw and tokens(upstream.last.body) <= 1200


def test_what_the_assistant_said_or_the_user_confided_in_a_cut_turn_comes_back_but_no_one_elses(proxy, upstream):
    proxy.tell("I was diagnosed with epilepsy last spring.")
    told = [user("Write me a server block."), assistant("Set proxy_read_timeout to 95s in the nginx block.")]
    confided = [user("My divorce hearing is with judge Orlova."), assistant("That sounds hard.")]
    history = [*told, *confided, *filler(0, 40)]
    assert "95s" in proxy.block([*history, user("Change that nginx timeout to double.")], window=1500, mode="on")
    assert "Orlova" in proxy.block([*history, user("Which judge was it?")], window=1500)
    assert "epilepsy" not in upstream.last.block
    assert not proxy.block([*history, user("Thanks!")], window=1500)


def test_a_last_turn_that_is_too_long_goes_as_it_came_and_is_still_learnt(start, upstream):
    proxy, messages = start(None), [*long_chat(), user("Check this. " + "word " * 1300)]
    reply = send(proxy, "chat", messages)
    assert upstream.last.body["messages"] == messages
    assert reply.headers["x-memory-status"] == "skipped; reason=window-too-small"
    receipt = proxy.api("GET", f"/receipts/{reply.headers['x-memory-receipt']}")
    assert receipt["tokens_received"] == receipt["tokens_sent"] > 1200
    assert proxy.messages("user")[0].startswith("Check this.")


def test_a_request_goes_as_it_came_while_its_history_cannot_be_stored_or_recalled(start, upstream, monkeypatch):
    async def broken(*_):
        raise RuntimeError

    proxy, messages = start(None, recall_deadline=0.5), [*long_chat(), user(ASKED)]
    with proxy.transaction():
        reply = send(proxy, "chat", messages)
    assert upstream.last.body["messages"] == messages
    assert reply.headers["x-memory-status"].startswith("skipped; reason=window-memory-failing; store=timeout")

    proxy = start(None)
    send(proxy, "chat", messages)
    assert BOAT in upstream.last.block
    monkeypatch.setattr("memlane_memory.index.indexes.Indexes.snapshot", broken)
    reply = send(proxy, "chat", messages)
    assert upstream.last.body["messages"] == messages
    assert reply.headers["x-memory-status"] == "skipped; reason=window-memory-failing; store=error"


def test_modes_that_send_no_block_cut_nothing(start, upstream):
    proxy, messages = start(None), [*long_chat(), user(ASKED)]
    for mode in ("off", "write", "shadow"):
        assert send(proxy, "chat", messages, mode=mode).headers["x-memory-status"] == mode
        assert upstream.last.body["messages"] == messages


def test_a_second_try_without_memory_is_still_cut(start, upstream):
    async def narrow(request):
        if b"<memlane>" in await request.read():
            return web.json_response({"error": {"message": "The context length is exceeded."}}, status=400)
        return await completion(request, "Fine.")

    proxy, upstream.reply = start(None), narrow
    send(proxy, "chat", [*long_chat(), user(ASKED)])
    assert len(upstream.requests) == 2 and tokens(upstream.last.body) <= 1200


def test_counting_tokens_counts_the_window_and_stores_nothing(start, upstream):
    proxy = start(None)
    proxy.chat([*long_chat(), user(ASKED)], path="/v1/messages/count_tokens", window=1200)
    assert tokens(upstream.last.body) <= 1200 and not proxy.messages()


def test_a_history_that_the_provider_holds_cannot_be_cut(start):
    proxy = start(None)
    first = proxy.sdk().responses.create(model="m", input=BOAT)
    body = {"model": "m", "input": ASKED, "previous_response_id": first.id}
    reply = proxy.request("POST", "/v1/responses", body, window=1200).raise_for_status()
    assert reply.headers["x-memory-status"].endswith("; window=history-at-provider")
