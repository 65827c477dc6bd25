import json

import pytest

from tests.support.proxy import assistant, user
from tests.support.upstream import finding, findings

pytestmark = pytest.mark.contract


def tell(proxy, said, conversation, *found, **answer):
    proxy.upstream.extraction = findings(*found, **answer)
    proxy.tell(said, conversation=conversation)
    proxy.flush()
    return proxy.upstream.extractions[-1].body["messages"][-1]["content"]


def summaries(proxy, **named):
    return {each["id"]: each["summary"] for each in proxy.api("GET", "/conversations", **named)["data"]}


def test_a_topic_gathers_turns_across_conversations_and_brings_them_into_the_block(distilling):
    distilling.load(*([user(f"I talked over my plans for project {n} at lunch.")] for n in range(60)))
    tell(distilling, "The barn only holds eighty.", "a", topic="Wedding plans")
    assert "TOPICS: Wedding plans" in tell(distilling, "Ivory or sage napkins, then.", "b", topic="wedding plans")

    (topic,) = distilling.api("GET", "/topics")["data"]
    assert topic["name"] == "Wedding plans" and len(topic["messages"]) == 2
    block = distilling.block("Where are we with my wedding plans?", budget=300)
    assert "barn" in block and "napkins" in block

    distilling.api("DELETE", "/conversations/a")
    assert [len(each["messages"]) for each in distilling.api("GET", "/topics")["data"]] == [1]


def test_a_summary_runs_on_without_what_nobody_said_and_survives_an_export(distilling):
    tell(distilling, "The barn holds eighty.", "a", summary="They chose a barn. It is in Monaco.")
    assert "Summary so far: They chose a barn.\n" in tell(
        distilling, "And sage napkins.", "a", summary="A barn, and napkins."
    )
    tell(distilling, "Hm.", "a", finding("Hm", "Hums.", cues=["Sing to me"], private=True))
    assert summaries(distilling) == {"a": "A barn, and napkins."}

    distilling.upload("\n".join(map(json.dumps, distilling.export())).encode(), user="bob")
    assert summaries(distilling, user="bob") == summaries(distilling)
    assert [(item["cues"], item["private"]) for item in distilling.items(user="bob")] == [(["Sing to me"], True)]


def test_one_call_names_and_summarises_each_of_its_conversations(distilling, upstream):
    upstream.extraction = findings(topic="tax", summary="On tax.", earlier=[{"topic": "bees", "summary": "On bees."}])
    distilling.tell("The hive swarmed.", conversation="a")
    distilling.tell("The return is due.", conversation="b")
    assert distilling.flush()["extraction"]["calls"] == 1
    assert summaries(distilling) == {"a": "On bees.", "b": "On tax."}
    assert sorted(each["name"] for each in distilling.api("GET", "/topics")["data"]) == ["bees", "tax"]


def test_erasing_a_message_reaches_every_summary_topic_and_cue_that_came_from_it(distilling):
    tell(distilling, "I keep axolotls.", "a", finding("I keep axolotls", "Keeps axolotls.", cues=["Which aquarium?"]))
    tell(distilling, "It rained.", "a", summary="They have odd amphibians, and it rained.")
    away = finding("off to Oslo", "Goes to Oslo.", cues=["Who feeds the axolotls?", "What to pack?"])
    tell(distilling, "Soon off to Oslo.", "b", away, topic="axolotl care", summary="They leave their axolotls.")
    tell(distilling, "The tram was late.", "c", summary="A late tram.")
    distilling.api("DELETE", f"/messages/{distilling.export()[0]['id']}")

    assert not [word for word in (b"axolotl", b"aquarium", b"amphibians") if word in distilling.stored_bytes()]
    assert summaries(distilling) == {"a": None, "b": None, "c": "A late tram."}
    assert [item["cues"] for item in distilling.items()] == [["What to pack?"]]


def test_a_summary_does_not_outlive_its_branch(distilling, upstream):
    opening = [user("About my bike."), assistant("Noted.")]
    upstream.extraction = findings(summary="They ride a tandem.")
    distilling.chat(opening[:1], conversation="a")
    distilling.chat([*opening, user("It is a tandem.")], conversation="a")
    distilling.flush()
    assert summaries(distilling) == {"a": "They ride a tandem."}
    distilling.chat([*opening, user("It is a unicycle.")], conversation="a")
    assert summaries(distilling) == {"a": None}
