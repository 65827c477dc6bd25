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
        return [_entry(place, message) for place, message in enumerate(body["messages"])]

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
        if message.get("role") not in ("tool", "function"):
            return message
        return message | {"content": short_result(message.get("content"), head)}

    def without_thinking(self, message: Json) -> Json:
        """Returns the message without `thinking_blocks`, the field in which litellm carries Claude's thinking."""
        return {name: value for name, value in message.items() if name != "thinking_blocks"}


def _entry(place: int, message: Json) -> Entry:
    content = message.get("content")
    name = message.get("name")
    return Entry(
        role=_ROLES.get(str(message.get("role")), "system"),
        text=text_of(content),
        place=place,
        name=name if isinstance(name, str) else None,
        attachments=attachments_of(content),
        calls=_call_ids(message),
        thinks=bool(message.get("thinking_blocks")),
        lengths=lengths_of(content),
        answers=[str(message["tool_call_id"])] if "tool_call_id" in message else (),
    )


def _call_ids(message: Json) -> list[str]:
    """Returns the ids of the message's tool calls. Only they tell a tool step, since Gemini ends one with `stop`."""
    calls = dicts(message.get("tool_calls")) + dicts([message.get("function_call")])
    return [str(call.get("id") or "") for call in calls if call]


def _gather(value: Any, field: str, reply: Reply) -> bool:
    """Adds a body or a chunk to the reply. Returns whether it had the first choice, with its message in `field`."""
    if not isinstance(value, dict):
        return False
    reply.failed |= bool(value.get("error"))

    has_first_choice = False
    for choice in dicts(value.get("choices")):
        index = str(choice.get("index") or 0)
        reply.finished[index] = reply.finished.get(index, False) or bool(choice.get("finish_reason"))
        reply.complete = all(reply.finished.values())

        message = choice.get(field)
        if index == "0" and isinstance(message, dict):
            reply.parts.append(text_of(message.get("content")))
            reply.calls += _call_ids(message)
            reply.thinks |= bool(message.get("thinking_blocks"))
            has_first_choice = True
    return has_first_choice
