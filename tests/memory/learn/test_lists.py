"""How findings become the entries of lists, and the times of an agenda."""

from dataclasses import replace
from datetime import date

import pytest

from memlane_memory import InvalidInput, Scope
from memlane_memory.memories.persona import verification
from tests.support.chats import ANN, recalled, records
from tests.support.entries import TODAY, event, learning, payment, task, told
from tests.support.fakes import Reader

TILER = "paid the tiler 940 yesterday"


async def totals(memory, scope=ANN):
    return {each.name: (each.count, each.totals) for each in await memory.lists(scope)}


async def agenda(memory, since, until):
    entries = await memory.agenda(ANN, since=date.fromisoformat(since), until=date.fromisoformat(until))
    return [(entry.date, entry.item.text) for entry in entries]


@pytest.mark.contract
async def test_the_new_fields_are_stored_exported_and_restored(open_memory, clock):
    trip = event("Porto from 3 to 6 March", date="2027-03-03", until="2027-03-06", lasts="weeks")
    choir = event("choir on Thursdays", date="2026-09-03", repeats="weekly", type="preference")
    reader = Reader(payment(TILER, 940, "2026-09-03", object="tiles"), trip, choir)
    said = ("2026-09-04", f"I {TILER}. We are in Porto from 3 to 6 March, and I have choir on Thursdays.")
    memory = await learning(open_memory, clock, reader, said)

    bob = Scope(user="bob")
    async for _ in (await memory.begin_import(bob)).records(await records(memory)):
        pass
    for scope in (ANN, bob):
        fields = {(i.list, i.amount, i.unit, i.date, i.until, i.repeats) for i in await memory.items(scope)}
        assert fields == {
            ("kitchen spending", 940, "EUR", "2026-09-03", None, None),
            (None, None, None, "2027-03-03", "2027-03-06", None),
            (None, None, None, "2026-09-03", None, "weekly"),
        }
        assert (await memory.reread(scope, dry_run=True)).messages == 0


@pytest.mark.parametrize(
    ("said", "fact", "amount"),
    [
        ("the worktop was 12k", "Paid 12,000 euros for the worktop.", 12_000),
        ("橱柜花了两万六", "橱柜花了26000元。", 26_000),
        ("the tap was forty euros", "Paid 40 euros for the tap.", 40),
        ("die Fliesen kosteten 1.500,00", "Hat die Fliesen bezahlt.", 1500),
    ],
)
async def test_an_amount_counts_in_any_notation(open_memory, clock, said, fact, amount):
    reader = Reader(payment(said, amount, "2026-09-03", fact=fact))
    memory = await learning(open_memory, clock, reader, ("2026-09-03", said))
    assert await totals(memory) == {"kitchen spending": (1, {"EUR": amount})}


async def test_an_amount_that_was_not_said_leaves_the_list_without_a_total_until_it_is_set(open_memory, clock):
    reader = Reader(payment(TILER, 940, "2026-09-03"), payment("the sink cost a bomb", 700, "2026-09-05"))
    memory = await learning(open_memory, clock, reader, ("2026-09-04", TILER), ("2026-09-05", "the sink cost a bomb"))
    assert await totals(memory) == {"kitchen spending": (2, {})}
    block = await recalled(memory, "How much have I spent on the kitchen in total?")
    assert "no total" in block and "700" not in block and "the sink cost a bomb" in block

    [sink] = [item for item in await memory.items(ANN) if item.amount_unchecked]
    await memory.edit(ANN, sink.id, amount=650)
    assert await totals(memory) == {"kitchen spending": (2, {"EUR": 1590})}


async def test_a_payment_with_an_invented_name_stays_in_the_users_own_words(open_memory, clock):
    reader = Reader(payment("new tap 85", 85, "2026-09-03", fact="Paid 85 euros for a Grohe tap."))
    memory = await learning(open_memory, clock, reader, ("2026-09-03", "new tap 85"))
    assert [(item.text, item.amount) for item in await memory.items(ANN)] == [("new tap 85", 85)]


