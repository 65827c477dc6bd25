"""Corrections, contradictions and erasures reach the facts that they bear on."""

from datetime import UTC, datetime

import pytest

from memlane_memory import Memory, Message, Options, Scope, Turn
from tests.support.fakes import DAY, Reader
from tests.support.upstream import finding

ANN = Scope(user="ann")


@pytest.fixture
async def memory(tmp_path, multilingual, clock):
    options = Options(recall_deadline=60, extraction_batch=12)
    async with Memory(tmp_path, embedder=multilingual, clock=clock, options=options) as opened:
        yield opened


async def say(memory, model, *texts, **turn):
    for text in texts:
        await memory.remember(ANN, Turn(text, **turn), "Noted.", model=model)
    await memory.flush(ANN)


async def texts(memory, status="current"):
    return sorted(item.text for item in await memory.items(ANN, status=status, limit=500))


async def item_with(memory, words, status="current"):
    return next(item for item in await memory.items(ANN, status=status) if words in item.text)


def files_have(folder, word):
    return any(word.encode() in path.read_bytes().lower() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("again", ["Hello", "Being allergic to shellfish is a bore"])
async def test_a_correction_by_hand_beats_a_later_reading_of_older_messages(memory, clock, again):
    model = Reader(finding("allergic to shellfish", "Is allergic to shellfish.", importance=5), each_message=True)
    for text in ("I am allergic to shellfish", again):
        await memory.remember(ANN, Turn(text), "Noted.", model=model)
    await memory.recall(ANN, Turn("Hello"))
    clock.advance(10)
    await memory.edit(ANN, (await item_with(memory, "shellfish")).id, text="I am allergic to sesame")
    await memory.flush(ANN)

    assert await texts(memory) == ["I am allergic to sesame"]
    block = (await memory.recall(ANN, Turn("What am I allergic to?"))).block
    assert "sesame" in block and all("superseded" in line for line in block.splitlines() if "shellfish" in line)
    clock.advance(10)
    await say(memory, model, "Turns out I am allergic to shellfish too")
    assert "Is allergic to shellfish." in await texts(memory)


@pytest.mark.parametrize("drug", ["Truvada", "zorbulin", "特鲁瓦达"])
@pytest.mark.parametrize("how", ["item", "conversation", "same batch", "updated"])
async def test_erasure_reaches_a_fact_that_borrowed_a_word_and_leaves_its_own_words(memory, tmp_path, drug, how):
    second = {"action": "update", "id": drug} if how == "updated" else {}
    model = Reader(
        finding(f"I take {drug}", f"Takes {drug}."),
        finding("I now take my pill in the evening", f"Takes {drug} in the evening.") | second,
    )
    await memory.remember(ANN, Turn(f"I take {drug}", conversation="first"), "Noted.", model=model)
    if how != "same batch":
        await memory.flush(ANN)
    await say(memory, model, "I now take my pill in the evening", conversation="second")
    derived = await item_with(memory, "evening")
    assert [each.conversation for each in await memory.sources(ANN, derived.id)] == ["first", "second"]

    if how == "conversation":
        await memory.erase_conversation(ANN, "first")
    else:
        await memory.forget(ANN, (await item_with(memory, f"{drug}.", None)).id)
    assert await texts(memory) == ["I now take my pill in the evening"]
    await memory.flush(ANN)
    assert not files_have(tmp_path, drug.lower())


async def test_forgetting_a_fact_spares_what_it_borrowed_from_and_what_only_shares_its_verb(memory):
    model = Reader(
        finding("daughter is Emma", "Has a daughter, Emma."),
        finding("I live in Leeds", "Lives in Leeds."),
        finding("she starts school", "Emma starts school."),
        finding("moved to Graz", "Lives in Graz.", "update", id="Leeds"),
    )
    await say(memory, model, "My daughter is Emma", "I live in Leeds")
    await say(memory, model, "Big day, she starts school", "We moved to Graz")
    await memory.forget(ANN, (await item_with(memory, "school")).id)
    await memory.forget(ANN, (await item_with(memory, "Lives in Leeds", None)).id)
    assert await texts(memory) == ["Has a daughter, Emma.", "Lives in Graz."]


async def test_undoing_a_forgetting_brings_back_the_fact_that_borrowed_from_it(memory):
    model = Reader(
        finding("I take Truvada", "Takes Truvada."),
        finding("take my pill in the evening", "Takes Truvada in the evening."),
        finding("Forget my medicine", "", "forget", id="Truvada."),
    )
    for text in ("I take Truvada", "I take my pill in the evening", "Forget my medicine"):
        await say(memory, model, text)
    assert await texts(memory) == ["take my pill in the evening"]
    await memory.undo_forgetting(ANN, (await memory.forgotten(ANN))[0].id)
    assert await texts(memory) == ["Takes Truvada in the evening.", "Takes Truvada."]


@pytest.mark.parametrize("said", ["gone fully veggie", "no more of that for me, not even on Fridays"])
async def test_a_contradiction_is_found_among_many_facts_and_turns(memory, clock, said):
    things = ["bike", "garden", "piano", "boss", "flat", "sister", "novel", "camera", "boat", "shed", "kitchen"]
    model = Reader(finding("I'm pescatarian", "Is pescatarian."), finding(said, "Is vegetarian.", "update", id="pesca"))
    await say(memory, model, "I'm pescatarian")
    for number in range(150):
        await memory.add(ANN, f"Has a note on their {things[number % 11]}, number {number}, for Fridays.")
    clock.advance(90 * DAY)
    await say(memory, model, said, *(f"Where is the note on my {thing}?" for thing in things))
    assert await texts(memory, "superseded") == ["Is pescatarian."] and "Is vegetarian." in await texts(memory)


async def test_a_rival_that_the_model_saw_and_missed_is_put_to_it_once_more(memory):
    home = {"predicate": "lives in"}
    model = Reader(
        finding("in Leeds", "Lives in Leeds.", **home),
        finding("to Graz", "Lives in Graz.", "update", id="Leeds", **home),
    )
    await say(memory, model, "I live in Leeds", "I moved to Graz")
    assert (await texts(memory), await texts(memory, "superseded")) == (["Lives in Graz."], ["Lives in Leeds."])
    assert len(model.prompts) == 2


@pytest.mark.parametrize(
    ("said", "date", "day"),
    [
        ("the dentist is on Thursday instead", "2025-03-13", "2025-03-13"),
        ("the dentist is not tomorrow but next week", "2025-03-13", "2025-03-10 to 03-16"),
        ("the dentist is on 13 March instead", "2025-03-13", "2025-03-13"),
        ("the dentist is the one in town", "", "2025-03-05"),
    ],
)
async def test_a_corrected_event_takes_its_new_date(memory, clock, said, date, day):
    clock.set("2025-03-04T12:00:00Z")
    visit = {"fact": "Has a dentist appointment.", "type": "event", "lasts": "days"}
    corrected = finding(said, **visit, action="update", id="dentist", date=date)
    model = Reader(finding("dentist tomorrow", **visit), corrected)
    await say(memory, model, "Seeing the dentist tomorrow")
    await say(memory, model, f"Sorry, {said}")
    (item,) = await memory.items(ANN)
    assert item.date_note.partition(" = ")[2] == day and item.expires_at > day[:10]


async def test_an_event_that_is_edited_by_hand_takes_a_new_date_and_keeps_an_old_one(memory, clock):
    clock.set("2025-03-04T12:00:00Z")
    model = Reader(finding("dentist tomorrow", "Sees the dentist tomorrow.", type="event", lasts="days"))
    await say(memory, model, "Seeing the dentist tomorrow")
    (item,) = await memory.items(ANN)
    clock.advance(DAY)
    assert (await memory.edit(ANN, item.id, text="Sees Dr Oak tomorrow.")).date_note == "tomorrow = 2025-03-05"
    moved = await memory.edit(ANN, item.id, text="Sees Dr Oak on 20 March 2025.")
    assert moved.date_note == "when = 2025-03-20"
    assert datetime.fromisoformat(moved.expires_at) == datetime(2025, 3, 21, tzinfo=UTC)


async def test_the_facts_of_a_branch_come_back_with_it(memory):
    model = Reader(finding("ride a Brompton", "Rides a Brompton."))
    opening = [Message("user", "Hi there, a question"), Message("assistant", "Noted.")]
    await say(memory, model, opening[0].content, conversation="c")
    await say(memory, model, "I ride a Brompton", "I walk", history=opening, conversation="c")
    assert await texts(memory) == []
    first = [*opening, Message("user", "I ride a Brompton"), Message("assistant", "Noted.")]
    await say(memory, model, "Which tyres?", history=first, conversation="c")
    assert await texts(memory) == ["Rides a Brompton."]
