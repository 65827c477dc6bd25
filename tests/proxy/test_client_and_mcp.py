import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from memlane_proxy.client import Client, ClientError
from tests.support.agents import Agent
from tests.support.upstream import finding, understanding

ADMIN = "an-admin-key-of-some-length"


def test_the_client_manages_a_users_memory(proxy):
    with Client("Zoë/1", url=f"{proxy.url}/v1") as memory:
        item = memory.edit(memory.remember("Prefers window seats.").id, pinned=True)
        assert memory.profile() == [item] and item.pinned
        assert item.id in [hit.id for hit in memory.search("window") if hit.kind == "item"]
        receipt = proxy.chat("Book my flight.", user="Zoë/1", conversation="a/b").headers["x-memory-receipt"]
        memory.rate(receipt, 1)
        assert memory.receipt(receipt).rating == 1
        assert memory.erase_conversation("a/b")["messages"] == 2
        assert memory.forget(item.id)["items"] == 1
        with pytest.raises(ClientError, match="no item") as error:
            memory.item(item.id)
        assert error.value.status == 404


async def test_the_mcp_client_searches_remembers_and_forgets_within_its_scope(start):
    async def call(name, tool, **arguments):
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {ADMIN}", "X-Memory-Shared": "handbook"}) as http,
            mcp.Client(streamable_http_client(f"{proxy.url}/u/{name}/mcp", http_client=http)) as client,
        ):
            return await client.call_tool(tool, arguments)

    proxy = start(bootstrap_key=ADMIN)
    item = (await call("ann", "remember", text="Keeps bees.")).structured_content
    assert (await call("ann", "search", query="bees")).structured_content["result"][0]["text"] == "Keeps bees."
    assert (await call("bob", "search", query="bees")).structured_content["result"] == []
    assert (await call("bob", "forget", kind="item", id=item["id"])).is_error
    assert not (await call("ann", "forget", kind="item", id=item["id"])).is_error
    assert b"bees" not in proxy.stored_bytes()
    locked = proxy.api("PUT", "/items/by-key/plan", {"text": "Is on Gold."}, key=ADMIN)
    assert "locked" in (await call("ann", "forget", kind="item", id=locked["id"])).content[0].text
    proxy.api("PUT", "/shared/handbook/items/by-key/hours", {"text": "We open at nine."}, key=ADMIN)
    assert (await call("ann", "search_shared", query="open")).structured_content["result"][0]["key"] == "hours"
    assert proxy.request("POST", "/mcp", {}).status_code == 401


async def call_tool(proxy, tool, headers=None, path="/u/ann/mcp", **arguments):
    async with (
        httpx2.AsyncClient(headers=headers) as http,
        mcp.Client(streamable_http_client(f"{proxy.url}{path}", http_client=http)) as client,
    ):
        return await client.call_tool(tool, arguments)


@pytest.mark.parametrize(
    ("how", "reads", "writes"),
    [("off", False, False), ("read", True, False), ("write", False, True), ("paused", False, False)],
)
async def test_mcp_heeds_the_mode_and_a_pause_and_always_forgets(proxy, how, reads, writes):
    item = proxy.api("POST", "/items", {"text": "Keeps bees."})
    proxy.api("PATCH", "/settings", {"paused": how == "paused"})
    headers = {} if how == "paused" else {"X-Memory-Mode": how}

    found = await call_tool(proxy, "search", headers, query="bees")
    assert ("Keeps bees." in found.content[0].text) == reads and found.is_error != reads
    added = await call_tool(proxy, "remember", headers, text="Owns a kayak.")
    assert (b"kayak" in proxy.stored_bytes()) == writes and added.is_error != writes
    assert not (await call_tool(proxy, "forget", headers, kind="item", id=item["id"])).is_error
    assert b"bees" not in proxy.stored_bytes()