@pytest.mark.parametrize(
    ("moment", "again", "fields", "count"),
    [
        ("2026-09-06T10:00", "still sore about that 4 euro coffee", {"action": "ignore", "id": "coffee"}, 1),
        ("2026-09-06T10:00", "still sore about that 4 euro coffee", {}, 1),
        ("2026-09-03T09:05", "yes, 4 for a coffee", {}, 1),
        ("2026-09-03T09:05", "another coffee, 4", {}, 2),
        ("2026-09-03T09:05", "yine kahve, 4", {"id": "coffee"}, 2),
        ("2026-09-03T15:00", "afternoon coffee, 4", {}, 2),
        ("2026-09-04T09:00", "today's coffee was 4", {"date": "2026-09-04"}, 2),
    ],
)
async def test_a_payment_told_twice_counts_once_and_two_equal_ones_twice(
    open_memory, clock, moment, again, fields, count
):
    first = payment("got a coffee for 4", 4, "2026-09-03", fact="Paid 4 euros for a coffee.", list="spending")
    reader = Reader(first, first | {"quote": again} | fields)
    memory = await learning(open_memory, clock, reader, ("2026-09-03T09:00", "got a coffee for 4"), (moment, again))
    assert await totals(memory) == {"spending": (count, {"EUR": 4 * count})}


async def test_a_corrected_amount_replaces_the_old_and_a_refund_is_taken_off(open_memory, clock):
    correction = event("it was 490", "Paid the tiler 490 euros.", action="update", id="tiler", amount=490)
    reader = Reader(payment(TILER, 940, "2026-09-03"), correction, payment("got 0.10 back", -0.1, "2026-10-01"))
    said = [("2026-09-04", TILER), ("2026-10-01", "Sorry, it was 490. And I got 0.10 back.")]
    memory = await learning(open_memory, clock, reader, *said)
    view = await memory.list_entries(ANN, "Kitchen Spending")
    assert view.totals == {"EUR": 489.9}
    assert [(month.name, month.totals["EUR"]) for month in view.by_month] == [("2026-09", 490), ("2026-10", -0.1)]


async def test_a_task_stays_until_it_is_done(open_memory, clock):
    done = event("passport is sorted", action="end", id="passport")
    reader = Reader(task("renew the passport"), task("clear the gutters"), done)
    said = [("2026-01-05", "I must renew the passport and clear the gutters"), ("2026-02-01", "passport is sorted")]
    memory = await learning(open_memory, clock, reader, *said, ("2026-03-01", "still have to clear the gutters"))
    assert [item.text for item in (await memory.list_entries(ANN, "to-do")).entries] == ["clear the gutters"]


async def test_two_names_for_one_list_are_merged_by_spelling_or_by_the_extractor(open_memory, clock):
    sink = payment("sink 200", 200, "2026-09-05", list="Kitchen costs", unit="€")
    reader = Reader(payment(TILER, 940, "2026-09-03"), sink, payment("hob 60", 60, "2026-09-06", list="the refit"))
    memory = await learning(open_memory, clock, reader, ("2026-09-06", f"{TILER}, sink 200, hob 60"))
    assert await totals(memory) == {"kitchen spending": (2, {"EUR": 1140}), "the refit": (1, {"EUR": 60})}

    reader.answer["same_lists"] = [{"keep": "kitchen spending", "merge": "the refit"}, {"keep": "x", "merge": "y"}]
    await told(memory, ("2026-09-07", "The kitchen is coming along."), model=reader)
    assert "LISTS: " in reader.prompts[-1] and "the refit" in reader.prompts[-1]
    assert await totals(memory) == {"kitchen spending": (3, {"EUR": 1200})}


