import json
import time

import pytest

from memlane_memory.lifecycle.maintenance import round_is_due
from tests.support.background import eventually
from tests.support.fakes import DAY
from tests.support.proxy import assistant, user
from tests.support.upstream import answering

pytestmark = pytest.mark.contract

OLD = [
    each | {"created_at": "2020-01-01"}
    for n in range(4)
    for each in (user(f"Shelf {n} needs oak brackets."), assistant(f"Use size {n}."))
]
SUMMARY = json.dumps({"points": [{"text": "Each shelf needs oak brackets."}, {"text": "Won the lottery in Monaco."}]})


def test_the_strictest_retention_holds_and_spares_what_is_pinned(start, clock):
    proxy = start(retention_days={"all": 365})
    proxy.tell("I like tea. The ferry was late.", "I like figs", "I sprained my ankle", "The tram was early.")
    proxy.api("PATCH", f"/items/{proxy.items()[1]['id']}", {"pinned": True})
    proxy.api("PATCH", "/tenants/default", {"retention_days": {"message": 30, "event": 900}})
    proxy.api("PATCH", "/settings", {"retention_days": {"event": 10}})

    for days, gone, left in [(11, b"ankle", 3), (20, b"ferry", 2), (365, b"like tea", 1)]:
        clock.advance(days * DAY)
        eventually(lambda: gone not in proxy.stored_bytes())  # noqa: B023
        assert len(proxy.messages("user")) == left
    assert "figs" in proxy.block("What do I like?")
    assert [entry["actor"] for entry in proxy.api("GET", "/audit")["data"]].count("policy") == 3


def compacting(start, **settings):
    def first_round_is_over():
        with proxy.transaction() as connection:
            return not round_is_due(connection, time.time())

    proxy = start(extraction="on", extraction_model="m", upstream_key="k", compact_after_days=90, **settings)
    eventually(first_round_is_over)  # Or it might compact what is loaded before the test asks.
    proxy.load(OLD, [*OLD[1:], user("I'm allergic to sesame.")])
    proxy.flush()
    return proxy


@pytest.mark.parametrize("originals", ["keep", "drop"])
def test_an_old_unimportant_conversation_is_summarised(start, upstream, originals):
    upstream.extraction = SUMMARY
    proxy = compacting(start, compact_originals=originals)
    before = proxy.block("What do my shelves need?")
    assert len(proxy.api("POST", "/tend?dry_run=true")["to_summarise"]) == 1
    assert proxy.flush()["extraction"]["calls"] == 0

    proxy.api("POST", "/tend")
    proxy.flush()
    summaries = {each["id"]: (each["messages"], each["summary"]) for each in proxy.api("GET", "/conversations")["data"]}
    assert summaries == {"c0": (9 if originals == "keep" else 1, "Each shelf needs oak brackets."), "c1": (8, None)}
    after = proxy.block("What do my shelves need?")
    assert after == before if originals == "keep" else "Summary: Each shelf" in after
    assert not any(proxy.api("POST", "/tend").values())


def test_originals_never_go_without_a_summary(start, upstream, clock):
    upstream.extraction = answering(status=403)
    proxy = compacting(start, compact_originals="drop")
    proxy.api("POST", "/tend")
    while not proxy.api("GET", "/queue")["failed"]:
        clock.advance(10)
    assert len(proxy.messages()) == 16
