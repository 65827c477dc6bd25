"""Scripted Gemini, Vertex and Bedrock servers. Each answers with a text, or with a call of the tool `look`."""

import json
import struct
import zlib

from aiohttp import web

from tests.support.upstream import anthropic_message, completion, event, stream

ARGUMENTS = {"where": "here"}


async def claude(request, text):
    return await anthropic_message(
        request, text or [{"type": "tool_use", "id": "t1", "name": "look", "input": ARGUMENTS}]
    )


async def azure(request, text):
    call = {
        "index": 0,
        "id": "t1",
        "type": "function",
        "function": {"name": "look", "arguments": json.dumps(ARGUMENTS)},
    }
    return await completion(request, text or {"role": "assistant", "content": None, "tool_calls": [call]})


async def gemini(request, text):
    part = {"text": text} if text else {"functionCall": {"name": "look", "args": ARGUMENTS}}
    body = {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP", "index": 0}],
        "usageMetadata": {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2},
    }
    return await stream(request, event(body)) if "streamGenerateContent" in request.path else web.json_response(body)


async def bedrock(request, text):
    use, usage = {"toolUseId": "t1", "name": "look"}, {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2}
    stop = {"stopReason": "end_turn" if text else "tool_use"}
    if not request.path.endswith("-stream"):
        content = [{"text": text} if text else {"toolUse": use | {"input": ARGUMENTS}}]
        return web.json_response(
            {"output": {"message": {"role": "assistant", "content": content}}, "usage": usage} | stop
        )
    first = {"contentBlockIndex": 0}
    delta = {"text": text} if text else {"toolUse": {"input": json.dumps(ARGUMENTS)}}
    frames = [
        _frame("messageStart", {"role": "assistant"}),
        b"" if text else _frame("contentBlockStart", first | {"start": {"toolUse": use}}),
        _frame("contentBlockDelta", first | {"delta": delta}),
        _frame("contentBlockStop", first),
        _frame("messageStop", stop),
        _frame("metadata", {"usage": usage}),
    ]
    return web.Response(body=b"".join(frames), content_type="application/vnd.amazon.eventstream")


def _frame(kind, payload):
    """AWS's event stream: two lengths, their checksum, headers, the payload, and a checksum of it all."""
    named = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in named.items()
    )
    body = json.dumps(payload).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))
