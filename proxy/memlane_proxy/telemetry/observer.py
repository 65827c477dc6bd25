"""Metrics and spans. No label or attribute names a user, and nothing leaves the machine unless it is configured."""

import logging
import time
from collections import Counter as Tally
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from memlane_memory import QueueDepth, Recall
from memlane_memory.for_proxy.store import Caps

log = logging.getLogger("memlane")

_SECOND_BUCKETS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1)
_TOKEN_BUCKETS = (0, 100, 250, 500, 750, 1000, 1500, 3000)
_EXTRACTION_COUNTERS = {
    "turns": "Turns distilled",
    "calls": "Calls of the extraction model",
    "tokens": "Tokens of those calls",
    "failures": "Calls that failed",
    "rejected": "Findings that failed a check",
}
_QUEUE_GAUGES = {
    "waiting": "Jobs",
    "failed": "Jobs that failed for good",
    "oldest_seconds": "Age of the oldest job",
}
"""The help text of each gauge, by the field of `QueueDepth` that it reports."""


class _Scraped(Collector):
    """Reports the figures that are read from the engine at the moment of a scrape."""

    lanes: Sequence[QueueDepth] = ()
    extraction: Mapping[str, int] = {}
    dropped: Mapping[str, int] = {}
    caps: Caps | None = None

    def collect(self) -> Iterator[Metric]:
        for name, meaning in _EXTRACTION_COUNTERS.items():
            yield CounterMetricFamily(f"memlane_extraction_{name}", meaning, self.extraction.get(name, 0))

        dropped = CounterMetricFamily(
            "memlane_extraction_dropped", "Findings, by the check that they failed", labels=["check"]
        )
        for check, count in self.dropped.items():
            dropped.add_metric([check], count)
        yield dropped

        caps = self.caps
        if caps:
            yield GaugeMetricFamily("memlane_extraction_capped_tokens", "Today's, toward the global cap", caps.tokens)
            yield GaugeMetricFamily("memlane_extraction_cap_reached", "1 if the global daily cap is", caps.reached)
            yield GaugeMetricFamily("memlane_extraction_users_at_cap", "Users at their daily cap", caps.users_at_cap)

        for name, meaning in _QUEUE_GAUGES.items():
            family = GaugeMetricFamily(f"memlane_queue_{name}", meaning, labels=["kind"])
            for lane in self.lanes:
                family.add_metric([lane.kind], getattr(lane, name))
            yield family


class Observer:
    def __init__(self, otlp_url: str | None) -> None:
        registry = CollectorRegistry()
        self._registry = registry
        self._requests = Counter(
            "memlane_requests", "Chats, by what memory did", ["status", "reason"], registry=registry
        )
        self._failures = Counter(
            "memlane_fail_open", "Parts that a chat went on without", ["part", "how"], registry=registry
        )
        self._seconds = Histogram(
            "memlane_recall_seconds", "Until a part was done", ["part"], buckets=_SECOND_BUCKETS, registry=registry
        )
        self._tokens = Histogram(
            "memlane_injected_tokens", "Tokens of each new block", buckets=_TOKEN_BUCKETS, registry=registry
        )
        self._received = Counter(
            "memlane_window_received_tokens", "Of the messages of requests that have a window", registry=registry
        )
        self._sent = Counter("memlane_window_sent_tokens", "Of the same as they went upstream", registry=registry)
        self._scraped = _Scraped()
        registry.register(self._scraped)
        ProcessCollector(registry=registry)

        self._traces = _tracer_provider(otlp_url) if otlp_url else None
        self.skipped = Tally[str]()
        """The number of chats that went without memory, by reason."""

    def chat(self, status: str, recalled: Recall, started: float, headers: Mapping[str, str]) -> None:
        """Records a chat that has ended. `status` is its status header, and `started` is in seconds since the epoch."""
        # The header reads like "skipped; reason=no-user" or "recalled; learning=delayed".
        outcome, *notes = status.split("; ")
        failed = dict(note.split("=") for note in notes)
        reason = failed.pop("reason", "")

        self._requests.labels(outcome, reason).inc()
        if reason:
            self.skipped[reason] += 1
        for part, how in failed.items():
            self._failures.labels(part, how).inc()
        for part, milliseconds in recalled.timings.items():
            self._seconds.labels(part).observe(milliseconds / 1000)
        if outcome in ("recalled", "replayed", "empty"):
            self._tokens.observe(recalled.tokens)

        log.debug("Chat: %s, %d tokens, %.0f ms.", status, recalled.tokens, 1000 * (time.time() - started))
        if self._traces:
            self._trace(status, recalled, started, headers)

    def window(self, tokens_received: int, tokens_sent: int) -> None:
        """Records the size of a request's messages before and after its window was applied."""
        self._received.inc(tokens_received)
        self._sent.inc(tokens_sent)

    def exposition(
        self, lanes: Sequence[QueueDepth], extraction: Mapping[str, int], dropped: Mapping[str, int], caps: Caps
    ) -> bytes:
        """Returns all the metrics in Prometheus's text format, with these current figures of the engine."""
        self._scraped.lanes = lanes
        self._scraped.extraction = extraction
        self._scraped.dropped = dropped
        self._scraped.caps = caps
        return generate_latest(self._registry)

    def close(self) -> None:
        if self._traces:
            self._traces.shutdown()

    def _trace(self, status: str, recalled: Recall, started: float, headers: Mapping[str, str]) -> None:
        """Writes a chat's spans afterwards, from its timings, so that the path of a request has no tracing in it."""
        from opentelemetry import propagate, trace

        assert self._traces
        tracer = self._traces.get_tracer("memlane")
        attributes = {"memlane.status": status, "memlane.tokens": recalled.tokens}
        start_ns = int(1e9 * started)

        span = tracer.start_span(
            "chat", propagate.extract(headers), trace.SpanKind.SERVER, attributes, start_time=start_ns
        )
        for part, milliseconds in recalled.timings.items():
            child = tracer.start_span(part, trace.set_span_in_context(span), start_time=start_ns)
            child.end(int(1e9 * started + 1e6 * milliseconds))
        span.end()


def _tracer_provider(url: str) -> Any:
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(resource=Resource.create({"service.name": "memlane"}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url)))
    return provider
