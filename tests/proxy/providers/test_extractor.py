import json

import pytest
from aiohttp import web

from tests.support.background import eventually
from tests.support.fakes import DAY
from tests.support.upstream import completion, finding, findings

PORTO = finding(1, "lives in", "Porto", "Lives in Porto.")
GOOD = findings(PORTO)
DRAFT = findings(finding(1, "likes", "Porto", "Likes Porto."))


def distilled(proxy):
    return [item["text"] for item in proxy.items() if item["origin"] != "verbatim"]


@pytest.mark.parametrize(
    "answer",
    [f"<think>{DRAFT}</think>{GOOD}", f"{DRAFT}</think>\n{GOOD}", f"Sure!\n```json\n{GOOD}\n```", json.dumps([PORTO])],
)
def test_wrapped_answers_are_read(distilling, upstream, answer):
    upstream.extraction = answer
    distilling.tell("I live in Porto")
    assert distilled(distilling) == ["Lives in Porto."]


@pytest.mark.parametrize("answer", [GOOD[:-30], ""])
def test_an_unreadable_answer_is_a_counted_failure_and_is_retried(start, upstream, answer):
    answers = [GOOD, answer]
    upstream.extraction = lambda request: completion(request, answers.pop())
    proxy = start(extraction="on")
    proxy.tell("I live in Porto")
    assert distilled(proxy) == ["Lives in Porto."]
    assert proxy.flush()["extraction"]["failures"] == 1


def test_a_job_that_keeps_failing_ends_visibly_and_blocks_nothing(start, upstream, clock):
    def failed():
        clock.advance(60)
        return len(upstream.extractions) == 4

    upstream.extraction = "no JSON here"
    proxy = start(extraction="on", extraction_batch=1)
    proxy.tell("I like tea")
    eventually(failed)
    upstream.extraction = GOOD
    proxy.tell("I live in Porto")
    assert distilled(proxy) == ["Lives in Porto."]
    assert proxy.flush()["failed"] == 1
    assert "tea" in proxy.block("What do I like to drink?")


@pytest.mark.parametrize("refuses", [lambda body: "response_format" in body, lambda body: not body.get("stream")])
def test_a_picky_server_gets_plain_prompting_or_streaming(distilling, upstream, refuses):
    async def picky(request):
        if refuses(await request.json()):
            return web.json_response({"error": {"message": "not supported"}}, status=400)
        return await completion(request, GOOD)

    upstream.extraction = picky
    distilling.tell("I live in Porto")
    assert distilled(distilling) == ["Lives in Porto."]


def test_another_extraction_server_gets_its_own_model_and_never_the_callers_key(start, upstream):
    url = f"{upstream.origin}/other/v1"
    proxy = start(extraction="on", extraction_url=url, extraction_model="small", extraction_body={"think": False})
    proxy.tell("I live in Porto")
    proxy.flush()
    (call,) = upstream.extractions
    assert (call.path, call.body["model"], call.body["think"]) == ("/other/v1/chat/completions", "small", False)
    assert "authorization" not in call.headers


def test_a_partial_batch_goes_when_the_user_is_idle(distilling, upstream, clock):
    distilling.tell("I live in Porto", "I like tea")
    assert upstream.extractions == []
    clock.advance(100)
    (call,) = eventually(lambda: upstream.extractions)
    assert "1. I live in Porto\n2. I like tea" in call.body["messages"][-1]["content"]


@pytest.mark.parametrize(("cap", "calls"), [("extraction_daily_tokens_per_user", 2), ("extraction_daily_tokens", 1)])
def test_past_a_daily_cap_indexing_goes_on_and_distilling_waits_for_tomorrow(start, upstream, clock, cap, calls):
    clock.set("2025-03-03T10:00:00Z")
    proxy = start(extraction="on", **{cap: 10})
    for who, text in (("ann", "I like tea"), ("ann", "I live in Porto"), ("bob", "I like jazz")):
        proxy.tell(text, user=who)
        proxy.flush(user=who)
    assert len(upstream.extractions) == calls
    assert "Porto" in proxy.block("Where do I live?")
    clock.advance(DAY)
    eventually(lambda: len(upstream.extractions) > calls)
