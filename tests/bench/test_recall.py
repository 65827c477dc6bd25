"""Each measure of `python -m bench recall`, at a small size."""

import json

import pytest
from aiohttp import web

from bench import sets
from tests.support.upstream import completion

pytestmark = pytest.mark.usefixtures("quick_embedder")


def test_evidence(measure, small_set, tmp_path):
    rows = measure("recall evidence --ablation --budgets 1500 5 --plot", tmp_path / "recall.png", small_set)
    assert rows["Memlane, 1500 tokens"]["small"] > 50
    assert rows["BM25, 1500 tokens"]["small"] > 50
    assert rows["Memlane, 5 tokens"]["small"] == 0
    assert "without episodic, 1500 tokens" in rows
    assert (tmp_path / "recall.png").read_bytes().startswith(b"\x89PNG")


def test_a_kept_store_is_not_imported_again(measure, small_set, tmp_path, monkeypatch):
    first = measure("recall evidence --store", tmp_path / "store", small_set)
    monkeypatch.delattr("memlane_memory.Memory.begin_import")
    assert measure("recall evidence --store", tmp_path / "store", small_set) == first


def test_in_chat(measure, small_set, ordinary_requests):
    rows = measure("recall in-chat --sample 3 --ordinary 2 --requests", ordinary_requests, small_set)
    assert len(rows["recall, small"]) == 5
    assert min(rows["recall, small"].values()) > 0
    assert rows["tokens, everyday"]["first"] < 500


def test_lives(measure):
    rows = measure("recall lives", sets.DATA / "lives.json", "--users", "bandung", "--questions", 20)
    assert rows["all"] == rows["bandung"]
    assert rows["all"]["enough"] > 50 > rows["all"]["leaks"]
    assert 0 < rows["all"]["tokens"] < 1500


def test_implicit(measure):
    rows = measure("recall implicit --pairs 20")
    assert set(rows) == {"implicit, all", "implicit, all, no extractor", "implicit, 20, no extractor"}
    assert min(rows.values()) > 10


def test_payments(measure):
    rows = measure("recall payments --payments 12 --timings 1")
    for lists in ("one-list", "many-lists"):
        assert rows[lists]["entries"] == rows[lists]["payments"] == 12
        assert rows[f"{lists}: How much did I spend this year?"]["exact"]
    # The first payments are all of January.
    assert rows["one-list: How much did I spend in March?"]["total"] == "0"


def test_agents(measure):
    rows = measure("recall agents --pairs 1 --embedder english")
    assert rows["learnt"]["items"] > 0
    assert rows["all, budget default"]["pairs"] == 3
    assert rows["all, budget default"]["reached"] > 0


def test_shared(measure, small_set, ordinary_requests):
    rows = measure("recall shared --entries 31 --chats 2 --embedder english --requests", ordinary_requests, small_set)
    assert rows["the handbook alone"]["english"] > rows["the handbook alone"]["ordinary requests with a block"]
    assert rows["among the others"]["english"] > 0
    assert rows["delay with the large memories, round 2"]["recalled"] == 1


def test_embedders(measure, small_set):
    figures = measure("recall embedders", small_set, "--embedders", "english")["english"]
    assert figures["small"] > 50
    assert figures["MB"] > 10


def test_windows(measure, small_set):
    rows = measure("recall windows --length 400 --window 400 --turns 8 --chats 1 --embedder english", small_set)
    assert rows["small, evidence"]["evidence"] >= rows["small, evidence"]["truncated"] > 0
    assert rows["small, evidence"]["tokens sent"] <= 400 < rows["small, casual-1"]["tokens"]
    assert set(rows["small, delay"]) == {"with a window", "without"}
    assert rows["small, live"]["turns"] == 8
    assert rows["small, live"]["% saved"] > 0


def test_long_chat(measure, ordinary_requests, upstream):
    async def count_messages(request):
        count = len((await request.json())["messages"])
        choice = {"index": 0, "message": {"role": "assistant", "content": f"{count} messages"}, "finish_reason": "stop"}
        return web.json_response({"choices": [choice], "usage": {"prompt_tokens": 10 * count}})

    upstream.reply = count_messages
    rows = measure(
        "recall long-chat --turns 4 --model m --embedder none --url", upstream.url, "--requests", ordinary_requests
    )
    assert rows["turns before"] == 3
    assert rows["longest prompt, in the model's tokens"] == 50
    assert rows["the block had the name"] is False  # The second turn is still within the window.
    assert rows["with memory off"] == {"reply": "7 messages", "prompt tokens": 70}


def test_compaction(measure, small_set, upstream):
    said = sets.load([small_set])[0].questions[0].evidence[0]

    async def summarise(request):
        return await completion(request, json.dumps({"findings": [], "merged": [], "points": [{"text": said}]}))

    upstream.reply = upstream.extraction = summarise
    rows = measure("recall compaction --model m --url", upstream.url, small_set)
    assert rows["before"]["summaries"] == 0 < rows["kept"]["summaries"]
    assert rows["dropped"]["recall"] < rows["before"]["recall"]
