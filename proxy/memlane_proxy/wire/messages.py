"""Anthropic's Messages."""

from collections.abc import Iterator
from typing import Any

from memlane_memory.for_proxy.helpers import Entry, Reply, ToolCall, ToolResult
from memlane_proxy.http import sse
from memlane_proxy.http.body import loads_or_none
from memlane_proxy.http.errors import ApiError
from memlane_proxy.wire.base import (
    Json,
    WireFormat,
    all_dicts,
    arguments_of,
    attachments_of,
    dicts,
    lengths_of,
    media_of,
    short_result,
    suffixed,
    text_of,
)

_THINKING = ("thinking", "redacted_thinking")
_NO_ATTACHMENTS = ("text", "tool_result", "compaction")


class Messages(WireFormat):
    name = "messages"
    prompt = "system"

    def entries(self, body: Json) -> list[Entry] | None:
        if not all_dicts(body.get("messages")):
            return None
        entries = [Entry("system", text_of(body.get("system")), -1)]
        for place, message in enumerate(body["messages"]):
            entries.extend(_entries_of(message, place))
        return entries

    def read_body(self, body: Any) -> Reply:
        reply = Reply()
        if isinstance(body, dict) and isinstance(body.get("content"), list):
            for index, part in enumerate(dicts(body["content"])):
                _gather(part, str(index), reply)
            reply.complete = True
        return reply

    def read_event(self, data: bytes, reply: Reply) -> bool:
        event = loads_or_none(data)
        if isinstance(event, dict):
            for part in dicts([event.get("content_block"), event.get("delta")]):
                _gather(part, str(event.get("index")), reply)
            reply.failed |= event.get("type") == "error"
            reply.complete |= event.get("type") == "message_stop"
        return reply.complete

    def is_opening(self, event: Json) -> bool:
        return event.get("type") in ("message_start", "ping")

    def error_event(self, error: ApiError) -> bytes:
        return sse.encode(error.in_anthropic_shape(), "error")

    def is_instruction(self, message: Json) -> bool:
        """Counts a lone compaction as an instruction too, since it is all that is left of the history before it."""
        return super().is_instruction(message) or _is_lone_compaction(message)

    def shortened(self, message: Json, head: int) -> Json:
        parts = dicts(message.get("content"))
        if not any(map(_is_result, parts)):
            return message
        return message | {"content": [_shortened_part(part, head) for part in parts]}

    def without(self, body: Json, places: range) -> Json:
        """Returns a copy of the body without the messages at these places.

        The first message has to be the user's, so system messages from among them join the system prompt.
        """
        messages = body["messages"]
        cut = messages[places.start : places.stop]
        instructions = [message.get("content") for message in cut if message.get("role") in ("system", "developer")]
        compactions = filter(_is_lone_compaction, cut)
        system: list[Any] = []
        for content in (body.get("system"), *instructions):
            if content:
                parts = _as_parts(content)
                # What is neither a text nor a list is the provider's to refuse.
                system += parts if isinstance(parts, list) else [parts]

        if instructions:
            body = body | {"system": system}
        return body | {"messages": [*messages[: places.start], *compactions, *messages[places.stop :]]}

    def _with_block(self, content: Any, block: str) -> Any:
        """Returns the content with the block after any compaction and tool results, which have to come first.

        It is always a part of its own: clients turn a string into parts and back as they move their cache marker.
        """
        parts = _as_parts(content)
        leading = (index for index, part in enumerate(parts) if _is_result(part) or _is_compaction(part))
        start = max(leading, default=-1) + 1
        return [*parts[:start], {"type": "text", "text": f"{block}\n\n"}, *parts[start:]]

    def _with_block_in_result(self, message: Json, call_id: str, block: str) -> Json:
        """Puts the block inside the result. A text after it would be read as the user's, and can end the turn."""
        parts = []
        for part in message["content"]:
            if _is_result(part) and part.get("tool_use_id") == call_id:
                parts.append(part | {"content": suffixed(part.get("content", ""), block)})
            else:
                parts.append(part)
        return message | {"content": parts}

    def without_thinking(self, message: Json) -> Json:
        parts = dicts(message.get("content"))
        kept = [part for part in parts if part.get("type") not in _THINKING]
        if len(kept) == len(parts):
            return message
        return message | {"content": kept or [{"type": "text", "text": "…"}]}


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _is_result(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "tool_result"


def _is_compaction(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "compaction"


def _is_lone_compaction(message: Json) -> bool:
    parts = dicts(message.get("content"))
    return len(parts) == 1 and _is_compaction(parts[0])


def _shortened_part(part: Json, head: int) -> Json:
    if _is_result(part) and "content" in part:
        return part | {"content": short_result(part["content"], head)}
    return part


def _entries_of(message: Json, place: int) -> Iterator[Entry]:
    role = message.get("role")
    content = message.get("content")
    parts = dicts(content)
    text = text_of(content)

    # A compaction that failed has no content, and the provider ignores it.
    if any(_is_compaction(part) and part.get("content") for part in parts):
        yield Entry("system", "", place, compacts=True)
    if _is_lone_compaction(message):
        return

    if role == "assistant":
        calls = [_call(part) for part in parts if part.get("type") == "tool_use"]
        thinks = any(part.get("type") in _THINKING for part in parts)
        yield Entry("assistant", text, place, calls=calls, thinks=thinks)
    elif role == "user":
        # Tool results arrive in user messages, and the user's own words may follow them.
        results = [_result(part) for part in parts if _is_result(part)]
        if results:
            yield Entry("tool", "", place, results=results)
        if text.strip() or not results:
            attachments = attachments_of(content, _NO_ATTACHMENTS)
            media = media_of(content, _NO_ATTACHMENTS)
            yield Entry("user", text, place, attachments=attachments, media=media, lengths=lengths_of(content))
    else:
        yield Entry("system", text, place)


def _call(part: Json) -> ToolCall:
    return ToolCall(str(part.get("id")), text_of(part.get("name")), arguments_of(part.get("input")))


def _result(part: Json) -> ToolResult:
    is_error = part.get("is_error")
    failed = is_error if isinstance(is_error, bool) else None
    return ToolResult(str(part.get("tool_use_id")), text_of(part.get("content")), failed)


def _gather(part: Json, index: str, reply: Reply) -> None:
    """Adds a content block, or a delta of one, to the reply. `index` is the block's."""
    kind = part.get("type")
    if kind in ("text", "text_delta"):
        reply.parts.append(text_of(part.get("text")))
    elif kind in ("tool_use", "mcp_tool_use"):
        reply.begin_call(index, _call(part))
    elif kind == "input_json_delta":
        reply.continue_call(index, text_of(part.get("partial_json")))
    elif kind == "mcp_tool_result":
        reply.answer_call(_result(part))
    reply.thinks |= kind in _THINKING
