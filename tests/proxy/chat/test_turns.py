"""What a turn is, however a client cuts, repeats and revises its history."""

import pytest

from tests.proxy.chat.test_replay import converse
from tests.support.proxy import assistant, user

pytestmark = pytest.mark.shared_server

named_or_not = pytest.mark.parametrize("name", ["c", None])

BURST = ["I start at the Kelmscott bakery on Monday.", "bit nervous", "any tips?"]
NUDGE = "[Stay in character.]"


def retired(proxy):
    return [each["content"] for each in proxy.export() if each["record"] == "message" and each["retired_at"]]


def chat_of(proxy, *texts, **named):
    history = []
    for n, text in enumerate(texts):
        history = converse(proxy, history, text, f"Reply {n}.", **named)
    return history


@named_or_not
@pytest.mark.contract
def test_a_burst_is_stored_once_and_drives_recall_together(proxy, upstream, name):
    proxy.tell("The Kelmscott bakery is run by my aunt Philippa.")
    history = converse(proxy, list(map(user, BURST[:2])), BURST[2], "Sleep well.", conversation=name)
    assert "Philippa" in upstream.last.block
    converse(proxy, history[:2], BURST[2], "Sleep well.", conversation=name)
    converse(proxy, [*history, user("ok")], "thanks", "Any time.", conversation=name)
    assert proxy.messages()[2:] == [*BURST, "Sleep well.", "ok", "thanks", "Any time."] and not retired(proxy)


@named_or_not
@pytest.mark.parametrize("window", [3, 10])
def test_a_client_that_keeps_no_replies_has_each_message_stored_once(proxy, name, window):
    said = [f"Message {n}" for n in range(7)]
    for n in (1, 2, 4, 5, 6, 7):
        proxy.chat(list(map(user, said[:n][-window:])), conversation=name)
    assert proxy.messages("user") == said


@pytest.mark.own_server
def test_a_common_message_in_an_older_burst_costs_a_new_one_nothing(proxy):
    for first in ("I like tea", "I own a kayak"):
        proxy.chat([user(first), user("well"), user("any tips?")])
    assert proxy.messages("user")[3:] == ["I own a kayak", "well", "any tips?"]


@pytest.mark.contract
def test_an_erased_message_does_not_come_back_with_its_burst(proxy, clock):
    proxy.chat("I'm allergic to latex")
    proxy.api("DELETE", f"/items/{proxy.items()[0]['id']}")
    clock.advance(3600)
    proxy.chat([user("I'm allergic to latex"), user("hello?")])
    assert proxy.messages("user") == ["hello?"]


def test_a_burst_may_end_in_a_picture(proxy):
    proxy.chat([user("This is my dog Miso"), user([{"type": "image_url", "image_url": {"url": "data:,x"}}])])
    assert proxy.messages("user") == ["This is my dog Miso", "[Sent a picture]"]


@named_or_not
@pytest.mark.contract
def test_a_nudge_that_the_client_drops_from_its_history_leaves_no_branch(proxy, upstream, name):
    history = []
    for n, text in enumerate(["I live in Leeds", "I own a kayak", "I like tea"]):
        converse(proxy, [*history, user(text)], NUDGE, f"Reply {n}.", conversation=name)
        history += [user(text), assistant(f"Reply {n}.")]
    assert [each for each in proxy.messages() if each != NUDGE] == [each["content"] for each in history]
    assert len({each["conversation"] for each in proxy.export() if each["record"] == "message"}) == 1


@named_or_not
@pytest.mark.parametrize("dropped", [0, 2])
def test_the_chat_goes_on_from_the_reply_that_was_chosen(proxy, upstream, name, dropped):
    opening = chat_of(proxy, "I bought a boat.", conversation=name)
    first = converse(proxy, opening, "What should I call my boat?", "Call it Petrel", conversation=name)
    converse(proxy, opening, "What should I call my boat?", "Call it Fulmar", conversation=name)
    converse(proxy, first[dropped:], "Why should I call it that?", conversation=name)

    assert "Fulmar" not in "".join(upstream.last.blocks) and retired(proxy) == ["Call it Fulmar"]
    proxy.flush()
    block = proxy.block("What did you say I should call my boat?")
    assert "Petrel" in block and "Fulmar" not in block


@pytest.mark.contract
def test_a_reply_that_was_passed_over_stays_retired_when_its_branch_comes_back(proxy):
    opening = chat_of(proxy, "I bought a boat.", conversation="c")
    first = converse(proxy, opening, "Name it.", "Petrel", conversation="c")
    converse(proxy, opening, "Name it.", "Fulmar", conversation="c")
    chosen = converse(proxy, first, "Good.", conversation="c")
    converse(proxy, opening, "Paint it.", conversation="c")
    converse(proxy, chosen, "Back again.", conversation="c")
    assert "Petrel" in proxy.messages() and "Fulmar" not in proxy.messages()


