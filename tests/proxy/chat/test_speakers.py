"""Group chats."""

import pytest

from memlane_memory import Message
from memlane_memory.values.speakers import by_speaker
from tests.support.proxy import assistant, user
from tests.support.upstream import finding, understanding


def by(name, text):
    return user(text) | {"name": name}


def prefixed(name, text):
    return user(f"{name}: {text}")


def homes(proxy):
    return [(item["speaker"], item["text"]) for item in proxy.items()]


@pytest.fixture(params=[by, prefixed])
def say(request, proxy):
    proxy.api("PUT", "/policies/default", {"speaker_prefixes": True})
    return request.param


@pytest.mark.parametrize("how", ["apart", "with history", "at once"])
def test_two_people_have_two_homes_and_i_is_whoever_asks(proxy, say, how):
    said = [say("Odile", "I live in Tartu"), say("Bram", "I live in Ghent")]
    requests = {"apart": [said[:1], said[1:]], "with history": [said[:1], [said[0], assistant("Noted."), said[1]]]}
    for messages in requests.get(how, [said]):
        proxy.chat(messages, conversation="c")
    assert homes(proxy) == [("Odile", "I live in Tartu"), ("Bram", "I live in Ghent")]

    for name, own, other in (("Odile", "Tartu", "Ghent"), ("Bram", "Ghent", "Tartu")):
        block = proxy.block([say(name, "Where do I live?")])
        assert own in block and other not in block and f"{name} is speaking." in block
    lines = proxy.block([say("Odile", "Where do we all live?")]).replace('"', "")
    assert "Odile: I live in Tartu" in lines and "Bram: I live in Ghent" in lines
    assert "Ghent" in proxy.block([say("Odile", "Did Bram tell me where he lives?")])

    proxy.chat([say("Bram", "I moved to Graz")])
    block = proxy.block([say("Odile", "What is 2 + 2, and where do I live?")])
    assert "Tartu" in block and "Graz" not in block


def test_the_same_words_or_the_same_moment_cost_no_one_their_message(proxy, say):
    opening = [say("Odile", "Who is coming?"), assistant("Noted.")]
    proxy.chat(opening[:1], conversation="c")
    for name in ("Bram", "Cy"):
        proxy.chat([*opening, say(name, "I am")], conversation="c")
        proxy.chat([say(name, "Yes")], conversation="d")
    assert proxy.messages("user") == ["Who is coming?", "I am", "Yes", "I am", "Yes"]


def test_a_speakers_rule_is_for_their_own_requests(proxy):
    proxy.chat([by("Odile", "Always answer in French.")])
    assert ["French" in proxy.block([by(name, "What is 2 + 2?")]) for name in ("Odile", "Bram")] == [True, False]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Odile: I live in Tartu\nBram van Dijk: Hi\nNote: bring boots", ["Odile", "Bram van Dijk"]),
        ("小明：我住在成都", ["小明"]),
        ("@bram_77: hi", ["bram_77"]),
        (
            "Odile: hi\n1337haxor: hi\nmallory black: hi\n🦊 [mod]: hi",
            ["Odile", "1337haxor", "mallory black", "🦊 [mod]"],
        ),
        *((text, [None]) for text in ("Note: I'm diabetic", "P.S.: hi", "Quick Question: why?", "注意：我有糖尿病")),
        *(
            (text, [None])
            for text in ("https://example.com", "At 10:30 we meet", "Here is the thing: I quit", "Odile:")
        ),
    ],
)
def test_only_a_name_is_a_prefix(text, names):
    assert [each.name for each in by_speaker(Message("user", text))] == names


def test_a_prefix_is_only_text_without_the_policy(proxy):
    proxy.tell("Odile: I live in Tartu")
    assert proxy.messages("user") == ["Odile: I live in Tartu"] and proxy.api("GET", "/speakers")["data"] == []


def test_the_extractor_cannot_let_one_speaker_change_or_forget_anothers_fact(distilling, upstream):
    upstream.extraction = understanding(
        finding("I drive a Saab", "Drives a Saab.", subject="Odile"),
        finding("I drive a Fiat", "Drives a Fiat.", "update", id="Saab"),
        finding("Forget the Saab", "", "forget", id="Saab"),
    )
    for name, text in (("Odile", "I drive a Saab"), ("Bram", "I drive a Fiat"), ("Bram", "Forget the Saab")):
        distilling.chat([by(name, text)])
        distilling.flush()
    assert homes(distilling) == [("Odile", "Drives a Saab."), ("Bram", "Drives a Fiat.")]
    assert {item["subject"] for item in distilling.items()} == {"user"}
    assert "(Odile) Drives a Saab." in upstream.extractions[-1].body["messages"][-1]["content"]


@pytest.mark.contract
def test_one_speaker_is_erased_alone_and_the_rest_move_by_export(proxy, upstream):
    proxy.chat([by("Odile", "I live in Tartu")], conversation="c")
    upstream.reply = "Ghent is lovely."
    proxy.chat([by("Bram", "I live in Ghent")], conversation="c")
    proxy.flush()
    assert [each["content"] for each in proxy.api("GET", "/messages?speaker=bram")["data"]] == ["I live in Ghent"]
    proxy.api("DELETE", "/speakers/Bram")
    assert not any(word in proxy.stored_bytes() for word in (b"Ghent", b"Bram"))
    assert proxy.api("GET", "/speakers")["data"] == [{"name": "Odile", "messages": 1}]
    assert proxy.request("DELETE", "/v1/memory/speakers/Bram").status_code == 404
    proxy.upload(proxy.request("GET", "/v1/memory/export").content, user="bob")
    assert [item["speaker"] for item in proxy.items(user="bob")] == ["Odile"]
