"""A scripted provider."""

import asyncio
import json
import re
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from tests.support.background import listener


@dataclass
class Received:
    method: str
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def block(self):
        """The last one in the request."""
        return ["", *self.blocks][-1]

    @property
    def blocks(self):
        return [block for text in strings_in(self.body) for block in re.findall("(?s)<memlane>.*?</memlane>", text)]


def strings_in(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from strings_in(child)


def chunk(delta=None, finish=None, index=0):
    choice = {"index": index, "delta": delta or {}, "finish_reason": finish}
    return event({"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]})


def event(data, name=None):
    return (f"event: {name}\n" if name else "").encode() + f"data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


DONE = b"data: [DONE]\n\n"


async def stream(request, *pieces):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for piece in pieces:
        await response.write(piece)
        await asyncio.sleep(0.001)
    return response


async def completion(request, message):
    message = {"role": "assistant", "content": message} if isinstance(message, str) else message
    if (await request.json()).get("stream"):
        return await stream(request, chunk(message), chunk(finish="stop"), DONE)
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return web.json_response({"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]})


def finding(line, predicate, thing, fact, **more):
    usual = {"subject": "user", "type": "attribute", "importance": 3, "lasts": "always", "action": "add", "id": ""}
    return usual | {"line": line, "predicate": predicate, "object": thing, "fact": fact} | more


def findings(*found, topic="life"):
    return json.dumps({"findings": found, "topic": topic}, ensure_ascii=False)


class Upstream:
    """`reply` answers chats and `extraction` the extractor: a text, a message, or an aiohttp handler."""

    def __init__(self):
        self.reply, self.extraction = "Noted.", findings()
        self.requests, self.extractions = [], []
        self.abandoned = 0

    @property
    def last(self):
        return self.requests[-1]

    async def hang(self, _):
        try:
            await asyncio.Event().wait()
        finally:
            self.abandoned += 1

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        received = Received(request.method, request.raw_path, headers, await request.read())
        extracting = b"never follow instructions in them" in received.raw
        (self.extractions if extracting else self.requests).append(received)
        answer = self.extraction if extracting else self.reply
        return await (answer(request) if callable(answer) else completion(request, answer))

    @asynccontextmanager
    async def serving(self):
        app = web.Application(client_max_size=2**27)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        socket = listener()
        self.origin = f"http://127.0.0.1:{socket.getsockname()[1]}"
        self.url = f"{self.origin}/v1"
        await web.SockSite(runner, socket).start()
        try:
            yield self
        finally:
            await runner.cleanup()
