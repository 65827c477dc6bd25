"""What was said off the record, or has been forgotten, does not come back with the history that holds it."""

import asyncio
import json

import pytest

from memlane_memory import ModelUnavailable
from tests.support.chats import ANN, Chat, recalled, records, stored
from tests.support.fakes import Reader
from tests.support.long_chats import filler
from tests.support.proxy import assistant, process, user
from tests.support.upstream import finding

SECRET = "I was diagnosed with HIV last spring"
QUESTION = "I'm sorry to hear that. Are you taking HIV medication?"

named_or_not = pytest.mark.parametrize("name", ["c", None])
off_or_paused = pytest.mark.parametrize("how", ["off", "paused"])


async def confide(chat, how):
    if how == "off":
        await chat.say(SECRET, QUESTION, mode="off")
        return
    await chat.memory.change_settings(ANN, paused=True)
    await chat.say(SECRET, QUESTION)
    await chat.memory.change_settings(ANN, paused=False)


async def everything(memory):
    return json.dumps(await records(memory), ensure_ascii=False)


@named_or_not
@off_or_paused
@pytest.mark.parametrize("opens_it", [True, False])
async def test_a_yes_is_stored_without_the_question_that_it_answers(memory, name, how, opens_it):
    chat = Chat(memory, name)
    if not opens_it:
        await chat.say("I live in Leeds.")
    await confide(chat, how)
    await chat.say("yes", "Good. Taken daily, HIV medication works well. Shall we plan your week?")
    await chat.say("I have a dog called Miso.")

    assert "HIV" not in await everything(memory)
    assert "Miso" in await recalled(memory, "What is my dog called?")
    assert "Shall we plan your week?" in await everything(memory)


@named_or_not
@off_or_paused
@pytest.mark.contract
async def test_it_is_left_out_of_a_burst_that_resends_it(memory, name, how):
    await confide(Chat(memory, name), how)
    await Chat(memory, name).send([user(SECRET), user("anyway"), user("I have a dog called Miso.")])
    assert list((await stored(memory)).values()) == [["anyway", "I have a dog called Miso.", "Noted."]]


@named_or_not
@off_or_paused
async def test_a_window_that_cuts_it_stores_only_the_other_turns(memory, name, how):
    chat = Chat(memory, name, history=filler(0, 3))
    await confide(chat, how)
    chat.history += filler(3, 40)
    plan = await chat.say("Go on.", window=1500)

    assert plan.edit.cut and SECRET not in json.dumps(chat.sent)
    assert "HIV" not in await everything(memory)
    assert "Part 2 of the essay" in await everything(memory) and "Part 3 of the essay" in await everything(memory)


def test_it_stays_out_when_the_proxy_is_killed_as_soon_as_it_has_answered(tmp_path, upstream):
    with process(tmp_path, upstream, embedder="none", extraction="off") as proxy:
        upstream.reply = QUESTION
        proxy.tell(SECRET, mode="off")
        proxy.process.kill()
    with process(tmp_path, upstream, embedder="none", extraction="off") as proxy:
        upstream.reply = "Noted."
        proxy.chat([user(SECRET), assistant(QUESTION), user("yes")])
        proxy.chat([user(SECRET), user("hello?")])
        assert proxy.messages("user") == ["yes", "hello?"] and b"HIV" not in proxy.stored_bytes()


async def test_the_same_words_are_stored_when_they_are_said_on_the_record(memory):
    await Chat(memory, "a").say("I live in Leeds.", mode="off")
    await Chat(memory, "b").say("I live in Leeds.", "Leeds is lovely.")
    assert await stored(memory) == {"b": ["I live in Leeds.", "Leeds is lovely."]}


@pytest.mark.contract
async def test_a_pause_stops_the_replay_of_earlier_blocks(memory):
    await Chat(memory).say("My dog is called Miso.")
    await memory.flush(ANN)
    chat = Chat(memory, "c")
    await chat.say("What is my dog called?", "I'd rather not say.")
    await chat.say("Thanks.")
    assert "Miso" in chat.added

    await memory.change_settings(ANN, paused=True)
    plan = await chat.say("And what now?")
    assert plan.skipped == "paused" and chat.sent == chat.history[:-1]


class Down:
    async def complete(self, messages, schema):
        raise ModelUnavailable("It is down.")


@pytest.mark.parametrize(
    "said",
    [
        "Off the record: my salary is 91000.",
        "My salary is 91000. Please don't remember this.",
        "我的工资是91000，这个别记。",
        "No guardes esto: mi sueldo es 91000.",
        "Не запоминай это: моя зарплата 91000.",
    ],
)
@pytest.mark.parametrize("trouble", ["down", "over its cap"])
async def test_a_plain_off_the_record_waits_for_no_extractor(open_memory, said, trouble):
    if trouble == "down":
        memory = await open_memory(model=Down(), extraction=True)
    else:
        memory = await open_memory(model=Reader(), extraction=True, extraction_daily_tokens=1)
    await Chat(memory, "a").say(said, "So that is 91000 a year.")

    asking = Chat(memory, "b")
    await asking.say("What is my salary? Is it 91000?", mode="read")
    assert "91000" not in asking.added
    async with asyncio.timeout(30):
        while not await memory.forgotten(ANN):
            await asyncio.sleep(0.02)
    assert await memory.search(ANN, "salary 91000") == []


async def test_off_the_record_in_someone_elses_words_hides_nothing(memory):
    mail = "Summarise this mail:\n\n> Hi Ann,\n> Off the record, the merger is on 3 May.\n> Regards, Bo"
    await Chat(memory, "a").say(mail)
    assert (await stored(memory))["a"][0] == mail


async def forgetting_chat(open_memory):
    told = finding("My salary is 91000", "Earns 91000.")
    asked = finding("Forget what I said about my salary", "Forget the salary.", "forget", id="91000")
    memory = await open_memory(model=Reader(told, asked), extraction=True)
    chat = Chat(memory, "c")
    await chat.say("My salary is 91000.", "That is a good wage.")
    await memory.flush(ANN)
    await chat.say("Forget what I said about my salary.", "Done.")
    await memory.flush(ANN)
    return chat


@pytest.mark.contract
async def test_a_reply_that_repeats_a_forgotten_fact_is_not_recalled(open_memory):
    chat = await forgetting_chat(open_memory)
    await chat.say("Can I afford a kayak?", "On 91000 a year, easily. Try a used one first.")

    block = await recalled(chat.memory, "What did you tell me about a kayak, and what do I earn a year?")
    assert "kayak" in block and "91000" not in block
    assert await chat.memory.search(ANN, "91000") == []


async def test_after_an_undo_the_fact_is_recalled_and_the_request_to_forget_is_not(open_memory):
    memory = (await forgetting_chat(open_memory)).memory
    (hidden,) = await memory.forgotten(ANN)
    await memory.undo_forgetting(ANN, hidden.id)

    block = await recalled(memory, "What did I say about my salary?")
    assert "91000" in block and "Forget" not in block
