import time

import jwt
import pytest

from tests.support.proxy import user

SECRET = "a-secret-that-open-webui-and-memlane-share"
WRAPPED = "### Task:\nRespond using the context.\n<context>\n<source>I live in Narvik. {}</source>\n</context>\n{}"


def token(secret=SECRET, lifetime=60):
    return {"X-OpenWebUI-User-Jwt": jwt.encode({"sub": "ann", "exp": time.time() + lifetime}, secret)}


def test_a_signed_token_names_the_user_and_stays_here(start, upstream):
    proxy = start(front_end_secret=SECRET)
    proxy.chat("I like tea", user=None, headers=token())
    assert proxy.messages("user") == ["I like tea"]
    assert not any("openwebui" in name for name in upstream.last.headers)


@pytest.mark.parametrize(
    ("secret", "headers", "reason"),
    [(SECRET, token(SECRET[::-1]), "invalid"), (SECRET, token(lifetime=-900), "invalid"), (None, token(), "unchecked")],
)
def test_a_token_that_fails_names_nobody(start, secret, headers, reason):
    response = start(front_end_secret=secret, default_user="me").chat("I like tea", user=None, headers=headers)
    assert response.headers["x-memory-status"] == f"skipped; reason={reason}-token"


@pytest.mark.parametrize(
    ("said", "headers"),
    [
        ("### Task:\nGenerate tags.\n<chat_history>\nUSER: my dog\n</chat_history>", {}),
        (f"### Task:\nMake a title.\n<chat_history>\nUSER: {WRAPPED.format('', 'my dog')}\n</chat_history>", {}),
        ("Provide a concise, 5-word-or-less title for the conversation.\n\nConversation:\nUser: my dog", {}),
        ("Here is a summary of the conversation to date:\n\nI have a dog.", {}),
        ("A custom prompt about my dog", {"X-OpenWebUI-Task": "title_generation"}),
        ("Who is my dog?", {"X-OpenWebUI-Chat-Id": "temporary:1"}),
        ("Who is my dog?", {"X-OpenWebUI-Chat-Id": "local:1"}),
    ],
)
def test_background_calls_and_temporary_chats_get_no_recall_and_teach_nothing(proxy, upstream, said, headers):
    proxy.tell("My dog is called Miso.")
    assert proxy.chat(said, headers=headers).headers["x-memory-status"].startswith("skipped")
    assert upstream.last.body["messages"] == [user(said)]
    assert len(proxy.messages()) == 2


@pytest.mark.parametrize(
    "wrap",
    [
        WRAPPED.format("", "{}"),
        WRAPPED.format("<chat_history>x</chat_history>", "{}"),
        "<memory_context>I live in Narvik.</memory_context>\n{}",
    ],
)
def test_only_the_users_own_words_are_learnt_from_a_wrapper(proxy, upstream, wrap):
    proxy.tell("My dog is called Miso.")
    proxy.chat(wrap.format("Is this good for my dog?"))
    assert "Miso" in upstream.last.block and b"Narvik" in upstream.last.raw
    assert proxy.messages("user")[1:] == ["Is this good for my dog?"]


def test_an_operator_can_add_a_front_end(start, upstream):
    proxy = start(front_ends=[{"name": "ours", "user_header": "X-Account", "background": [["^Classify:"]]}])
    for text in ("I like tea", "Classify: I like gin"):
        proxy.chat(text, user=None, headers={"X-Account": "ann"})
    assert proxy.messages("user") == ["I like tea"] and "x-account" not in upstream.last.headers


def test_cors_is_off_unless_the_site_is_listed(start):
    site = "https://chat.example.com"
    asking = {
        "Origin": site,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "x-memory-user",
    }
    assert "access-control-allow-origin" not in start().http.options("/v1/chat/completions", headers=asking).headers
    proxy = start(cors_origins=site)
    assert proxy.http.options("/v1/chat/completions", headers=asking).headers["access-control-allow-origin"] == site
    assert "x-memory-status" in proxy.chat("hi", headers={"Origin": site}).headers["access-control-expose-headers"]
    assert proxy.chat("hi", headers={"Origin": "https://other.example.com"}).status_code == 403
