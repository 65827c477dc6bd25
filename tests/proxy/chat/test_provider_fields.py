"""Parts of a history that only some providers have: compactions, OpenRouter's reasoning, and media in base64."""

import base64
import random

import pytest

from tests.support.long_chats import ASKED, PATHS, long_chat
from tests.support.proxy import assistant, user

pytestmark = pytest.mark.shared_server

DOG = "What is my dog called?"
COMPACTION = {"type": "compaction", "content": "They talked of pets.", "signature": "s"}
ENCODED = base64.b64encode(random.Random(0).randbytes(30_000)).decode()


def text(words):
    return {"type": "text", "text": words}


def ask_claude(proxy, messages, body=None, **named):
    return proxy.chat(messages, path=PATHS["messages"], body=body, **named).raise_for_status()


def test_the_block_goes_after_a_compaction_which_is_not_taken_for_a_file(proxy, upstream):
    proxy.tell("My dog is called Miso.")
    ask_claude(proxy, [user([COMPACTION, text(DOG)])])
    first, block, last = upstream.last.body["messages"][0]["content"]
    assert (first, last) == (COMPACTION, text(DOG)) and "Miso" in block["text"]

    ask_claude(proxy, [user([COMPACTION]), user("Name my dog.")])
    assert upstream.last.body["messages"][0] == user([COMPACTION])
    assert proxy.messages("user") == ["My dog is called Miso.", DOG, "Name my dog."]


@pytest.mark.parametrize("has_failed", [False, True])
def test_what_a_compaction_has_dropped_is_shown_again(proxy, upstream, has_failed):
    proxy.api("POST", "/items", {"text": "Wants metric units.", "type": "rule"})
    history = [user("My dog is called Miso.")]
    ask_claude(proxy, history)
    assert "metric" in upstream.last.block

    compaction = COMPACTION | {"content": None} if has_failed else COMPACTION
    history += [assistant("Noted."), user("Go on."), assistant([compaction, text("Well.")]), user(DOG)]
    ask_claude(proxy, history)
    newest = str(upstream.last.body["messages"][-1])
    assert ("metric" in newest, "Miso" in newest) == (not has_failed, not has_failed)


def test_a_request_for_a_compaction_goes_without_memory(proxy, upstream):
    proxy.tell("My dog is called Miso.")
    response = ask_claude(proxy, [user(DOG)], {"compaction": {"type": "summarize"}})
    assert upstream.last.raw == response.request.content
    assert response.headers["x-memory-status"] == "skipped; reason=background-call"


@pytest.mark.parametrize("speaker", [user, assistant])
def test_a_window_keeps_the_compaction_first(proxy, upstream, speaker):
    history = [speaker([COMPACTION]), *long_chat(), user(ASKED)]
    ask_claude(proxy, history, window=1000)
    sent = upstream.last.body["messages"]
    assert sent[0] == history[0] and len(sent) < 20 and "system" not in upstream.last.body


@pytest.mark.parametrize(("maker", "is_kept"), [("anthropic-claude-v1", False), ("google-gemini-v1", True)])
def test_only_claudes_reasoning_details_go_with_an_erased_block(proxy, upstream, maker, is_kept):
    details = [{"type": "reasoning.text", "text": "hm", "signature": "s", "format": maker}]
    reply = assistant("Miso.") | {"reasoning": "hm", "reasoning_details": details}
    proxy.tell("My dog is called Miso.")
    upstream.reply = reply
    proxy.chat(DOG, body={"stream": True})
    history = [user(DOG), reply, user("Go on.")]
    proxy.chat(history)
    assert upstream.last.blocks and upstream.last.body["messages"][1] == reply

    proxy.request("DELETE", "/v1/memory")
    proxy.chat(history)
    assert upstream.last.body["messages"][1] == (reply if is_kept else assistant("Miso."))


@pytest.mark.parametrize(
    ("wire", "media"),
    [
        ("chat", user([{"type": "video_url", "video_url": {"url": f"data:video/mp4;base64,{ENCODED}"}}])),
        ("chat", user([{"type": "audio_url", "audio_url": {"url": f"data:audio/wav;base64,{ENCODED}"}}])),
        ("chat", user([{"type": "hologram", "hologram": {"data": ENCODED}}])),
        ("chat", user("Look.") | {"images": [ENCODED]}),
        ("responses", {"type": "image_generation_call", "id": "ig_1", "result": ENCODED}),
    ],
    ids=["video", "audio", "unknown", "Ollama", "generated"],
)
def test_a_window_counts_media_in_base64_as_an_attachment(proxy, upstream, wire, media):
    field = "input" if wire == "responses" else "messages"
    body = {"model": "m", field: [*long_chat(), user(ASKED), media]}
    response = proxy.request("POST", PATHS[wire], body, window=2500)
    assert "window" not in response.headers["x-memory-status"]
    assert ENCODED.encode() in upstream.last.raw and len(upstream.last.body[field]) < 40


def test_a_window_counts_pasted_base64_as_text(proxy):
    assert "window-too-small" in proxy.chat(ENCODED, window=2500).headers["x-memory-status"]
