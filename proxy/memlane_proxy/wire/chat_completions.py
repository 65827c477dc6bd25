"""OpenAI's Chat Completions."""

from typing import Any

from memlane_memory.for_proxy.helpers import Entry, Reply, Speaker
from memlane_proxy.http import sse
from memlane_proxy.http.body import loads_or_none
from memlane_proxy.http.errors import ApiError
from memlane_proxy.wire.base import (
    Json,
    WireFormat,
    all_dicts,
    attachments_of,
    dicts,
    lengths_of,
    short_result,
    text_of,
)

_ROLES: dict[str, Speaker] = {
    "user": "user", "assistant": "assistant", "system": "system", "developer": "system",
    "tool": "tool", "function": "tool",
}  # fmt: skip


class ChatCompletions(WireFormat):
    name = "chat"

    def entries(self, body: Json) -> list[Entry] | None:
        if not all_dicts(body.get("messages")):
            return None
        return [
            Entry(
                _ROLES.get(str(message.get("role")), "system"),
                text_of(message.get("content")),
                place,
                name if isinstance(name := message.get("name"), str) else None,
                attachments_of(message.get("content")),
                _calls(message),
                thinks=bool(message.get("thinking_blocks")),
                lengths=lengths_of(message.get("content")),
                answers=[str(message["tool_call_id"])] if "tool_call_id" in message else (),
            )
            for place, message in enumerate(body["messages"])
        ]

    def read_body(self, body: Any) -> Reply:
        reply = Reply()
        reply.complete = _gather(body, "message", reply)
        return reply

    def read_event(self, data: bytes, reply: Reply) -> bool:
        if data.startswith(b"[DONE]"):
            reply.complete = True
            return True
        _gather(loads_or_none(data), "delta", reply)
        return False

    def error_event(self, error: ApiError) -> bytes:
        return sse.encode(error.in_openai_shape())

    def shortened(self, message: Json, head: int) -> Json:
        is_result = message.get("role") in ("tool", "function")
        return message | {"content": short_result(message.get("content"), head)} if is_result else message

    def without_thinking(self, message: Json) -> Json:
        """litellm carries Claude's thinking in this field."""
        return {name: value for name, value in message.items() if name != "thinking_blocks"}


def _calls(message: Json) -> list[str]:
    """A tool step is told by the calls themselves: Gemini ends one with `stop`."""
    return [
        str(call.get("id") or "")
        for call in dicts(message.get("tool_calls")) + dicts([message.get("function_call")])
        if call
    ]


def _gather(value: Any, part: str, reply: Reply) -> bool:
    """Whether the first choice was there."""
    if not isinstance(value, dict):
        return False
    reply.failed |= bool(value.get("error"))
    found = False
    for choice in dicts(value.get("choices")):
        index = str(choice.get("index") or 0)
        reply.finished[index] = reply.finished.get(index, False) or bool(choice.get("finish_reason"))
        reply.complete = all(reply.finished.values())
        if index == "0" and isinstance(message := choice.get(part), dict):
            reply.parts.append(text_of(message.get("content")))
            reply.calls += _calls(message)
            reply.thinks |= bool(message.get("thinking_blocks"))
            found = True
    return found
