"""Receipts, shadow mode, the holdout, links, metrics and spans."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from memlane_memory.text.tokens import count_tokens
from memlane_proxy.auth import links
from tests.support.fakes import DAY
from tests.support.proxy import assistant, process, user

pytestmark = pytest.mark.contract

ADMIN = "an-admin-key-of-some-length"


def receipt_of(proxy, response, **named):
    return proxy.request("GET", f"/v1/memory/receipts/{response.headers['x-memory-receipt']}", **named)


def test_a_receipt_explains_its_block_to_its_owner_alone_and_follows_erasure(proxy, upstream):
    proxy.load(
        [user("My dog is called Miso.")],
        *([user(f"The dog show number {n} was long.\n  Very long!")] for n in range(30)),
    )
    proxy.flush()
    response = proxy.chat("What is my dog called?", budget=150, mode="read")
    receipt = receipt_of(proxy, response).json()

    assert receipt["tokens"] == count_tokens(upstream.last.block) and "episodic" in receipt["timings"]
    assert all(entry["text"].split("\n")[0] in upstream.last.block for entry in receipt["included"])
    assert receipt["missed"] and not any(
        entry["text"].split("\n")[0] in upstream.last.block for entry in receipt["missed"]
    )
    best = receipt["included"][0]
    assert (best["text"], best["score"]) == ("My dog is called Miso.", 1) and {"working", "episodic"} <= set(
        best["components"]
    )
    assert receipt_of(proxy, response, user="bob").status_code == 404

    proxy.api("DELETE", f"/messages/{best['messages'][0]}")
    assert "Miso" not in receipt_of(proxy, response).text
    proxy.api("DELETE", "")
    assert receipt_of(proxy, response).status_code == 404


def test_receipts_are_bounded_in_number_and_age(start, clock):
    proxy = start(receipt_limit=2)
    responses = [proxy.chat(f"Number {n}.") for n in range(3)]
    assert [receipt_of(proxy, each).status_code for each in responses] == [404, 200, 200]
    clock.advance(8 * DAY)
    assert receipt_of(proxy, responses[2]).status_code == 404


def test_a_server_in_shadow_mode_learns_and_records_but_changes_no_prompt(start, upstream):
    proxy = start(default_mode="shadow")
    proxy.tell("My dog is called Miso.")
    assert "Miso" in receipt_of(proxy, proxy.chat("What is my dog called?")).text
    assert upstream.last.body["messages"] == [user("What is my dog called?")]


def test_held_out_conversations_get_no_block_and_are_rated_apart(start, upstream):
    proxy = start(holdout_share=0.5)
    proxy.tell("My dog is called Miso.")
    for n in range(12):
        opening, outcomes = [user(f"What is my dog called? ({n})")], set()
        for messages in (opening, [*opening, assistant("Noted."), user("Is my dog well?")]):
            response = proxy.chat(messages, mode="read")
            outcomes.add((response.headers["x-memory-status"] == "held-out", not upstream.last.blocks))
        assert outcomes in ({(True, True)}, {(False, False)})
        proxy.api(
            "POST",
            f"/receipts/{response.headers['x-memory-receipt']}/rating",
            {"rating": int(bool(upstream.last.blocks))},
        )
    assert {group["arm"]: group["mean"] for group in proxy.api("GET", "/statistics")["groups"]} == {
        "memory": 1,
        "held-out": 0,
    }


def test_a_link_opens_its_users_memory_and_nothing_else(start):
    proxy = start(bootstrap_key=ADMIN, upstream_key="sk-shared")
    made = proxy.api("POST", "/keys", {}, key=ADMIN)
    link = proxy.api("POST", "/links", key=made["key"])["url"].partition("link=")[2]

    def status(method, path, token=link, **named):
        return proxy.request(method, path, {}, key=token, **named).status_code

    assert status("GET", "/v1/memory/profile") == 200
    assert status("GET", "/v1/memory/profile", user="bob") == 403
    elsewhere = [
        "POST /v1/chat/completions",
        "GET /v1/models",
        "POST /v1/memory/links",
        "GET /v1/memory/audit",
        "GET /metrics",
    ]
    assert {status(*call.split()) for call in elsewhere} == {403}
    assert (
        status("GET", "/v1/memory/profile", links.sign("0" * 64, 60, tenant="default", user="ann", key_id=None)) == 401
    )
    proxy.api("DELETE", f"/keys/{made['id']}", key=ADMIN)
    assert status("GET", "/v1/memory/profile") == 401


def test_a_link_reaches_only_the_routes_of_a_users_own_page(start):
    proxy = start(None)
    link = proxy.api("POST", "/links")["url"].partition("link=")[2]
    routes = [
        (method.upper(), re.sub(r"{.*?}", "1", path))
        for path, methods in proxy.http.get("/openapi.json").json()["paths"].items()
        for method in methods
        if path not in ("/healthz", "/readyz")
    ]
    refused = {
        f"{method} {path.removeprefix('/v1/memory')}"
        for method, path in routes
        if "link_only_manages" in proxy.request(method, path, {}, key=link).text
    }
    assert refused == {
        "POST /conversations", "POST /import", "POST /links", "POST /tend", "GET /metrics", "GET /statistics",
        "GET /audit", "GET /queue", "POST /queue/1/retry", "GET /tenants", "PATCH /tenants/1", "DELETE /tenants/1",
        "GET /keys", "POST /keys", "DELETE /keys/1",
    }  # fmt: skip


def test_a_token_expires():
    assert [
        bool(links.claims_of("s" * 32, links.sign("s" * 32, life, tenant="t", user="u", key_id=None)))
        for life in (60, -1)
    ] == [True, False]


def test_metrics_count_without_naming_users_and_need_an_admin(start):
    proxy, named = start(bootstrap_key=ADMIN, extraction="on"), {"key": ADMIN, "user": "annika"}
    proxy.tell("My dog is called Miso.", "What is my dog called?", **named)
    proxy.chat("hi", key=ADMIN, user=None)
    proxy.flush(**named)
    text = proxy.request("GET", "/metrics", key=ADMIN).text
    for line in (
        'memlane_requests_total{reason="",status="recalled"} 1.0',
        'memlane_requests_total{reason="no-user",status="skipped"} 1.0',
        'memlane_recall_seconds_count{part="episodic"} 1.0',
        "memlane_extraction_calls_total 1.0",
    ):
        assert line in text
    assert "annika" not in text and proxy.http.get("/metrics").status_code == 401


def test_spans_reach_a_collector_and_the_log_is_json_without_text_or_keys(tmp_path, upstream):
    class Collector(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, _):
            spans.extend(span for some in request.resource_spans for scope in some.scope_spans for span in scope.spans)
            return trace_service_pb2.ExportTraceServiceResponse()

    spans, collector = [], grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Collector(), collector)
    url = f"http://127.0.0.1:{collector.add_insecure_port('127.0.0.1:0')}"
    collector.start()
    with process(tmp_path, upstream, otlp_url=url, log_format="json", log_level="debug", extraction="off") as proxy:
        response = proxy.chat("My dog is called Miso.", headers={"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"})
    collector.stop(None)

    assert {(span.name, span.trace_id.hex()) for span in spans} == {("chat", "ab" * 16), ("store", "ab" * 16)}
    log = (tmp_path / "log").read_text()
    assert response.headers["x-memory-receipt"] in [json.loads(line)["request"] for line in log.splitlines()]
    assert "Miso" not in log and "sk-" not in log