async def test_the_agenda_has_repeats_and_a_moved_plan_once_and_no_cancelled_one(open_memory, clock):
    reader = Reader(
        event("dentist on the 5th", date="2027-01-05", lasts="weeks"),
        event("lunch with Ines on the 6th", date="2027-01-06", lasts="weeks"),
        event("choir on Thursdays", date="2026-09-03", repeats="weekly"),
        event("mum's birthday is 9 January", date="1951-01-09", repeats="yearly"),
        event("yoga on Mondays until Christmas", date="2026-09-07", until="2026-12-21", repeats="weekly"),
        event("dentist moved to the 8th", date="2027-01-08", action="update", id="dentist"),
        event("lunch is off", action="end", id="lunch"),
    )
    plans = "; ".join(each["quote"] for each in reader.found[:5])
    said = [("2026-12-01", plans), ("2026-12-20", "dentist moved to the 8th, and lunch is off")]
    memory = await learning(open_memory, clock, reader, *said)
    assert await agenda(memory, "2026-12-28", "2027-01-09") == [
        ("2026-12-31", "choir on Thursdays"),
        ("2027-01-07", "choir on Thursdays"),
        ("2027-01-08", "dentist moved to the 8th"),
        ("2027-01-09", "mum's birthday is 9 January"),
    ]


@pytest.mark.parametrize(
    "nonsense",
    [{"until": "2020-01-01"}, {"until": "9999-12-31"}, {"repeats": "often"}, {"amount": "NaN"}, {"list": ["a"]}],
)
async def test_a_field_that_makes_no_sense_is_left_out_and_the_fact_stays(open_memory, clock, nonsense):
    reader = Reader(event("the vet is on the 5th", date="2027-01-05", **nonsense))
    memory = await learning(open_memory, clock, reader, ("2026-12-20", "the vet is on the 5th"))
    [item] = await memory.items(ANN)
    assert (item.date, item.until, item.repeats, item.amount, item.list) == ("2027-01-05", None, None, None, None)


async def older_memory(open_memory, clock, monkeypatch, reader, *said):
    """Returns an engine whose facts are as a release without lists has left them."""
    item_of = verification.item_of
    with monkeypatch.context() as patch:
        patch.setattr(verification, "item_of", lambda *given: replace(item_of(*given), read_for_lists=False))
        return await learning(open_memory, clock, reader, *said)


@pytest.mark.contract
async def test_older_memories_are_read_again_on_request_and_nothing_comes_back(open_memory, clock, monkeypatch):
    reader = Reader(
        event(TILER), event("renew the passport"), event("oil the gate"), event("gate's done", action="end", id="gate")
    )
    said = [("2026-09-04", f"{TILER}, and sink 200"), ("2026-09-05", "renew the passport, oil the gate")]
    memory = await older_memory(open_memory, clock, monkeypatch, reader, *said, ("2026-09-06", "gate's done"))
    ids = {item.id for item in await memory.items(ANN)}
    calls = len(reader.prompts)

    estimate = await memory.reread(ANN, dry_run=True)
    await memory.flush(ANN)
    assert estimate.messages == 2 and estimate.tokens > 500 and len(reader.prompts) == calls

    tiler = payment(TILER, 940, "2026-09-03", fact="Paid the tiler 940 euros.")
    reader.found = [tiler, payment("sink 200", 200, "2026-09-04"), task("renew the passport"), task("oil the gate")]
    assert (await memory.reread(ANN)).queued == 2
    await memory.flush(ANN)
    assert await totals(memory) == {"kitchen spending": (2, {"EUR": 1140}), "to-do": (1, {})}
    assert {item.text for item in await memory.items(ANN) if item.id not in ids} == {"sink 200"}
    assert (await memory.reread(ANN)).messages == 0


async def test_reading_again_needs_a_model(memory):
    old_export = [
        {"record": "message", "id": 1, "conversation": "c", "role": "user", "content": TILER, "name": None},
        {"record": "item", "id": 1, "text": TILER, "type": "event", "origin": "distilled", "status": "current"},
    ]
    old_export[0] |= {"created_at": TODAY, "retired_at": None, "fingerprint": "f", "topic": None}
    old_export[1] |= dict.fromkeys(("subject", "predicate", "object", "sentiment", "date_note"), "")
    old_export[1] |= dict.fromkeys(("valid_until", "expires_at", "successor"))
    old_export[1] |= {
        "importance": 0.5,
        "pinned": False,
        "valid_from": TODAY,
        "evidence": [{"message": 1, "quote": TILER}],
    }
    async for _ in (await memory.begin_import(ANN)).records(record | {"version": 1} for record in old_export):
        pass

    assert (await memory.reread(ANN, dry_run=True)).messages == 1
    with pytest.raises(InvalidInput, match="needs extraction on"):
        await memory.reread(ANN)


