"""Forgetting by asking in a chat."""

import json

import pytest

from tests.support.background import eventually
from tests.support.fakes import DAY
from tests.support.upstream import finding, understanding

pytestmark = pytest.mark.contract

ASKING = "Forget what I said about my salary."
TOLD = [
    finding("salary is 91000", "Earns 91000.", cues=["Can I afford a yacht?"]),
    finding("dog is Miso", "Has a dog, Miso."),
]


def forget(proxy, upstream, asking=ASKING, id="91000", pinned=False, more=()):
    upstream.extraction, upstream.reply = understanding(*TOLD, summary="They earn 91000."), "So 91000 a year."
    proxy.tell("My salary is 91000. My dog is Miso.", conversation="a")
    proxy.api("PATCH", f"/items/{next(i['id'] for i in proxy.items() if '91000' in i['text'])}", {"pinned": pinned})
    before = proxy.messages()
    upstream.extraction = understanding(finding(ASKING, "Forget the salary.", "forget", id=id), *more, topic="salary")
    upstream.reply = "I won't bring up your pay."
    proxy.tell(asking, conversation="b")
    proxy.flush()
    upstream.reply = "Noted."
    return [*before, asking, "I won't bring up your pay."]


def recalled(proxy):
    found = [proxy.api("GET", path) for path in ("/search?q=salary", "/conversations", "/topics", "/items?status=any")]
    return proxy.block("What did I say about my salary and my dog, and can I afford a yacht?") + json.dumps(found)


@pytest.mark.parametrize("how", ["hide", "erase"])
def test_neither_the_fact_nor_its_words_nor_the_request_is_recalled(start, upstream, how):
    proxy = start(extraction="on", chat_forget=how)
    forget(proxy, upstream)
    left = recalled(proxy)
    assert "Miso" in left and not [word for word in ("91000", "salary", "Forget", "your pay") if word in left]
    assert (b"91000" in proxy.stored_bytes()) == bool(proxy.api("GET", "/forgotten")["data"]) == (how == "hide")
    assert ("chat", how) in [(entry["actor"], entry["action"]) for entry in proxy.api("GET", "/audit")["data"]]


def test_it_can_be_undone_after_a_restart_and_under_encryption(start, upstream):
    said = forget(start(extraction="on", master_key="7" * 32), upstream)
    proxy = start(extraction="on", master_key="7" * 32)
    (hidden,) = proxy.api("GET", "/forgotten")["data"]
    assert hidden["items"] == ["Earns 91000."] and b"91000" not in proxy.stored_bytes()
    assert proxy.request("POST", f"/v1/memory/forgotten/{hidden['id']}/undo", user="bob").status_code == 404

    proxy.api("POST", f"/forgotten/{hidden['id']}/undo")
    assert [each["content"] for each in proxy.export() if each["record"] == "message"] == said
    assert proxy.messages() == said[:-2], "the request to forget is stored, but stays out of recall"
    assert proxy.api("GET", "/forgotten")["data"] == []
    assert sorted(item["text"] for item in proxy.items()) == ["Earns 91000.", "Has a dog, Miso."]
    assert "91000" in proxy.block("What is my salary?")
    assert "restore" in [entry["action"] for entry in proxy.api("GET", "/audit")["data"]]


@pytest.mark.parametrize("by", ["time", "asking", "its conversation", "the user", "the same words elsewhere"])
def test_what_is_hidden_is_erased_in_the_end(distilling, upstream, clock, by):
    forget(distilling, upstream)
    (hidden,) = distilling.api("GET", "/forgotten")["data"]
    if by == "time":
        clock.advance(31 * DAY)
    elif by == "the same words elsewhere":
        distilling.tell("Exactly 91000.", conversation="c")
        distilling.api("DELETE", "/conversations/c")
    else:
        distilling.api(
            "DELETE", {"asking": f"/forgotten/{hidden['id']}", "its conversation": "/conversations/b"}.get(by, "")
        )
    eventually(lambda: b"91000" not in distilling.stored_bytes())
    assert distilling.api("GET", "/forgotten")["data"] == []


def test_an_export_shows_what_is_hidden_and_an_import_leaves_it_forgotten(distilling, upstream):
    forget(distilling, upstream)
    data = "\n".join(map(json.dumps, distilling.export()))
    assert "91000" in data and distilling.upload(data.encode(), user="bob")["imported"]["left_forgotten"] == 1
    assert "91000" not in json.dumps(distilling.export(user="bob"))


@pytest.mark.parametrize(("setting", "how"), [("hide", {"id": "F99"}), ("hide", {"pinned": True}), ("off", {})])
def test_an_unknown_or_pinned_id_changes_nothing_and_neither_does_any_when_it_is_off(start, upstream, setting, how):
    proxy = start(extraction="on", chat_forget=setting)
    assert forget(proxy, upstream, **how) == proxy.messages()
    assert "91000" in proxy.block("What is my salary?") and proxy.api("GET", "/forgotten")["data"] == []


def test_what_else_the_request_tells_is_kept(distilling, upstream):
    forget(distilling, upstream, f"{ASKING} I keep bees.", more=[finding("I keep bees", "Keeps bees.")])
    assert "salary" not in recalled(distilling) and "Keeps bees." in recalled(distilling)


def test_what_is_off_the_record_goes_without_waiting_for_a_batch(distilling, upstream):
    upstream.extraction = understanding(
        finding("Off the record", "Interviews.", "forget"), summary="They are interviewing."
    )
    upstream.reply = "Good luck with the new employer."
    distilling.tell("Off the record: I'm interviewing elsewhere.")
    eventually(lambda: distilling.api("GET", "/forgotten")["data"])
    assert distilling.messages() == [] and distilling.block("Am I interviewing elsewhere?") == ""


def test_an_assistant_cannot_have_anything_forgotten(distilling, upstream):
    distilling.api("PUT", "/policies/default", {"learn_from": ["user", "assistant"]})
    upstream.extraction = understanding(finding("I like tea", "Likes tea."))
    distilling.distil("I like tea")
    upstream.extraction, upstream.reply = (
        understanding(finding("Forget the tea", "Forget.", "forget", id="tea")),
        "Forget the tea.",
    )
    distilling.tell("Hello again")
    assert [item["text"] for item in distilling.items()] == ["Likes tea."]
