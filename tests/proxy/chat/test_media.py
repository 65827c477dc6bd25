"""A message with no words gets the rules and the core, and its reply is stored. A spoken reply counts by its words."""

import pytest

from tests.support.agents import Agent, run
from tests.support.proxy import assistant, user
from tests.support.upstream import DONE, chunk, stream

BYTES = "aGVsbG8gd29ybGQgcGl4ZWxz" * 20
PICTURE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{BYTES}"}}
CLIP = {"type": "input_audio", "input_audio": {"data": BYTES, "format": "wav"}}
SATAY = "That is chicken satay with a dipping sauce."


@pytest.mark.parametrize(
    ("path", "part", "note"),
    [
        ("chat/completions", PICTURE, "[Sent a picture]"),
        ("chat/completions", CLIP, "[Sent a sound recording]"),
        ("messages", {"type": "image", "source": {"type": "base64", "data": BYTES}}, "[Sent a picture]"),
        ("responses", {"type": "input_file", "file_data": BYTES}, "[Sent a file]"),
    ],
)
def test_a_message_with_no_words(proxy, upstream, path, part, note):
    proxy.tell("I am allergic to peanuts.", "From now on, answer briefly.", "My bike is a blue Brompton.")
    upstream.reply = SATAY
    proxy.request("POST", f"/v1/{path}", {"model": "m", "input" if path == "responses" else "messages": [user([part])]})
    assert "peanuts" in upstream.last.block
    assert "answer briefly" in upstream.last.block
    assert "Brompton" not in upstream.last.block
    assert part in (upstream.last.body.get("input") or upstream.last.body["messages"])[0]["content"]

    assert proxy.messages()[-2:] == [note, SATAY]
    assert "satay" in proxy.block("What was the chicken dish that I showed you?")
    assert BYTES[:24].encode() not in proxy.stored_bytes()


def test_two_pictures_are_two_turns_of_one_chat_and_keep_their_blocks(proxy, upstream):
    proxy.tell("I am allergic to peanuts.")
    history = []
    for url, reply in (("a.png", SATAY), ("b.png", "That is a plum tart."), ("c.png", "That is an owl.")):
        earlier = upstream.last.body["messages"] if history else []
        history.append(user([PICTURE | {"image_url": {"url": url}}]))
        upstream.reply = reply
        proxy.chat(history)
        assert upstream.last.body["messages"][: len(earlier)] == earlier
        history.append(assistant(reply))
    stored = [each for each in proxy.export() if each["record"] == "message"][2:]
    assert [each["content"] for each in stored[::2]] == ["[Sent a picture]"] * 3
    assert len({each["conversation"] for each in stored}) == 1


@pytest.mark.parametrize("streamed", [False, True])
def test_a_spoken_reply_is_stored_by_its_transcript_and_keeps_its_block(proxy, upstream, streamed):
    proxy.tell("I am allergic to peanuts.")
    upstream.reply = {"role": "assistant", "content": None, "audio": {"id": "a1", "data": BYTES, "transcript": SATAY}}
    if streamed:
        pieces = [{"id": "a1", "transcript": SATAY[:9]}, {"data": BYTES}, {"transcript": SATAY[9:]}]
        upstream.reply = lambda request: stream(request, *(chunk({"audio": piece}) for piece in pieces), DONE)
    proxy.chat([user([CLIP])], body={"stream": streamed})
    first = upstream.last.body["messages"]
    assert proxy.messages()[-1] == SATAY

    upstream.reply = "Noted."
    proxy.chat([user([CLIP]), {"role": "assistant", "audio": {"id": "a1"}}, user("Thanks")])
    assert upstream.last.body["messages"][:1] == first
    assert BYTES[:24].encode() not in proxy.stored_bytes()


def test_a_tools_screenshot_is_no_turn_of_the_users(proxy):
    agent = Agent(proxy, "chat", None).turn("Open the page", run(f"show data:image/png;base64,{BYTES}"), reply=None)
    agent.history.append(user([PICTURE]))
    agent.send("It is open.")
    assert proxy.messages() == ["Open the page", "Called Bash(command: show [data])\nWorked.", "It is open."]
