"""Both clients, on every route."""

import inspect
import re
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, date, datetime

import pytest

from memlane_memory import Policy
from memlane_proxy import client
from tests.support.agents import Agent
from tests.support.background import free_port

ADMIN = "mlk_" + "k" * 40
either = pytest.mark.parametrize("kind", [client.Client, client.AsyncClient])


async def done(result):
    if isinstance(result, AsyncIterator):
        return [each async for each in result]
    return list(result) if isinstance(result, Iterator) else await result if inspect.isawaitable(result) else result


@either
async def test_every_route_is_reached_and_its_answer_typed(start, kind, monkeypatch):
    async def note(request):
        seen(request)

    def seen(request):
        sent.add(f"{request.method} {request.url.path}".rstrip("/"))

    monkeypatch.setattr(client.routes, "_PAGE", 2)
    proxy, sent = start(bootstrap_key=ADMIN), set()
    memory = kind("ann", url=f"{proxy.url}/v1", key=ADMIN)
    memory._http.event_hooks["request"] = [seen if kind is client.Client else note]
    for each in (memory, memory.shared("handbook")):
        item = await done(
            each.remember("Keeps bees.", happened_at=datetime(2024, 1, 1, tzinfo=UTC), predicate="keeps", object="bees")
        )
        assert (await done(each.edit(item.id, text="Keeps wasps.", expires_at="never"))).text == "Keeps wasps."
        assert (await done(each.put("a/b.", "Rows.", metadata={"n": 1}))) == await done(each.item_by_key("a/b."))
        assert (await done(each.put_all([{"key": str(n), "text": f"Has {n} cats."} for n in range(3)]))).created == 3
        assert not (await done(each.flush())).pending and not (await done(each.import_progress())).to_embed
        assert len(await done(each.items())) == len(await done(each.profile())) == 5
        assert [hit.key for hit in await done(each.search("rows", metadata={"n": 1}))] == ["a/b."]
        assert await done(each.item_counts(pinned=False)) == {"attribute": 1}
        assert len((await done(each.preview_erasure(item_id=item.id))).items) == 2
        assert len(await done(each.history(item.id))) == 2 and (await done(each.item(item.id))).pinned is False
        assert (await done(each.sources(item.id)))[0].role == "note"
        exported = [f"{line}\n".encode() for line in await done(each.export())]
        assert (await done(each.import_file(iter(exported))))[-1]["imported"]["items"] == 0
        assert (await done(each.forget(item.id)))["items"] and (await done(each.forget_by_key("0")))["items"]
    assert "handbook" in (await done(memory.recall("Who rows?", shared=["handbook"], budget=300))).block
    said = [{"role": "user", "name": name, "content": "Hi there."} for name in ("Odile", "Bram")]
    assert (await done(memory.import_conversations([{"id": "c", "messages": said}]))).messages == 2
    assert [each.name for each in await done(memory.speakers())] == ["Bram", "Odile"]
    await done(memory.erase_speaker("Bram"))
    [odiles] = await done(memory.messages(speaker="Odile"))
    assert await done(memory.message(odiles.id)) == odiles
    await done(memory.erase_message(odiles.id))
    await done(memory.erase_conversation("c"))
    assert len(await done(memory.conversations())) == 3
    assert [await done(each()) for each in (memory.topics, memory.triples, memory.forgotten)] == [[], [], []]
    assert await done(memory.change_settings(timezone="Asia/Tokyo")) == await done(memory.settings())
    assert (await done(memory.tend(dry_run=True))).items == [] and "#link=" in await done(memory.link())
    receipt = proxy.chat("Hi", key=ADMIN).headers["x-memory-receipt"]
    assert await done(memory.rate(receipt, 1)) is None and (await done(memory.receipt(receipt))).rating == 1
    assert [each.id for each in await done(memory.receipts())] == [receipt]
    Agent(proxy, named={"key": ADMIN}).turn("Run the tests")
    assert [each.name for each in await done(memory.projects())] == ["/home/dev/shop"]
    assert (await done(memory.erase_project("/home/dev/shop")))["messages"] == 2
    assert await done(memory.timeline()) == [] and await done(memory.retry_all()) == 0
    tea = await done(memory.remember("Paid for tea.", list="a/b", amount=2.5, unit="EUR", date=date(2026, 9, 3)))
    assert (await done(memory.edit(tea.id, amount=3))).amount == 3
    assert await done(memory.rename_list("a/b", "tea")) in await done(memory.lists())
    assert (await done(memory.list_entries("tea", since=date(2026, 9, 3)))).totals == {"EUR": 3}
    assert [each.item.id for each in await done(memory.agenda(since=date(2026, 9, 1)))] == [tea.id]
    assert (await done(memory.reread(dry_run=True))).messages == 0
    assert len((await done(memory.costs(days=3))).by_day) == 3
    assert (await done(memory.try_policy(Policy(), [{"role": "user", "content": "I live in Lyon."}]))).items
    for missing in (memory.undo_forgetting, memory.erase_forgotten, memory.retry):
        with pytest.raises(client.NotFound):
            await done(missing(99))

    assert await done(memory.put_policy("p", Policy(fiction=True))) == await done(memory.policy("p"))
    assert [each.name for each in await done(memory.policies())] == ["p"]
    await done(memory.delete_policy("p"))
    issued = await done(memory.create_key(user="bob", shared=["handbook"]))
    assert (await done(memory.revoke_key(issued.id))).revoked_at and len(await done(memory.keys())) == 2
    await done(memory.set_retention("default", {"all": 9}))
    assert (await done(memory.tenants()))[0].users == len(await done(memory.users())) == 1
    assert (await done(memory.caller())).role == "admin" and (await done(memory.queue())).failed == []
    assert len(await done(memory.audit())) > 9 and (await done(memory.statistics())).buckets
    assert (await done(memory.shared_memories()))[0].name == "handbook"
    for erase in (memory.shared("handbook").erase, memory.erase, lambda: memory.erase_tenant("default")):
        assert "items" in await done(erase())
    await done(memory.close())

    paths = proxy.request("GET", "/openapi.json", key=ADMIN).json()["paths"]
    routes = [f"{method.upper()} {path}" for path in paths if path.startswith("/v1/memory") for method in paths[path]]
    patterns = {
        route: re.sub(r"\{\w+\}", "[^/]+", route.replace("{key}", ".+").replace("lists/{name}", "lists/.+"))
        for route in routes
    }
    assert [route for route in routes if not any(re.fullmatch(patterns[route], each) for each in sent)] == []


