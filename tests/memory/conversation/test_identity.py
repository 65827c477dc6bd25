"""Conversations that look alike stay apart, and one that looks new is not taken for another."""

import pytest

from tests.support.chats import ANN, Chat, recalled, stored
from tests.support.fakes import DAY, Reader
from tests.support.long_chats import filler
from tests.support.proxy import assistant, user


@pytest.mark.contract
@pytest.mark.parametrize("replies", [("Hello!", "Hi there!"), ("Hello!", "Hello!")], ids=["other reply", "same reply"])
async def test_two_chats_that_open_with_the_same_greeting_are_erased_apart(memory, replies):
    first, second = Chat(memory), Chat(memory)
    await first.say("hi", replies[0])
    await first.say("I own a kayak.")
    await second.say("hi", replies[1])
    await second.say("My dog is called Miso.")

    one, other = await stored(memory)
    await memory.erase_conversation(ANN, one)
    assert await stored(memory) == {other: ["hi", replies[1], "My dog is called Miso.", "Noted."]}
    await second.say("I like figs.")
    assert (await stored(memory))[other][-2:] == ["I like figs.", "Noted."]


async def test_two_chats_that_both_open_before_either_goes_on_stay_apart(memory):
    first, second = Chat(memory), Chat(memory)
    await first.say("hi", "Hello!")
    await second.say("hi", "Hi there!")
    await second.say("My dog is called Miso.")
    await first.say("I own a kayak.")
    assert sorted((await stored(memory)).values()) == [
        ["hi", "Hello!", "I own a kayak.", "Noted."],
        ["hi", "Hi there!", "My dog is called Miso.", "Noted."],
    ]


@pytest.mark.parametrize("shared_turns", [1, 3], ids=["the same greeting", "a fork"])
async def test_no_chat_gets_a_summary_of_turns_that_it_lacks(open_memory, shared_turns):
    model = Reader(topic="boats", summary="They plan to sell the kayak Quillon.")
    memory = await open_memory(model=model, extraction=True)
    first = Chat(memory)
    for text in ("hi", "I need help with an essay.", "It is for school.", "I will sell my kayak Quillon."):
        await first.say(text)
    await memory.flush(ANN)
    model.answer = {}

    second = first.fork(shared_turns)
    await second.say("Let us begin.")
    second.history += filler(0, 40)
    plan = await second.say("Go on.", window=1500, budget=0)
    assert plan.edit.cut and "Quillon" not in str(second.sent)


@pytest.mark.contract
async def test_an_edit_in_one_chat_leaves_anothers_replies_stored_and_ends_the_replay_of_its_words(memory):
    a, b = Chat(memory, "a"), Chat(memory, "b")
    await a.say("My bike is a Brompton.", "A fine one.")
    await memory.flush(ANN)
    await b.say("What is my bike?", "A folding one.")
    assert "Brompton" in b.added

    a.history = []
    await a.say("My bike is a Moulton.", "A fine one.")
    await b.say("Where should I go on Sunday?", "Along the canal.")
    assert "Brompton" not in b.added
    await b.say("And then?", "Up the hill.")
    assert (await stored(memory))["b"][1::2] == ["A folding one.", "Along the canal.", "Up the hill."]


@pytest.mark.contract
async def test_words_that_were_erased_are_stored_when_they_are_said_again_under_a_fixed_id(memory, clock):
    app = Chat(memory, "fixed")
    await app.send([user("I live in Leeds")])
    await memory.erase(ANN, all_spaces=True)
    clock.advance(DAY)
    await app.send([user("I live in Leeds")])
    assert await stored(memory) == {"fixed": ["I live in Leeds", "Noted."]}
    assert "Leeds" in await recalled(memory, "Where do I live?")


@pytest.mark.parametrize("name", ["c", None])
async def test_a_side_call_does_not_replace_the_reply(memory, name):
    chat = Chat(memory, name)
    await chat.say("Name my boat.", "Call it Petrel.")
    await chat.send([*chat.history, {"role": "system", "content": "Summarise the chat."}], "They named a boat.")
    await chat.send([*chat.history, user("Thanks.")])
    assert list((await stored(memory)).values()) == [["Name my boat.", "Call it Petrel.", "Thanks.", "Noted."]]


async def test_a_system_message_after_the_users_is_no_side_call(memory):
    messages = [user("Hello."), assistant("Hi."), user("Name my boat."), {"role": "system", "content": "Be brief."}]
    await Chat(memory, "c").send(messages, "Petrel.")
    assert (await stored(memory))["c"][-2:] == ["Name my boat.", "Petrel."]
