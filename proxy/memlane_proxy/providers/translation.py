"""Sends requests through litellm, to providers that speak another API than the caller.

`parameters_for` decides what of a request goes through, and what is left out and has to be named to the client.
`request` makes the call. `Shapes` turns litellm's replies into plain JSON, with the fields that OpenAI's description
requires even when they are empty.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from memlane_memory.for_proxy.helpers import Pattern
from memlane_proxy.http import sse
from memlane_proxy.http.body import dump
from memlane_proxy.http.call import Headers
from memlane_proxy.http.errors import ApiError
from memlane_proxy.providers.litellm_loader import litellm
from memlane_proxy.providers.router import Destination
from memlane_proxy.wire.base import Json, WireFormat, dicts

PROVIDER_ERRORS = ("context_length_exceeded", "provider_error")
"""The codes of the errors that a provider has answered with. The others are Memlane's own."""

_RETRY_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")
_LONGEST_MESSAGE = 1000

# Only these reach litellm. Any other field might be one of its own, such as `api_base`, which would be sent the key.
_COMMON = "stream temperature top_p tools tool_choice"
_PARAMETERS = {
    "chat": f"""{_COMMON} messages n stop max_tokens max_completion_tokens presence_penalty frequency_penalty logit_bias
        response_format seed parallel_tool_calls logprobs top_logprobs reasoning_effort thinking stream_options
        functions function_call modalities verbosity top_k web_search_options""".split(),
    "responses": f"{_COMMON} input instructions max_output_tokens parallel_tool_calls reasoning text".split(),
    "messages": f"{_COMMON} messages system max_tokens stop_sequences thinking top_k output_config".split(),
}
_NEED_STORAGE = ("previous_response_id", "conversation", "background", "prompt")
"""The parameters that work only at a provider that stores responses."""
_READ_HERE = ("model", "user", "safety_identifier", "metadata")
"""The fields that Memlane reads itself. They are neither passed on nor reported as dropped."""
_ALWAYS_TAKEN = ("messages", "stream", "stream_options", "top_k")
_SERVE_CLAUDE = ("bedrock", "vertex_ai", "azure_ai")
_NAME = Pattern(r"(?a)[\w-]{1,40}")
_MOST_NAMED = 20
"""How many dropped parameters are named to the client."""

_RESPONSE_DEFAULTS: Json = dict.fromkeys(
    ("error", "incomplete_details", "instructions", "metadata", "temperature", "top_p")
)
_WITH_LOGPROBS = ("output_text", "response.output_text.delta", "response.output_text.done")


@dataclass(frozen=True)
class Parameters:
    passed: Json
    dropped: list[str]


def parameters_for(wire: WireFormat, body: Json, betas: str | None, to: Destination) -> Parameters:
    """Returns the parameters to give litellm, and the names of those that will not reach the provider."""
    _refuse_unsupported(body)
    given = {name: value for name, value in body.items() if value is not None and name not in _READ_HERE}
    passed = {name: given[name] for name in _PARAMETERS[wire.name] if name in given}

    taken = set(passed)
    if wire.name == "chat":
        supported = litellm().get_supported_openai_params(to.model, to.provider)
        if supported:
            taken &= {*supported, *_ALWAYS_TAKEN}
    dropped = [name for name in given if name not in taken][:_MOST_NAMED]

    if betas and _is_claude(to):
        passed["extra_headers"] = {"anthropic-beta": betas}
    elif betas:
        dropped.append("anthropic-beta")

    # The names come from the client, and go into a header.
    safe_names = [name if _NAME.fullmatch(name[:41]) else "?" for name in dropped]
    return Parameters(passed, safe_names)


def _is_claude(to: Destination) -> bool:
    return to.provider == "anthropic" or (to.provider in _SERVE_CLAUDE and "claude" in str(to.model))


def _refuse_unsupported(body: Json) -> None:
    for name in _NEED_STORAGE:
        if body.get(name):
            message = f"This model's provider stores no responses, so {name} cannot be used. Send the whole history."
            raise ApiError(400, "unsupported_parameter", message, name)
    if any(tool.get("type") == "mcp" for tool in dicts(body.get("tools"))):
        raise ApiError(400, "unsupported_parameter", "Hosted MCP tools cannot be used with this model.", "tools")


