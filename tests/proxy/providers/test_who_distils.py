"""A turn is distilled only by the model and key that it was sent to, unless the operator has named an extractor."""

import json

import pytest

from tests.support.fakes import DAY
from tests.support.proxy import assistant, user
from tests.support.upstream import finding, understanding

LOCAL = {"body": {"model": "local"}}
OTHERS = {"model": {"body": {"model": "hosted"}}, "key": LOCAL | {"headers": {"Authorization": "Bearer sk-another"}}}
CONFIDED = ["I live in Tromsø.", "I take lithium.", "I owe Quillon money."]


def read_by(upstream):
    """Returns all that each model and key was sent for extraction."""
    sent = {}
    for call in upstream.extractions:
        reader = (call.body["model"], call.headers["authorization"])
        sent[reader] = sent.get(reader, "") + json.dumps(call.body["messages"], ensure_ascii=False)
    return list(sent.values())


def confide(proxy, **named):
    history = []
    for text in CONFIDED:
        proxy.upstream.reply = f"So: {text}"
        proxy.chat([*history, user(text)], conversation="c", **LOCAL | named)
        history += [user(text), assistant(proxy.upstream.reply)]
    proxy.upstream.reply = "Noted."


@pytest.mark.parametrize("other", OTHERS)
@pytest.mark.contract
def test_each_model_and_key_reads_only_its_own_turns(distilling, upstream, other):
    confide(distilling)
    distilling.tell("What is a good pasta?", conversation="c", **OTHERS[other])
    assert distilling.flush()["extraction"]["turns"] == 4
    local, hosted = sorted(read_by(upstream), key=lambda sent: "pasta" in sent)
    assert all(text in local and text not in hosted for text in CONFIDED)


def test_after_a_restart_turns_wait_for_their_own_model_and_hold_up_no_others(start, upstream):
    confide(start(extraction="on"))
    proxy = start(extraction="on")
    proxy.tell("What is a good pasta?", **OTHERS["model"])
    assert proxy.flush()["extraction"]["turns"] == 1
    assert not any(word in read_by(upstream)[0] for word in ("Tromsø", "lithium", "Quillon"))
    proxy.tell("Hello again.", **LOCAL)
    assert proxy.flush()["extraction"]["turns"] == 5


@pytest.mark.parametrize("key", [None, "sk-operators"])
def test_a_named_extractor_reads_every_waiting_turn(start, key):
    confide(start(extraction="on"))
    proxy = start(extraction="on", extraction_model="named", extraction_key=key)
    proxy.tell("What is a good pasta?", **OTHERS["key"])
    assert proxy.flush()["extraction"]["turns"] == 4


def test_another_model_can_update_a_fact_and_sees_a_private_one_only_if_recall_gave_it(distilling, upstream):
    upstream.extraction = understanding(
        finding("I live in Tromsø", "Lives in Tromsø.", private=False),
        finding("I take lithium", "Takes lithium.", private=True),
        finding("moved to Graz", "Lives in Graz.", "update", id="Tromsø"),
        finding("stopped taking lithium", "Has stopped taking lithium.", "end", id="lithium"),
        topic="lithium doses",
    )
    confide(distilling)
    distilling.flush()
    distilling.tell("I moved to Graz", **OTHERS["model"])
    assert [item["text"] for item in distilling.items()] == ["Takes lithium.", "Lives in Graz."]
    assert "lithium" not in read_by(upstream)[1]
    distilling.tell("I stopped taking lithium", **OTHERS["model"])
    assert [item["text"] for item in distilling.items()] == ["Lives in Graz."]


def test_an_old_conversation_is_summarised_only_by_its_own_model(start, upstream, clock):
    upstream.extraction = understanding(points=[])
    proxy = start(extraction="on", compact_after_days=30)
    confide(proxy)
    proxy.flush()
    clock.advance(40 * DAY)
    upstream.extractions.clear()
    proxy = start(extraction="on", compact_after_days=30)
    for reader in (OTHERS["model"], LOCAL):
        proxy.tell(f"Hello, {reader}.", **reader)
        proxy.api("POST", "/tend")
        proxy.flush()
    assert ["lithium" in sent for sent in read_by(upstream)] == [False, True]
