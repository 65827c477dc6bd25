"""Blocks are put back, so that the upstream's prefix stays the same; and abandoned branches are retired."""

import json
from itertools import pairwise

import pytest
from aiohttp import web

from memlane_memory.text.tokens import count_tokens
from tests.support.proxy import assistant, user
from tests.support.upstream import completion

pytestmark = pytest.mark.shared_server

pytestmark = pytest.mark.contract

THOUGHT = [{"type": "thinking", "thinking": "hm", "signature": "s"}, {"type": "text", "text": "Miso."}]
HOBBIES = ["violin", "rowing", "pottery", "chess", "baking", "astronomy", "fencing", "birdwatching", "tango", "judo"]


def converse(proxy, history, text, reply="Noted.", **named):
    proxy.upstream.reply = reply
    proxy.chat([*history, user(text)], **named).raise_for_status()
    return [*history, user(text), assistant(reply)]


def ask_claude(proxy, messages):
    return proxy.request("POST", "/v1/messages", {"model": "m", "messages": messages}).raise_for_status()


def test_earlier_blocks_come_back_byte_for_byte_after_a_restart_and_nothing_is_shown_twice(start, upstream):
    proxy = start()
    proxy.tell("My dog is called Miso.")
    history = converse(proxy, [], "What is my dog called?", mode="read")
    first = upstream.last.body["messages"]
    proxy = start()
    proxy.tell("My cat is called Tofu.")
    converse(proxy, history, "And what is my cat called?")

    assert upstream.last.body["messages"][:1] == first
    assert [("Miso" in block, "Tofu" in block) for block in upstream.last.blocks] == [(True, False), (False, True)]


def test_the_last_message_is_recalled_afresh_and_a_block_belongs_to_its_user(proxy, upstream):
    proxy.tell("My dog is called Miso.")
    history = converse(proxy, [], "What are my dogs called?")
    proxy.tell("My other dog is called Pixel.")
    assert "Pixel" in proxy.block("What are my dogs called?")
    converse(proxy, history, "Go on.", user="bob")
    assert upstream.last.blocks == []


def test_thirty_turns_fit_a_small_context_and_keep_recalling(start, upstream):
    proxy = start(context_tokens=4096)
    proxy.load(
        *(
            [user(f"At my {hobby} club in week {n} I learnt trick {n} from the coach.") for n in range(40)]
            for hobby in HOBBIES
        )
    )
    proxy.flush()
    history = []
    for n in range(30):
        history = converse(
            proxy,
            history,
            f"What did I learn at my {HOBBIES[n % 10]} club, and who taught me, please? ({n})",
            f"Answer {n}.",
        )
        assert f"my {HOBBIES[n % 10]} club in week" in "".join(upstream.last.blocks)
        assert sum(map(count_tokens, upstream.last.blocks)) <= 4096 / 3
    sent = [each.body["messages"] for each in upstream.requests]
    changed = [after for before, after in pairwise(sent) if after[: len(before)] != before]
    assert 0 < len(changed) < 20
    assert all("<memlane>" not in json.dumps(each[:-1]) for each in changed)


@pytest.mark.own_server
def test_erasure_wins_over_replay_and_takes_the_thinking_that_followed(proxy, upstream):
    proxy.tell("My dog is called Miso and lives in Leeds.")
    upstream.reply = THOUGHT
    marked = [{"type": "text", "text": "What is my dog called?", "cache_control": {"type": "ephemeral"}}]
    ask_claude(proxy, [user(marked)])
    history = [user("What is my dog called?"), assistant(THOUGHT), user("Go on.")]
    ask_claude(proxy, history)
    assert "Leeds" in upstream.last.blocks[0] and upstream.last.body["messages"][1] == assistant(THOUGHT)

    proxy.request("DELETE", "/v1/memory")
    assert b"Leeds" not in proxy.stored_bytes()
    ask_claude(proxy, history)
    assert b"Leeds" not in upstream.last.raw and upstream.last.body["messages"][1] == assistant(THOUGHT[1:])

    ask_claude(proxy, [*history, assistant(THOUGHT), user("More.")])
    assert upstream.last.body["messages"][1::2] == [assistant(THOUGHT[1:]), assistant(THOUGHT)]


def test_no_block_goes_before_thinking_that_was_written_without_one(proxy, upstream):
    proxy.tell("My dog is called Miso.")
    step = assistant([THOUGHT[0], {"type": "tool_use", "id": "t1", "name": "look", "input": {}}])
    messages = [user("What is my dog called?"), step, user([{"type": "tool_result", "tool_use_id": "t1"}])]
    ask_claude(proxy, messages)
    assert upstream.last.body["messages"] == messages


def test_thinking_that_the_provider_finds_unbound_is_dropped_on_a_second_try(proxy, upstream):
    async def strict(request):
        if b"signature" in await request.read():
            return web.json_response({"error": {"message": "Invalid `signature` in `thinking` block"}}, status=400)
        return await completion(request, "Fine.")

    upstream.reply = strict
    assert "Fine." in ask_claude(proxy, [user("hi"), assistant(THOUGHT), user("Go on.")]).text


def test_an_edit_retires_the_abandoned_branch_until_the_user_returns_to_it(proxy, upstream):
    opening = converse(proxy, [], "Hello, I have a question.", conversation="c")
    old = converse(proxy, opening, "I'm 34", "34, noted.", conversation="c")
    old = converse(proxy, old, "I live in Leeds", conversation="c")
    converse(proxy, opening, "I'm 43", conversation="c")

    assert "34" not in upstream.last.block
    assert [item["text"] for item in proxy.items()] == ["I'm 43"]
    assert "43" in proxy.block("How old am I?") and "34" not in upstream.last.block

    converse(proxy, old, "Anyway.", conversation="c")
    assert [item["text"] for item in proxy.items()] == ["I'm 34", "I live in Leeds"]


def test_an_edited_first_message_is_retired_but_an_app_that_sends_no_history_loses_nothing(proxy):
    proxy.tell("I'm 34", "I'm 43", conversation="edited")
    proxy.tell("I like tea", "My dog is Miso", "I like teal", conversation="stateless")
    assert proxy.messages("user") == ["I'm 43", "I like tea", "My dog is Miso", "I like teal"]


def test_retiring_an_update_brings_back_what_it_replaced(proxy):
    proxy.tell("I live in Leeds")
    opening = converse(proxy, [], "Hello, I have news.", conversation="c")
    converse(proxy, opening, "I moved to Graz", conversation="c")
    proxy.flush()
    converse(proxy, opening, "Never mind.", conversation="c")
    assert [item["text"] for item in proxy.items()] == ["I live in Leeds"]


def test_a_tool_step_keeps_its_block_when_the_client_renames_the_call(proxy, upstream):
    def calling(name):
        return assistant(None) | {"tool_calls": [{"id": name, "type": "function", "function": {"name": "look"}}]}

    proxy.tell("My dog is called Miso.")
    asked, tools = [user("Book a vet for my dog.")], {"tools": [{"type": "function", "function": {"name": "look"}}]}
    upstream.reply = calling("theirs")
    first = proxy.block(asked, body=tools)
    proxy.tell("My other dog is called Pixel.", mode="write")
    assert proxy.block([*asked, calling("ours"), {"role": "tool", "content": "ok"}], body=tools) == first
