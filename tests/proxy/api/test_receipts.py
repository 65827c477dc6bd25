"""Receipts, shadow mode and the holdout."""

import pytest

from memlane_memory.text.tokens import count_tokens
from tests.support.fakes import DAY
from tests.support.proxy import assistant, user

pytestmark = pytest.mark.contract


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
    assert (
        (best["text"], best["why"]) == ("My dog is called Miso.", "It bears on the request.")
        and best["score"] > 0.9
        and {"working", "episodic"} <= set(best["components"])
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