async def test_mcp_keeps_a_story_apart_from_the_person(proxy):
    proxy.api("PUT", "/policies/story", {"fiction": True})
    story = {"X-Memory-Policy": "story"}
    proxy.tell("I ride a dragon called Smoke.", policy="story")
    await call_tool(proxy, "remember", story, text="Owns a dragon egg.")
    proxy.flush()

    assert (await call_tool(proxy, "search", query="dragon")).structured_content["result"] == []
    assert proxy.api("GET", "/profile")["items"] == [] and "dragon" not in proxy.block("Do I own a dragon egg?")
    hits = (await call_tool(proxy, "search", story, query="dragon")).structured_content["result"]
    assert {hit["text"] for hit in hits} == {"I ride a dragon called Smoke.", "Owns a dragon egg."}


async def test_mcp_has_lists_the_agenda_and_dates_and_keeps_secrets_back(proxy):
    def add(text, **fields):
        return proxy.api("POST", "/items", {"text": text, "type": "event", **fields})["id"]

    async def answer(tool, **arguments):
        return (await call_tool(proxy, tool, **arguments)).structured_content

    ids = [
        add("Paid for a bike tyre.", list="spending", amount=30, unit="EUR", date="2026-03-01"),
        add("Paid for a bike bell.", list="spending", amount=5, unit="EUR", date="2026-09-01"),
        add("Paid the clinic.", list="spending", amount=80, unit="EUR", date="2026-09-02", object="clinic"),
        add("Had a migraine.", list="migraines", date="2026-05-01"),
    ]
    for place, item_id in enumerate(ids):
        proxy.api("PATCH", f"/items/{item_id}", {"private": place >= 2})
    proxy.flush()

    assert [each["name"] for each in (await answer("lists"))["lists"]] == ["spending"]
    spending = await answer("lists", name="spending", since="2026-09-01")
    assert (spending["totals"], spending["entries_left_out"]) == ({"EUR": 85}, 1) and "clinic" not in str(spending)
    assert (await answer("lists", name="migraines"))["entries"][0]["text"] == "Had a migraine."
    assert [each["id"] for each in (await answer("agenda", since="2026-03-01", until="2026-03-31"))["entries"]] == ids[
        :1
    ]
    assert [hit["id"] for hit in (await answer("search", query="bike", since="2026-08-01"))["result"]] == [ids[1]]
    assert "clinic" not in str(await answer("agenda", since="2026-09-01", until="2026-09-30"))
    for tool in ("lists", "agenda"):
        assert (await call_tool(proxy, tool, {"X-Memory-Mode": "off"})).is_error


async def test_mcp_takes_a_space_in_the_path(proxy):
    await call_tool(proxy, "remember", path="/u/ann/s/work/mcp", text="Keeps bees.")
    assert [item["text"] for item in proxy.api("GET", "/items", space="work")["data"]] == ["Keeps bees."]
    assert (await call_tool(proxy, "search", query="bees")).structured_content["result"] == []


async def test_mcp_searches_a_project_only_if_it_is_named(proxy):
    Agent(proxy).turn("Publish the beekeeping site")
    for project, count in (("", 0), ("/home/dev/blog", 0), ("/home/dev/shop/", 1)):
        found = await call_tool(proxy, "search", query="beekeeping site", project=project)
        assert len(found.structured_content["result"]) == count


async def test_mcp_leaves_projects_out_of_lists_and_the_agenda(start, upstream):
    proxy = start(extraction="on")
    task = finding(
        "migrate the tables tomorrow", "Has to migrate the tables.", subject="project", type="event", list="tasks"
    )
    upstream.extraction = understanding(task)
    Agent(proxy).turn("We must migrate the tables tomorrow")
    proxy.flush()
    assert proxy.api("GET", "/lists/tasks")["count"] == len(proxy.api("GET", "/agenda")["data"]) == 1
    assert (await call_tool(proxy, "lists")).structured_content == {"lists": []}
    assert (await call_tool(proxy, "lists", name="tasks")).is_error
    assert (await call_tool(proxy, "agenda")).structured_content["entries"] == []
