"""Metrics, spans and the log."""

import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from tests.support.proxy import process
from tests.support.upstream import finding, findings

pytestmark = pytest.mark.contract

ADMIN = "an-admin-key-of-some-length"


def test_metrics_count_without_naming_users_and_need_an_admin(start, upstream):
    upstream.extraction = findings(finding("My dog", "Has a dog called Rex."))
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
        'memlane_extraction_dropped_total{check="name"} 1.0',
        'memlane_extraction_dropped_total{check="rule"} 0.0',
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