@either
async def test_errors_can_be_told_apart(start, kind):
    async def error_of(call, key=ADMIN, url=None):
        memory = kind("ann", url=url or f"{proxy.url}/v1", key=key)
        with pytest.raises(client.ClientError) as raised:
            await done(call(memory))
        await done(memory.close())
        return type(raised.value), raised.value.code, raised.value.param

    proxy = start(None, bootstrap_key=ADMIN, item_limit=1)
    bound = proxy.api("POST", "/keys", {"user": "ann"}, key=ADMIN)["key"]
    item = proxy.api("PUT", "/items/by-key/a", {"text": "Rows."}, key=ADMIN)
    assert await error_of(lambda m: m.put_all([{"key": "a"}])) == (
        client.InvalidRequest,
        "invalid_value",
        "items[0].text",
    )
    assert await error_of(lambda m: m.forget(item["id"]), bound) == (client.Forbidden, "item_locked", None)
    assert await error_of(lambda m: m.remember("More.")) == (client.Conflict, "too_many_items", None)
    assert (await error_of(lambda m: m.items(), "mlk_wrong"))[0] is client.Unauthorized
    assert (await error_of(lambda m: m.shared("").erase()))[0] is client.InvalidRequest
    assert (await error_of(lambda m: m.profile(), url=f"http://127.0.0.1:{free_port()}/v1"))[0] is client.Unavailable
