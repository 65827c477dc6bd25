"""The library can do what the API can."""

from datetime import UTC, datetime

import pytest

from memlane_memory import Conversation, Fact, Filter, InvalidInput, Memory, Message, NotFound, Options, Scope, Turn

ANN, BOB = Scope(user="ann"), Scope(user="bob")


@pytest.fixture
async def memory(tmp_path):
    async with Memory(tmp_path, options=Options(extraction=False, recall_deadline=20)) as opened:
        await opened.remember(ANN, Turn("I live in Graz.", conversation="first"), "A fine town.")
        await opened.flush(ANN)
        yield opened


def texts(found):
    return [each.text for each in found]


async def test_an_owner_adds_edits_finds_and_forgets(memory):
    item = await memory.add(ANN, "Keeps bees.", pinned=True, predicate="keeps", object="bees")
    assert texts(await memory.profile(ANN)) == ["Keeps bees.", "I live in Graz."]
    assert [each.item for each in await memory.triples(ANN, object="bee")] == [item.id]
    await memory.edit(ANN, item.id, text="Keeps goats.", expires_at=datetime(2100, 1, 1, tzinfo=UTC))
    assert texts(await memory.history(ANN, item.id)) == ["Keeps goats.", "Keeps bees."]
    assert texts(await memory.search(ANN, "goats", where=Filter(type="attribute"))) == ["Keeps goats."]
    assert [each.role for each in await memory.sources(ANN, item.id)] == ["note", "note"]
    with pytest.raises(NotFound):
        await memory.forget(BOB, item.id)
    assert (await memory.forget(ANN, item.id, actor="support"))["items"] == 2
    assert texts(await memory.items(ANN, status=None)) == ["I live in Graz."]
    log = [(entry.actor, entry.action) for entry in await memory.admin.audit(user="ann")]
    assert log == [("support", "erase"), ("library", "change"), ("library", "create")]


async def test_an_owner_reads_and_erases_what_was_said(memory):
    assert [each.id for each in await memory.conversations(ANN)] == ["first"]
    (reply,) = await memory.messages(ANN, limit=1)
    await memory.erase_message(ANN, reply.id)
    assert [each.content for each in await memory.messages(ANN)] == ["I live in Graz."]
    await memory.erase_conversation(ANN, "first")
    assert await memory.messages(ANN) == await memory.profile(ANN) == []


async def test_an_export_is_imported_with_facts_and_conversations(memory):
    await memory.change_settings(ANN, timezone="Europe/Vienna")
    records = [record async for record in memory.export(ANN)]
    records += [Fact("Keeps bees."), Conversation("old", [Message("user", "I like figs.")])]
    *_, counts = [each async for each in (await memory.begin_import(BOB)).records(records)]
    await memory.flush(BOB)
    assert counts == {"messages": 3, "items": 2, "already_stored": 0}
    assert set(texts(await memory.profile(BOB))) == {"I live in Graz.", "Keeps bees.", "I like figs."}
    assert (await memory.settings(BOB)).timezone == "Europe/Vienna"


@pytest.mark.parametrize(
    "call",
    [
        lambda memory: memory.add(ANN, " "),
        lambda memory: memory.add(ANN, "Tea.", type="drink"),
        lambda memory: memory.add(ANN, "Tea.", importance=5),
        lambda memory: memory.edit(ANN, 1, status="retired"),
        lambda memory: memory.change_settings(ANN, timezone="Mars"),
        lambda memory: memory.change_settings(ANN, undistilled=["tea"]),
        lambda memory: memory.change_settings(ANN, retention_days={"all": -1}),
        lambda memory: memory.admin.set_retention("default", {"everything": 1}),
        lambda memory: memory.admin.erase_tenant(""),
        lambda memory: memory.rate(ANN, "req_1", 7),
    ],
)
async def test_bad_input_is_refused_and_changes_nothing(memory, call):
    before = [record async for record in memory.export(ANN)]
    with pytest.raises(InvalidInput):
        await call(memory)
    assert [record async for record in memory.export(ANN)] == before and await memory.admin.audit() == []


async def test_an_operator_looks_after_keys_tenants_and_the_queue(memory):
    admin = memory.admin
    key, secret = await admin.keys.create("shop", role="chat")
    assert await admin.keys.with_secret(secret) == key and (await admin.keys.revoke(key.id)).revoked_at
    named, _ = await admin.keys.create("shop", user="ann", shared=["handbook"], name="Ann's phone")
    assert named.name == "Ann's phone"
    await admin.set_retention("default", {"message": 1e-9})
    assert [(each.id, each.users) for each in await admin.tenants()] == [("default", 1), ("shop", 0)]
    assert len((await memory.tend(ANN, dry_run=True)).messages) == 1 and (await admin.queue()).failed == []
    assert [each.id for each in await admin.users("default")] == ["ann"]
    assert (await admin.erase_tenant("default"))["messages"] == 2 and await admin.users("default") == []


async def test_a_reply_from_several_recalls_is_not_stored_after_an_erasure_between_them(memory):
    turn = Turn("I like figs.")
    first = await memory.recall(ANN, turn, budget=0)
    await memory.erase(ANN)
    await memory.remember(ANN, turn, "Noted.", recalled=first + await memory.recall(ANN, turn))
    assert await memory.messages(ANN) == []
