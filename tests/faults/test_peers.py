"""A real process whose extractor, upstream or clients misbehave."""

import asyncio
import itertools
import json
import socket
import struct
import sys

import pytest

from tests.support.background import eventually
from tests.support.proxy import process, user
from tests.support.traffic import Traffic
from tests.support.upstream import answering, chunk, completion, finding, findings, stream

QUICK = {"embedder": "none", "recall_deadline": 20}


def test_an_extractor_that_hangs_refuses_or_talks_rubbish_holds_up_no_chat(tmp_path, upstream):
    absurd = {"choices": [{"message": {"content": findings()}}], "usage": {"total_tokens": 10**30}}
    faults = [
        upstream.hang,
        answering(status=429, headers={"Retry-After": "1"}),
        answering(body=b"\xff<html>", content_type="application/json"),
        answering(text='{"choices": [null]}', content_type="application/json"),
        answering(text=json.dumps(absurd), content_type="application/json"),
        lambda request: completion(request, "I cannot help with that."),
    ]
    fine = findings(finding("Porto", "Lives in Porto.", predicate="lives in", object="Porto"))
    turn = itertools.chain(faults, itertools.repeat(lambda request: completion(request, fine)))
    upstream.extraction = fine
    with process(tmp_path, upstream, extraction_timeout=6, extraction_concurrency=3, **QUICK) as proxy:
        # The first call loads the client library, and on a busy machine that alone may time out.
        proxy.tell("I live in Porto", user="eve")
        earlier = proxy.flush(user="eve")["extraction"]["failures"]
        upstream.extractions.clear()
        upstream.extraction, upstream.abandoned = lambda request: next(turn)(request), 0
        with Traffic([proxy.url], upstream).running() as traffic:
            eventually(lambda: len(upstream.extractions) > len(faults), 120)
        traffic.check(proxy)
        proxy.tell("I live in Porto", user="dee")
        assert [item["text"] for item in proxy.items(user="dee")] == ["Lives in Porto."]
        assert f"memlane_extraction_failures_total {earlier + 5}.0" in proxy.http.get("/metrics").text
    assert upstream.abandoned == 1 and not traffic.broken


def opened(proxy, text):
    body = json.dumps({"model": "m", "stream": True, "messages": [user(text)]}).encode()
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nX-Memory-User: dee\r\nContent-Length: {len(body)}"
    client = socket.create_connection(("127.0.0.1", proxy.http.base_url.port))
    client.sendall(f"{head}\r\n\r\n".encode() + body)
    return client


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can time out a socket that is not read")
def test_cut_streams_and_clients_that_vanish_or_stop_reading_leave_nothing_behind(tmp_path, upstream):
    async def answer(request):
        said = (await request.json())["messages"][-1]["content"].splitlines()[-1]
        if "locker" in said:
            return await completion(request, "Noted.")
        if said == "I die":
            response = await stream(request, chunk({"content": "Half a"}))
            request.transport.abort()
            return response
        try:
            response = await stream(request)
            while True:
                await response.write(piece := chunk({"content": "word " * 5000}))
                sent[said] = sent.get(said, 0) + len(piece)
                await asyncio.sleep(0)
        finally:
            released.add(said)

    upstream.reply, sent, released = answer, {}, set()
    with process(tmp_path, upstream, extraction="off", upstream_timeout=3, **QUICK) as proxy:
        with Traffic([proxy.url], upstream).running() as traffic:
            assert b"upstream_broke" in proxy.chat("I die", body={"stream": True}, user="dee").content
            with opened(proxy, "I vanish") as client:
                client.recv(100)
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            with opened(proxy, "I never read"):
                eventually(lambda: released == {"I vanish", "I never read"}, 90)
            traffic.more(10)
        # The upstream is read no faster than the client reads, so all that was sent fits in the sockets' buffers.
        assert sent["I never read"] < 64 * 2**20
        traffic.check(proxy)
        assert proxy.messages(user="dee") == []
    assert not traffic.broken
