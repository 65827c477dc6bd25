import asyncio
import gzip
import json

import httpx
import openai
import pytest
import zstandard
from aiohttp import web

from tests.support.background import eventually, free_port
from tests.support.proxy import PROVIDER_KEY, assistant, user
from tests.support.upstream import DONE, answering, chunk, event, stream

STREAM = {"stream": True}


def test_a_request_with_nothing_to_recall_goes_up_byte_for_byte(proxy, upstream):
    raw = b'{"model":"m", "seed":123456789012345678901234, "messages":[{"role":"user","content":"hi","x":{"y":1.50}}]}'
    proxy.request("POST", "/v1/chat/completions", raw)
    assert upstream.last.raw == raw


def test_the_block_goes_inside_the_user_message_and_all_else_is_kept(proxy, upstream):
    proxy.tell("My dog is called Miso.")
    parts = [{"type": "image_url", "image_url": {"url": "data:,x"}}, {"type": "text", "text": "Is this my dog?"}]
    messages = [
        {"role": "developer", "content": "Be brief."},
        user("hello"),
        assistant("Hello.") | {"reasoning_content": "hm", "extra": {"deep": [1]}},
        user(parts) | {"unknown": True},
        {"role": "system", "content": "Stay in character."},
    ]
    proxy.chat(messages, body={"vendor": {"a": None}, "seed": 10**25})

    sent = upstream.last.body
    block = sent["messages"][3]["content"].pop(0)
    assert block["type"] == "text" and "Miso" in block["text"]
    assert sent == {"model": "m", "messages": messages, "vendor": {"a": None}, "seed": 10**25}


def test_a_stream_is_relayed_unchanged_and_its_first_choice_is_learnt(proxy, upstream):
    data = b"".join(
        [
            event({"choices": [], "prompt_filter_results": []}),
            b": keep-alive\r\n\r\n",
            chunk({"content": "Other"}, index=1),
            chunk({"reasoning_content": "secretly", "content": "好\u2028"}),
            event({"choices": [{"index": 0, "content_filter_results": {}}]}),
            chunk({"content": "end"}, "stop"),
            chunk(finish="stop", index=1),
            event({"choices": [], "usage": {"total_tokens": 3}}),
            DONE,
        ]
    )
    upstream.reply = lambda request: stream(request, *(data[at : at + 7] for at in range(0, len(data), 7)))

    assert proxy.chat("Say something.", body=STREAM | {"n": 2}).content == data
    assert "stream_options" not in upstream.last.body
    assert proxy.messages() == ["Say something.", "好\u2028end"]


def test_the_first_token_arrives_while_the_upstream_is_still_writing(proxy, upstream):
    async def slow(request):
        await stream(request, chunk({"content": "first"}))
        await upstream.hang(request)

    upstream.reply = slow
    with proxy.sdk().chat.completions.create(model="m", messages=[user("Go on.")], stream=True) as chunks:
        assert next(chunks).choices[0].delta.content == "first"
        eventually(lambda: upstream.hanging)
    eventually(lambda: upstream.abandoned)
    assert proxy.messages() == []


@pytest.mark.parametrize("body", [{}, STREAM])
def test_the_upstream_is_closed_when_the_client_leaves_before_any_reply(proxy, upstream, body):
    upstream.reply = upstream.hang
    with pytest.raises(httpx.ReadTimeout):
        proxy.http.post("/v1/chat/completions", json={"messages": [user("hi")]} | body, timeout=0.5)
    eventually(lambda: upstream.abandoned)


@pytest.mark.parametrize("abort", [True, False])
def test_a_cut_stream_is_an_error_and_is_not_learnt(proxy, upstream, abort):
    async def cut(request):
        response = await stream(request, chunk({"content": "Half"}), b'data: {"cho')
        await asyncio.sleep(0.05)
        if abort:
            request.transport.abort()
        return response

    upstream.reply = cut
    with pytest.raises(openai.APIError, match="before its reply was complete"):
        list(proxy.sdk().chat.completions.create(model="m", messages=[user("I live in Graz.")], stream=True))
    assert proxy.messages() == []


def test_an_error_is_relayed_once_with_its_body_and_retry_headers(proxy, upstream):
    headers = {"retry-after": "7", "retry-after-ms": "7000", "x-should-retry": "true", "x-ratelimit-limit-tokens": "9"}
    upstream.reply = answering(status=429, body=b'[{"error": {"code": 429}}]', headers=headers)
    response = proxy.chat("I live in Graz.")
    assert (response.status_code, response.content) == (429, b'[{"error": {"code": 429}}]')
    assert headers.items() <= dict(response.headers).items()
    assert len(upstream.requests) == 1
    assert proxy.messages() == []


