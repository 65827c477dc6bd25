import json
import re

import pytest
from aiohttp import web

from memlane_memory.queue import jobs
from tests.support.background import eventually
from tests.support.fakes import DAY
from tests.support.upstream import completion, finding, findings

PORTO = finding("Porto", "Lives in Porto.", predicate="lives in", object="Porto")
GOOD = findings(PORTO)
DRAFT = findings(finding("Porto", "Likes Porto.", predicate="likes", object="Porto"))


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
    assert re.findall("(?m)^User: (.*)", call.body["messages"][-1]["content"]) == ["I live in Porto", "I like tea"]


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


def refusing(status, message, **headers):
    return web.json_response({"error": {"message": message}}, status=status, headers=headers)


def scripted(upstream, answer):
    """`answer` gives a refusal of a call, or None."""

    async def handler(request):
        refusal = answer(upstream.extractions[-1])
        return await completion(request, GOOD) if refusal is None else refusal

    upstream.extraction = handler


def test_a_wait_is_honoured_by_the_key_that_was_told_to_and_by_no_other(start, upstream, clock):
    refusals = [refusing(429, "Slow down.", **{"Retry-After": "60"})]
    scripted(upstream, lambda _: refusals.pop() if refusals else None)
    proxy = start(extraction="on", extraction_batch=1)
    proxy.tell("I live in Porto")
    eventually(lambda: "failures_total 1.0" in proxy.http.get("/metrics").text)
    clock.advance(30)
    proxy.tell("I live in Porto", user="bob")
    proxy.tell("I live in Porto", user="cy", headers={"Authorization": "Bearer another"})
    assert proxy.flush(user="cy")["extraction"]["turns"] == 1 and len(upstream.extractions) == 2

    clock.advance(30)
    assert distilled(proxy) == ["Lives in Porto."] and proxy.flush(user="bob")["extraction"]["turns"] == 1


@pytest.mark.parametrize("status", [429, 503])
def test_an_outage_of_hours_and_a_restart_within_it_lose_nothing(start, upstream, clock, status):
    def has_lasted():
        with proxy.transaction() as connection:
            if not jobs.claims(connection):  # A job that is running would seem to have hung.
                clock.advance(1800)
        return len(upstream.extractions) > 8

    scripted(upstream, lambda _: refusing(status, "Not now."))
    settings = {"extraction": "on", "extraction_model": "m", "upstream_key": "k", "extraction_batch": 1}
    proxy = start(**settings)
    proxy.tell("I live in Porto", "I like tea")
    eventually(has_lasted)
    upstream.extraction, proxy = GOOD, start(**settings)
    clock.advance(30)
    assert distilled(proxy) == ["Lives in Porto."]
    assert (proxy.flush()["failed"], proxy.flush()["extraction"]["turns"]) == (0, 2)


@pytest.mark.parametrize("message", ["content_filter", "No."])
def test_a_refused_text_costs_one_call_and_changes_nothing_for_others(distilling, upstream, message):
    scripted(upstream, lambda call: refusing(400, message) if b"forbidden" in call.raw else None)
    for who, text in (("bob", "I live in Porto"), ("ann", "Something forbidden"), ("cy", "I live in Porto")):
        distilling.tell(text, user=who)
        assert distilling.flush(user=who)["failed"] == (who == "ann")
    first, _, last = (call.body for call in upstream.extractions)
    assert first == last


def test_a_thinking_model_that_runs_out_gets_more_room(distilling, upstream):
    cut = {"choices": [{"message": {"content": None, "reasoning_content": "Hm"}, "finish_reason": "length"}]}
    scripted(upstream, lambda call: web.json_response(cut) if call.body["max_tokens"] < 10_000 else None)
    distilling.tell("I live in Porto")
    assert distilled(distilling) == ["Lives in Porto."] and len(upstream.extractions) == 2


def test_content_in_parts_is_read(distilling, upstream):
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": DRAFT}]}, {"type": "text", "text": GOOD}]
    upstream.extraction = {"role": "assistant", "content": parts}
    distilling.tell("I live in Porto")
    assert distilled(distilling) == ["Lives in Porto."]


@pytest.mark.parametrize(
    ("refuses", "status", "message", "instead"),
    [
        ("temperature", 400, "Unsupported value: 'temperature' does not support 0 with this model.", "response_format"),
        (
            "max_tokens",
            400,
            "'max_tokens' is not supported. Use 'max_completion_tokens' instead.",
            "max_completion_tokens",
        ),
        ("think", 400, "Unrecognized request argument supplied: think", "response_format"),
        ("think", 422, "Extra inputs are not permitted", "response_format"),
        ("messages", 404, "This model is only supported in v1/responses and not in v1/chat/completions.", "input"),
    ],
)
def test_only_what_a_server_refuses_is_given_up_and_it_is_asked_once(
    start, upstream, refuses, status, message, instead
):
    scripted(upstream, lambda call: refusing(status, message) if refuses in call.body else None)
    proxy = start(extraction="on", extraction_body={"think": False})
    proxy.tell("I live in Porto")
    assert distilled(proxy) == ["Lives in Porto."]
    upstream.extractions.clear()
    proxy.tell("I like tea")
    proxy.flush()
    (call,) = upstream.extractions
    assert instead in call.body and ("think" in call.body) == (refuses != "think")
    assert call.body.get("store") is (False if instead == "input" else None)


def test_geminis_temperature_is_left_alone(distilling, upstream):
    distilling.tell("I live in Porto", body={"model": "gemini-3-flash"})
    distilling.flush()
    assert "temperature" not in upstream.extractions[0].body


@pytest.mark.parametrize("whose", ["caller", "operator"])
def test_azure_gets_its_key_in_its_own_header(start, upstream, whose):
    scripted(upstream, lambda call: None if call.headers.get("api-key") == "azure" else refusing(401, "Access denied."))
    proxy = start(extraction="on", **({"extraction_key": "azure"} if whose == "operator" else {}))
    key = proxy.api("POST", "/keys", {})["key"]
    sent = {"Authorization": f"Bearer {key}", "api-key": "azure" if whose == "caller" else key}
    proxy.tell("I live in Porto", headers=sent)
    assert [item["text"] for item in proxy.items(key=key)] == ["Lives in Porto."]
    assert key not in str([call.headers for call in (*upstream.requests, *upstream.extractions)])


def test_callers_own_keys_can_be_left_out_of_the_global_cap(start, upstream):
    def chat(who, **named):
        proxy.tell("I like tea", user=who, key=key, **named)
        return proxy.flush(user=who, key=key)["extraction"]["turns"]

    proxy = start(
        extraction="on",
        extraction_daily_tokens=10,
        extraction_cap_caller_keys=False,
        routes=[{"model": "paid", "url": upstream.url, "key": "ours"}],
    )
    key = proxy.api("POST", "/keys", {"role": "admin"})["key"]
    assert [chat("ann"), chat("bob")] == [1, 1]
    assert "cap_reached 0.0" in proxy.request("GET", "/metrics", key=key).text
    assert [chat("cy", body={"model": "paid"}), chat("di", body={"model": "paid"}), chat("ed")] == [1, 0, 1]
    assert "cap_reached 1.0" in proxy.request("GET", "/metrics", key=key).text
