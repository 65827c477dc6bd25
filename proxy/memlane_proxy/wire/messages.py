"""Anthropic's Messages."""

from collections.abc import Iterator
from typing import Any

from memlane_memory.for_proxy.helpers import Entry, Reply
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

_THINKING = ("thinking", "redacted_thinking")


class Messages(WireFormat):
    name = "messages"
    prompt = "system"

    def entries(self, body: Json) -> list[Entry] | None:
        if not all_dicts(body.get("messages")):
            return None
        said = (entry for place, message in enumerate(body["messages"]) for entry in _entries_of(message, place))
        return [Entry("system", text_of(body.get("system")), -1), *said]

    def read_body(self, body: Any) -> Reply:
        reply = Reply()
        if isinstance(body, dict) and isinstance(body.get("content"), list):
            for part in dicts(body["content"]):
                _gather(part, reply)
            reply.complete = True
        return reply

    def read_event(self, data: bytes, reply: Reply) -> bool:
        for event in dicts([loads_or_none(data)]):
            for part in dicts([event.get("content_block"), event.get("delta")]):
                _gather(part, reply)
            reply.failed |= event.get("type") == "error"
            reply.complete |= event.get("type") == "message_stop"
        return reply.complete

    def error_event(self, error: ApiError) -> bytes:
        return sse.encode(error.in_anthropic_shape(), "error")

    def shortened(self, message: Json, head: int) -> Json:
        if not any(map(_is_result, parts := dicts(message.get("content")))):
            return message
        short = (
            part | {"content": short_result(part["content"], head)} if _is_result(part) and "content" in part else part
            for part in parts
        )
        return message | {"content": list(short)}

    def without(self, body: Json, places: range) -> Json:
        """The first message has to be the user's, so system messages from among them join the system prompt."""
        messages = body["messages"]
        staying = [each.get("content") for each in messages[places.start : places.stop] if self.is_instruction(each)]
        system = {"system": [part for each in (body.get("system"), *staying) if each for part in _as_parts(each)]}
        return body | (system if staying else {}) | {"messages": [*messages[: places.start], *messages[places.stop :]]}

    def _with_block(self, content: Any, block: str) -> Any:
        """Always as a part of its own: clients turn a string into parts and back as they move their cache marker."""
        parts = _as_parts(content)
        at = max((at + 1 for at, part in enumerate(parts) if _is_result(part)), default=0)
        return [*parts[:at], {"type": "text", "text": f"{block}\n\n"}, *parts[at:]]

    def without_thinking(self, message: Json) -> Json:
        parts = dicts(message.get("content"))
        kept = [part for part in parts if part.get("type") not in _THINKING]
        return message if len(kept) == len(parts) else message | {"content": kept or [{"type": "text", "text": "…"}]}


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _is_result(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "tool_result"


def _entries_of(message: Json, place: int) -> Iterator[Entry]:
    content = message.get("content")
    parts, text = dicts(content), text_of(content)
    if message.get("role") == "assistant":
        calls = [str(part.get("id")) for part in parts if part.get("type") == "tool_use"]
        yield Entry("assistant", text, place, calls=calls, thinks=any(part.get("type") in _THINKING for part in parts))
    elif message.get("role") != "user":
        yield Entry("system", text, place)
    else:
        # Tool results arrive in user messages, and the user's own words may follow them.
        if results := [text_of(part.get("content")) for part in parts if _is_result(part)]:
            answers = [str(part.get("tool_use_id")) for part in parts if _is_result(part)]
            yield Entry("tool", "", place, results=results, answers=answers)
        if text.strip() or not results:
            yield Entry(
                "user",
                text,
                place,
                attachments=attachments_of(content, ("text", "tool_result")),
                lengths=lengths_of(content),
            )


def _gather(part: Json, reply: Reply) -> None:
    if part.get("type") in ("text", "text_delta"):
        reply.parts.append(text_of(part.get("text")))
    elif part.get("type") == "tool_use":
        reply.calls.append(str(part.get("id")))
    reply.thinks |= part.get("type") in _THINKING