@pytest.mark.contract
def test_an_earlier_reply_cannot_bring_back_what_was_erased(proxy):
    proxy.tell("My dog is called Miso.")
    first = converse(proxy, [], "Name my boat.", "Call it Miso, like your dog.", conversation="c")
    converse(proxy, [], "Name my boat.", "Call it Fulmar", conversation="c")
    proxy.api("DELETE", f"/items/{proxy.items()[0]['id']}")
    converse(proxy, first, "Good.", conversation="c")
    assert b"Miso" not in proxy.stored_bytes()


@named_or_not
@pytest.mark.parametrize("later", [["Is it far to York?"], ["Is it far to York?", "And to Hull?"], []])
@pytest.mark.parametrize("regenerates", [False, True])
def test_a_message_that_is_edited_in_place_replaces_the_old(proxy, upstream, name, later, regenerates):
    history = chat_of(proxy, "Hello there.", "I ride a Brompton", *later, "Thanks.", conversation=name)
    history[2] = user("I ride a Moulton")
    proxy.flush()
    if regenerates:
        converse(proxy, history[:-2], "Thanks.", conversation=name)
    else:
        converse(proxy, history, "Which bike do I ride?", conversation=name)
        assert "Brompton" not in "".join(upstream.last.blocks)

    assert retired(proxy) == ["I ride a Brompton"]
    assert sorted(proxy.messages("user")) == sorted(
        ["Hello there.", "I ride a Moulton", *later, "Thanks."] + ["Which bike do I ride?"] * (not regenerates)
    )
    proxy.flush()
    block = proxy.block("Do I ride a bike? Which do I ride?")
    assert "Moulton" in block and "Brompton" not in block


@pytest.mark.contract
def test_an_edit_of_the_last_message_takes_the_reply_that_repeats_the_old_words(proxy):
    history = converse(proxy, [], "I live in Leeds", "Leeds is lovely.", conversation="c")
    proxy.flush()
    converse(proxy, [user("I live in Graz"), history[1]], "Any tips?", conversation="c")
    assert retired(proxy) == ["I live in Leeds", "Leeds is lovely."]
    assert [item["text"] for item in proxy.items()] == ["I live in Graz"]


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda history: [user("Summary: they talked of bikes."), *history[3:]],
        lambda history: [user(each["content"][:8] + "…") if each["role"] == "user" else each for each in history],
        lambda history: [user("(earlier) " + each["content"]) if each["role"] == "user" else each for each in history],
    ],
    ids=["summarised", "shortened", "stamped"],
)
def test_a_client_that_rewrites_its_history_edits_nothing(proxy, rewrite):
    said = [f"This is the message with the number {n}" for n in range(5)]
    converse(proxy, rewrite(chat_of(proxy, *said, conversation="c")), "Go on.", conversation="c")
    assert proxy.messages("user") == [*said, "Go on."]


@pytest.mark.own_server
def test_an_edit_cannot_bring_back_what_was_erased(proxy):
    history = chat_of(proxy, "I'm allergic to latex. Hello there, how are you today?", "Thanks.", conversation="c")
    proxy.api("DELETE", f"/items/{proxy.items()[0]['id']}")
    history[0] = user("I'm allergic to latex. Hello there, how are you?")
    converse(proxy, history, "Bye.", conversation="c")
    assert b"latex" not in proxy.stored_bytes()


@pytest.mark.parametrize(("name", "kept"), [("c", 2), ("c", 1), ("c", 0), (None, 2), (None, 3), (None, 1)])
def test_a_turn_that_is_regenerated_with_less_history_is_stored_once(proxy, name, kept):
    history = chat_of(proxy, "One", "Two", "Three", "I own a kayak", conversation=name)
    again = converse(proxy, history[6 - kept : 6], "I own a kayak", "Another reply.", conversation=name)
    converse(proxy, again, "Five", conversation=name)
    assert proxy.messages()[6:] == ["I own a kayak", "Another reply.", "Five", "Noted."] and not retired(proxy)


@pytest.mark.contract
def test_a_turn_that_had_no_block_gets_none_in_its_tool_steps_however_long_they_take(proxy, upstream, clock):
    call = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    step = {"role": "assistant", "content": None, "tool_calls": [call]}
    upstream.reply = step
    proxy.chat("What is my dog called?", body={"tools": []})
    upstream.reply = "Noted."
    proxy.tell("My dog is called Miso.")
    proxy.flush()
    clock.advance(3600)
    messages = [user("What is my dog called?"), step, {"role": "tool", "tool_call_id": "c1", "content": "nothing"}]
    proxy.chat(messages, body={"tools": []})
    assert upstream.last.body["messages"] == messages
    assert proxy.messages("user").count("What is my dog called?") == 1
