"""OpenAI's Responses."""

from typing import Any

from memlane_memory.for_proxy.helpers import Action, Edit, Entry, Reply, ToolCall, ToolResult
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
    prefixed,
    short_result,
    suffixed,
    text_of,
)

_TEXTS = ("input_text", "output_text", "text")
_TEXT_RESULTS = (
    "function_call_output",
    "custom_tool_call_output",
    "local_shell_call_output",
    "apply_patch_call_output",
)
_TEXT_DELTAS = ("response.output_text.delta", "response.audio.transcript.delta")
_OPENINGS = ("response.created", "response.queued", "response.in_progress", "keepalive")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
# The client answers these. The provider's own tools, such as web search, run within one reply.
_CLIENT_CALLS = (
    "function_call", "custom_tool_call", "computer_call", "local_shell_call", "shell_call", "apply_patch_call",
    "mcp_approval_request",
)  # fmt: skip


class Responses(WireFormat):
    name = "responses"
    _list = "input"
    prompt = "instructions"

    def entries(self, body: Json) -> list[Entry] | None:
        items = _items(body)
        if not all_dicts(items):
            return None
        system = Entry("system", text_of(body.get("instructions")), -1)
        return [system, *(_entry(place, item) for place, item in enumerate(items))]

    def messages(self, body: Json) -> list[Json]:
        return dicts(_items(body))

    def is_instruction(self, message: Json) -> bool:
        """Counts a compaction as an instruction too, since it is all that is left of the history that it replaced."""
        return super().is_instruction(message) or message.get("type") == "compaction"

    def shortened(self, message: Json, head: int) -> Json:
        if message.get("type") not in _TEXT_RESULTS or "output" not in message:
            return message
        return message | {"output": short_result(message["output"], head, _TEXTS)}

    def edited(self, body: Json, edit: Edit) -> Json:
        if isinstance(body["input"], str):
            return body | {"input": prefixed(body["input"], edit.blocks[0])}
        return super().edited(body, edit)

    def _with_block_in_result(self, message: Json, call_id: str, block: str) -> Json:
        if message.get("type") in _TEXT_RESULTS:
            return message | {"output": suffixed(message.get("output"), block, "input_text")}

        # The shell tool answers with the output of each of its commands.
        *earlier, last = dicts(message["output"])
        return message | {"output": [*earlier, last | {"stderr": suffixed(text_of(last.get("stderr")), block)}]}

    def read_body(self, body: Any) -> Reply:
        reply = Reply()
        if isinstance(body, dict):
            _gather(body, reply)
            reply.complete = "output" in body and body.get("status") in ("completed", "incomplete", None)
        return reply

    def read_event(self, data: bytes, reply: Reply) -> bool:
        event = loads_or_none(data)
        if not isinstance(event, dict):
            return reply.complete

        kind = event.get("type")
        if kind in _TEXT_DELTAS:
            reply.parts.append(text_of(event.get("delta")))
        elif kind == "response.output_item.done":
            _gather({"output": [event.get("item")]}, reply)

        response = event.get("response")
        if isinstance(response, dict):
            _gather(response, reply)

        reply.failed |= kind in ("error", "response.failed")
        reply.complete |= kind in _ENDINGS
        return reply.complete

    def is_opening(self, event: Json) -> bool:
        return event.get("type") in _OPENINGS

    def error_event(self, error: ApiError) -> bytes:
        # The schema has the details at the top, but the SDKs raise only for those under `error`.
        details = {"type": "error", "code": error.code, "message": str(error), "param": error.param}
        return sse.encode(details | {"sequence_number": 0} | error.in_openai_shape(), "error")

    def _with_block(self, content: Any, block: str) -> Any:
        return prefixed(content, block, "input_text")


def _items(body: Json) -> Any:
    items = body.get("input")
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def _entry(place: int, item: Json) -> Entry:
    kind = item.get("type")
    role = item.get("role")
    content = item.get("content")

    if role == "user":
        return Entry(
            "user",
            text_of(content, _TEXTS),
            place,
            attachments=attachments_of(content, _TEXTS),
            media=media_of(content, _TEXTS),
            lengths=lengths_of(content, _TEXTS),
        )
    if role:
        return Entry("assistant" if role == "assistant" else "system", text_of(content, _TEXTS), place)
    if kind in _CLIENT_CALLS:
        return Entry("assistant", "", place, calls=[_call(item)])
    if kind in ("item_reference", None):
        return Entry("assistant", "", place, reference=str(item.get("id")))
    if str(kind).endswith(("_output", "_response")):
        return Entry("tool", "", place, results=[_result(item)])
    return Entry("system", "", place)


def _call_id(item: Json) -> str:
    return str(item.get("call_id") or item.get("id"))


def _call(item: Json) -> ToolCall:
    """Returns a call. A built-in tool is named by the item's type, and has a field of its own for its arguments."""
    name = text_of(item.get("name")) or str(item.get("type")).removesuffix("_call")
    arguments = item.get("arguments") or item.get("input") or item.get("action") or item.get("operation")
    return ToolCall(_call_id(item), name, arguments_of(arguments))


def _result(item: Json) -> ToolResult:
    call_id = str(item.get("approval_request_id") or _call_id(item))
    output = item.get("output")
    if item.get("type") == "shell_call_output":
        commands = dicts(output)
        text = "\n".join(text_of(command.get(stream)) for command in commands for stream in ("stdout", "stderr"))
        outcomes = dicts([command.get("outcome") for command in commands])
        return ToolResult(call_id, text, any(outcome.get("exit_code") != 0 for outcome in outcomes))

    text = text_of(output, _TEXTS) if item.get("type") in _TEXT_RESULTS else ""
    is_refused = item.get("status") == "failed" or item.get("approve") is False
    return ToolResult(call_id, text, True if is_refused else None)


def _hosted(item: Json) -> Action:
    call = _call(item)
    error = arguments_of(item.get("error"))
    return Action(call.name, call.arguments, result=error, failed=bool(error), id=call.id)


def _gather(response: Json, reply: Reply) -> None:
    """Adds a response's output to the reply.

    An item comes twice in a stream, by itself and in the closing response, and counts once.
    """
    output = dicts(response.get("output"))
    ids = [item["id"] for item in (response, *output) if isinstance(item.get("id"), str)]
    reply.stored_ids = list(dict.fromkeys([*reply.stored_ids, *ids]))

    calls = [_call(item) for item in output if item.get("type") in _CLIENT_CALLS]
    reply.calls = list({call.id: call for call in (*reply.calls, *calls)}.values())
    hosted = [_hosted(item) for item in output if item.get("type") == "mcp_call"]
    reply.hosted = list({action.id: action for action in (*reply.hosted, *hosted)}.values())

    text = "\n".join(text_of(item.get("content"), _TEXTS) for item in output if item.get("type") == "message")
    if text and ("id" in response or not reply.parts):
        reply.parts = [text]