def test_a_compressed_reply_is_decoded_and_no_cookie_is_kept(proxy, upstream):
    reply = json.dumps({"choices": [{"message": assistant("Zipped.")}]}).encode()
    upstream.reply = answering(body=gzip.compress(reply), headers={"Content-Encoding": "gzip", "Set-Cookie": "a=b"})
    response = proxy.chat("hello there")
    proxy.chat("hello again")
    assert response.content == reply
    assert not {"content-encoding", "set-cookie"} & response.headers.keys()
    assert "cookie" not in upstream.last.headers


def test_no_memory_header_goes_upstream(proxy, upstream):
    proxy.chat("hi", space="s", conversation="c", headers={"X-OpenWebUI-User-Id": "u", "X-Custom": "kept"})
    assert not [name for name in upstream.last.headers if name.startswith(("x-memory", "x-openwebui"))]
    assert upstream.last.headers["x-custom"] == "kept"
    assert upstream.last.headers["authorization"] == f"Bearer {PROVIDER_KEY}"


def test_a_request_that_our_block_made_too_long_is_sent_again_without_it(proxy, upstream):
    async def small_context(request):
        if b"<memlane>" in await request.read():
            return web.json_response({"error": {"code": "context_length_exceeded"}}, status=400)
        return web.json_response({"choices": [{"message": assistant("Fits.")}]})

    proxy.tell("My dog is called Miso.")
    upstream.reply = small_context
    response = proxy.chat("What is my dog called?")
    assert response.json()["choices"][0]["message"]["content"] == "Fits."
    assert response.headers["x-memory-status"] == "skipped; reason=context-too-long"


def test_a_dead_upstream_gives_502(start):
    response = start(upstream_url=f"http://127.0.0.1:{free_port()}/v1").chat("hi")
    assert (response.status_code, response.json()["error"]["code"]) == (502, "upstream_unreachable")


def test_a_silent_upstream_gives_504(start, upstream):
    upstream.reply = upstream.hang
    response = start(upstream_timeout=0.2).chat("hi")
    assert (response.status_code, response.json()["error"]["code"]) == (504, "upstream_timeout")


def test_a_request_that_comes_back_to_the_proxy_is_refused(proxy, upstream):
    async def loop(request):
        headers = {"via": request.headers["via"]}
        again = await asyncio.to_thread(proxy.chat, "hi", headers=headers)
        return web.Response(status=again.status_code, body=again.content)

    upstream.reply = loop
    assert proxy.chat("hi").json()["error"]["code"] == "upstream_is_self"


@pytest.mark.parametrize(
    ("body", "encoding", "status", "code"),
    [
        (b'{"messages": [', None, 400, "invalid_json"),
        (b"[]", None, 400, "invalid_json"),
        (b"", None, 400, "invalid_json"),
        (b'{"a": "\xff"}', None, 400, "invalid_json"),
        (b'{"a":' + b"[" * 200 + b"]" * 200 + b"}", None, 400, "too_deeply_nested"),
        (b'{"a":' + b"[" * 500_000, None, 400, "too_deeply_nested"),
        (b" " * (2**20 + 1), None, 413, "request_too_large"),
        (gzip.compress(b" " * 2**24, mtime=0), "gzip", 413, "request_too_large"),
        (zstandard.compress(b" " * 2**24), "zstd", 413, "request_too_large"),
        (b"not gzip", "gzip", 400, "invalid_encoding"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_body_is_refused_with_its_cause(start, upstream, body, encoding, status, code):
    headers = {"Content-Encoding": encoding} if encoding else {}
    response = start(max_body_mb=1).request("POST", "/v1/chat/completions", body, headers=headers)
    assert (response.status_code, response.json()["error"]["code"]) == (status, code)
    assert upstream.requests == []


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstandard.compress)])
def test_a_compressed_request_is_read(proxy, upstream, encoding, compress):
    body = compress(json.dumps({"model": "m", "messages": [user("I keep bees.")]}).encode())
    proxy.request("POST", "/v1/chat/completions", body, headers={"Content-Encoding": encoding})
    assert "content-encoding" not in upstream.last.headers
    assert proxy.messages("user") == ["I keep bees."]


@pytest.mark.parametrize("messages", [None, "text", [1], [], [{"role": "user", "content": {"odd": 1}}]])
def test_a_turn_that_cannot_be_read_is_relayed_untouched(proxy, upstream, messages):
    response = proxy.chat(messages if messages != "text" else {"a": 1})
    assert response.headers["x-memory-status"].startswith("skipped; reason=")
    assert response.status_code == 200 and len(upstream.requests) == 1


def test_other_sdk_calls_pass_through_multipart_included(proxy, upstream):
    upstream.reply = answering(body=b'{"text": "heard", "data": []}', content_type="application/json")
    audio = bytes(range(256)) * 4000
    assert proxy.sdk().audio.transcriptions.create(model="m", file=("a.wav", audio)).text == "heard"
    assert audio in upstream.last.raw and "boundary=" in upstream.last.headers["content-type"]
    proxy.sdk().files.list(purpose="batch")
    assert (upstream.last.method, upstream.last.path) == ("GET", "/v1/files?purpose=batch")