async def test_equal_payments_to_two_people_count_twice(open_memory, clock):
    said = ["paid Anna 50 for cleaning", "paid Marta 50 for cleaning"]
    reader = Reader(*(payment(text, 50, "2026-09-03", object="cleaning") for text in said))
    memory = await learning(open_memory, clock, reader, *(("2026-09-04", text) for text in said))
    assert await totals(memory) == {"kitchen spending": (2, {"EUR": 100})}


async def test_an_update_keeps_the_fields_that_it_does_not_change(open_memory, clock):
    reader = Reader(
        payment(TILER, 940, "2026-09-03"),
        task("hand in the tax return", date="2027-01-10"),
        event("choir on Thursdays", date="2026-09-03", repeats="weekly"),
        event("that was on the 1st", "Paid the tiler.", action="update", id="tiler", date="2026-09-01"),
        event("the return can wait", "The tax return is due later.", action="update", id="tax", date="2027-01-31"),
        event("choir is on Fridays now", action="update", id="choir", date="2027-01-01"),
    )
    first, second = ("; ".join(each["quote"] for each in half) for half in (reader.found[:3], reader.found[3:]))
    memory = await learning(open_memory, clock, reader, ("2026-09-04", first), ("2026-12-28", second))
    assert await totals(memory) == {"kitchen spending": (1, {"EUR": 940}), "to-do": (1, {})}
    assert [day for day, _ in await agenda(memory, "2026-12-30", "2027-01-10")] == ["2027-01-01", "2027-01-08"]


async def test_a_list_that_was_named_after_erased_words_loses_them(open_memory, clock):
    said = ["paid the abortion clinic 600", "the taxi was 20"]
    reader = Reader(
        *(
            payment(text, amount, "2026-09-03", list="abortion costs")
            for text, amount in zip(said, (600, 20), strict=True)
        )
    )
    memory = await learning(open_memory, clock, reader, *(("2026-09-03", text) for text in said))
    [clinic] = [item for item in await memory.items(ANN) if item.amount == 600]
    await memory.forget(ANN, clinic.id)
    assert await totals(memory) == {"[forgotten] costs": (1, {"EUR": 20})}
    assert "abortion" not in str(await records(memory))


async def test_reading_again_does_not_add_a_payment_that_was_only_mentioned_again(open_memory, clock, monkeypatch):
    again = "the 940 hurt"
    reader = Reader(event(TILER), event(again, TILER, action="ignore", id="tiler"), event("sink 200"))
    said = [("2026-09-04", TILER), ("2026-09-20", f"{again}, and sink 200")]
    memory = await older_memory(open_memory, clock, monkeypatch, reader, *said)
    reader.found = [payment(TILER, 940, "2026-09-03"), payment(again, 940, ""), payment("sink 200", 200, "2026-09-20")]
    await memory.reread(ANN)
    await memory.flush(ANN)
    assert await totals(memory) == {"kitchen spending": (2, {"EUR": 1140})}


async def test_a_payment_that_is_recalled_days_later_in_other_words_counts_once(open_memory, clock):
    said = [
        ("2026-09-03", "paid 68 for the dog's booster and checkup"),
        ("2026-09-07", "paid 68 for the dog's booster at the vet"),
    ]
    reader = Reader(*(payment(text, 68, "2026-09-03", object="dog") for _, text in said))
    memory = await learning(open_memory, clock, reader, *said)
    assert await totals(memory) == {"kitchen spending": (1, {"EUR": 68})}