class Translated:
    """An `Answer` that came through litellm."""

    status = 200

    def __init__(self, result: Any, wire: WireFormat, to: Destination, timeout: float) -> None:
        self._result = result
        self._wire = wire
        self._to = to
        self._timeout = timeout
        self._shapes = Shapes()

        self.streamed = hasattr(result, "__aiter__")
        self.exhausted = False
        content_type = b"text/event-stream" if self.streamed else b"application/json"
        self.headers: Headers = [(b"content-type", content_type)]
        self._events = aiter(result) if self.streamed else result
        self._first_event = b""

    async def read(self) -> bytes:
        return dump(self._shapes.plain(self._result))

    async def begin(self) -> None:
        """Reads a stream's first event ahead.

        Some providers are called only when their stream is first read, and a refusal must keep its status.
        """
        if self.streamed:
            self._first_event = await self.read_some()

    async def read_some(self) -> bytes:
        first_event = self._first_event
        if first_event:
            self._first_event = b""
            return first_event

        with failures(self._to):
            async with asyncio.timeout(self._timeout):
                event = await anext(self._events, None)
        if event is None:
            self.exhausted = True
            return self._closing_event()
        if isinstance(event, bytes):
            return event

        data = self._shapes.plain(event)
        name = None if self._wire.name == "chat" else data.get("type")
        return sse.encode(data, name)

    def _closing_event(self) -> bytes:
        if self._wire.name != "chat":
            return b""
        # litellm makes up a finish reason for a stream that was cut, so the one that it received is asked for.
        reasons = (getattr(self._result, f"{kind}_finish_reason", True) for kind in ("received", "intermittent"))
        if not any(reasons):
            raise ApiError(502, "upstream_broke", "The upstream's stream ended before its reply was complete.")
        return b"data: [DONE]\n\n"

    async def close(self) -> None:
        if not self.streamed:
            return
        for stream in (self._events, self._result):
            with suppress(Exception):
                await stream.aclose()


@asynccontextmanager
async def request(wire: WireFormat, parameters: Json, to: Destination, timeout: float) -> AsyncIterator[Translated]:
    library = litellm()
    functions = {
        "chat": library.acompletion,
        "responses": library.aresponses,
        "messages": library.anthropic.messages.acreate,
    }
    with failures(to):
        arguments = parameters | {"timeout": timeout} | to.litellm_arguments
        result = await functions[wire.name](**arguments)

    answer = Translated(result, wire, to, timeout)
    try:
        await answer.begin()
        yield answer
    finally:
        await answer.close()


@contextmanager
def failures(to: Destination) -> Iterator[None]:
    """Converts whatever litellm raises to an ApiError."""
    try:
        yield
    except (TimeoutError, litellm().Timeout):
        raise ApiError(504, "upstream_timeout", "The upstream did not answer in time.") from None
    except litellm().APIConnectionError:
        raise ApiError(502, "upstream_unreachable", f"Memlane cannot get an answer from {to.provider}.") from None
    except Exception as error:  # noqa: BLE001 - Each provider in litellm raises errors of its own.
        raise _provider_error(error, to) from None


def _provider_error(error: Exception, to: Destination) -> ApiError:
    """Returns the error for the client, without any traceback or secret that its message held."""
    default_status = 400 if isinstance(error, TypeError | ValueError | KeyError) else 502
    status = getattr(error, "status_code", default_status)
    if not isinstance(status, int) or not 400 <= status < 600:
        status = 502

    message = str(getattr(error, "message", error)).partition("Traceback")[0]
    for secret in (to.key, *to.options.values()):
        if isinstance(secret, str) and len(secret) > 8:
            message = message.replace(secret, "…")

    is_too_long = isinstance(error, litellm().ContextWindowExceededError)
    code = "context_length_exceeded" if is_too_long else "provider_error"
    converted = ApiError(status, code, message[:_LONGEST_MESSAGE])

    headers = getattr(error, "litellm_response_headers", None) or getattr(error, "headers", None) or {}
    converted.headers = {name.lower(): str(value) for name, value in headers.items() if name.lower() in _RETRY_HEADERS}
    return converted


class Shapes:
    """Gives one reply OpenAI's shapes. It keeps state, since an event may need what an earlier one said."""

    def __init__(self) -> None:
        self._function_name = ""

    def plain(self, value: Any) -> Json:
        """Returns a reply or an event as plain JSON, with every required field."""
        if hasattr(value, "model_dump"):
            value = value.model_dump(mode="json", exclude_none=True, warnings=False)
        plain = {name: inner for name, inner in dict(value).items() if not name.startswith("_")}

        for choice in dicts(plain.get("choices")):
            _set_defaults(choice, {"finish_reason": None, "logprobs": None})
            message = choice.get("message")
            if isinstance(message, dict):
                _set_defaults(message, {"content": None, "refusal": None})
        self._complete_responses(plain)
        return plain

    def _complete_responses(self, node: Json) -> None:
        kind = node.get("type")
        if node.get("object") == "response":
            _set_defaults(node, _RESPONSE_DEFAULTS)
        elif kind in _WITH_LOGPROBS:
            _set_defaults(node, {"logprobs": []})
        elif kind == "function_call":
            self._function_name = node.get("name", "")
        elif kind == "response.function_call_arguments.done":
            _set_defaults(node, {"name": self._function_name})

        inner = dicts([node.get(name) for name in ("response", "item", "part")])
        for child in inner + dicts(node.get("output")) + dicts(node.get("content")):
            self._complete_responses(child)


def _set_defaults(value: Json, defaults: Json) -> None:
    for name, default in defaults.items():
        value.setdefault(name, default)
