"""Requests to providers that speak another API than the caller, through litellm.

What of a request goes through litellm, and what is left out and has to be named.

litellm's replies as plain JSON, with the fields that OpenAI's description requires even when they are empty.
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
_READ_HERE = ("model", "user", "safety_identifier", "metadata")
_ALWAYS_TAKEN = ("messages", "stream", "stream_options", "top_k")
_SERVE_CLAUDE = ("bedrock", "vertex_ai", "azure_ai")
_NAME = Pattern(r"(?a)[\w-]{1,40}")
_MOST_NAMED = 20

_RESPONSE: Json = dict.fromkeys(("error", "incomplete_details", "instructions", "metadata", "temperature", "top_p"))
_WITH_LOGPROBS = ("output_text", "response.output_text.delta", "response.output_text.done")


class Translated:
    status = 200

    def __init__(self, result: Any, wire: WireFormat, to: Destination, timeout: float) -> None:
        self._result, self._wire, self._to, self._timeout = result, wire, to, timeout
        self.streamed, self.exhausted = hasattr(result, "__aiter__"), False
        self._first, self._shapes = b"", Shapes()
        self.headers: Headers = [(b"content-type", b"text/event-stream" if self.streamed else b"application/json")]
        self._events = aiter(result) if self.streamed else result

    async def read(self) -> bytes:
        return dump(self._shapes.plain(self._result))

    async def begin(self) -> None:
        """Some providers are called only when their stream is first read, and a refusal must keep its status."""
        self._first = await self.read_some() if self.streamed else b""

    async def read_some(self) -> bytes:
        if first := self._first:
            self._first = b""
            return first
        with failures(self._to):
            async with asyncio.timeout(self._timeout):
                event = await anext(self._events, None)
        if event is None:
            self.exhausted = True
            # litellm makes up a finish reason for a stream that was cut, so the one that it received is asked for.
            finished = any(
                getattr(self._result, f"{kind}_finish_reason", True) for kind in ("received", "intermittent")
            )
            if self._wire.name == "chat" and not finished:
                raise ApiError(502, "upstream_broke", "The upstream's stream ended before its reply was complete.")
            return b"data: [DONE]\n\n" if self._wire.name == "chat" else b""
        if isinstance(event, bytes):
            return event
        data = self._shapes.plain(event)
        return sse.encode(data, None if self._wire.name == "chat" else data.get("type"))

    async def close(self) -> None:
        for stream in (self._events, self._result) if self.streamed else ():
            with suppress(Exception):
                await stream.aclose()


@asynccontextmanager
async def request(wire: WireFormat, given: Json, to: Destination, timeout: float) -> AsyncIterator[Translated]:
    library = litellm()
    call = {
        "chat": library.acompletion,
        "responses": library.aresponses,
        "messages": library.anthropic.messages.acreate,
    }
    with failures(to):
        result = await call[wire.name](**given | {"timeout": timeout} | to.litellm_arguments)
    answer = Translated(result, wire, to, timeout)
    try:
        await answer.begin()
        yield answer
    finally:
        await answer.close()


@contextmanager
def failures(to: Destination) -> Iterator[None]:
    try:
        yield
    except (TimeoutError, litellm().Timeout):
        raise ApiError(504, "upstream_timeout", "The upstream did not answer in time.") from None
    except litellm().APIConnectionError:
        raise ApiError(502, "upstream_unreachable", f"Memlane cannot get an answer from {to.provider}.") from None
    except Exception as error:  # noqa: BLE001 - Each provider in litellm raises errors of its own.
        status = getattr(error, "status_code", 400 if isinstance(error, TypeError | ValueError | KeyError) else 502)
        message = str(getattr(error, "message", error)).partition("Traceback")[0]
        for secret in (to.key, *to.options.values()):
            message = message.replace(secret, "…") if isinstance(secret, str) and len(secret) > 8 else message
        too_long = isinstance(error, litellm().ContextWindowExceededError)
        converted = ApiError(
            status if isinstance(status, int) and 400 <= status < 600 else 502,
            "context_length_exceeded" if too_long else "provider_error",
            message[:_LONGEST_MESSAGE],
        )
        headers = getattr(error, "litellm_response_headers", None) or getattr(error, "headers", None) or {}
        converted.headers = {
            name.lower(): str(value) for name, value in headers.items() if name.lower() in _RETRY_HEADERS
        }
        raise converted from None


@dataclass(frozen=True)
class Parameters:
    passed: Json
    dropped: list[str]


def parameters_for(wire: WireFormat, body: Json, betas: str | None, to: Destination) -> Parameters:
    _refuse_unsupported(body)
    given = {name: value for name, value in body.items() if value is not None and name not in _READ_HERE}
    passed = {name: given[name] for name in _PARAMETERS[wire.name] if name in given}
    taken = set(passed)
    if wire.name == "chat" and (known := litellm().get_supported_openai_params(to.model, to.provider)):
        taken &= {*known, *_ALWAYS_TAKEN}
    dropped = [name for name in given if name not in taken][:_MOST_NAMED]
    if betas and (to.provider == "anthropic" or (to.provider in _SERVE_CLAUDE and "claude" in str(to.model))):
        passed["extra_headers"] = {"anthropic-beta": betas}
    elif betas:
        dropped.append("anthropic-beta")
    return Parameters(passed, [name if _NAME.fullmatch(name[:41]) else "?" for name in dropped])


def _refuse_unsupported(body: Json) -> None:
    if name := next((name for name in _NEED_STORAGE if body.get(name)), None):
        message = f"This model's provider stores no responses, so {name} cannot be used. Send the whole history."
        raise ApiError(400, "unsupported_parameter", message, name)
    if any(tool.get("type") == "mcp" for tool in dicts(body.get("tools"))):
        raise ApiError(400, "unsupported_parameter", "Hosted MCP tools cannot be used with this model.", "tools")


class Shapes:
    """For one reply, since an event may need what an earlier one said."""

    def __init__(self) -> None:
        self._function = ""

    def plain(self, value: Any) -> Json:
        dumped = (
            value.model_dump(mode="json", exclude_none=True, warnings=False) if hasattr(value, "model_dump") else value
        )
        plain = {name: each for name, each in dict(dumped).items() if not name.startswith("_")}
        for choice in dicts(plain.get("choices")):
            _complete(choice, {"finish_reason": None, "logprobs": None})
            for message in dicts([choice.get("message")]):
                _complete(message, {"content": None, "refusal": None})
        self._complete_responses(plain)
        return plain

    def _complete_responses(self, node: Json) -> None:
        kind = node.get("type")
        if node.get("object") == "response":
            _complete(node, _RESPONSE)
        elif kind in _WITH_LOGPROBS:
            _complete(node, {"logprobs": []})
        elif kind == "function_call":
            self._function = node.get("name", "")
        elif kind == "response.function_call_arguments.done":
            _complete(node, {"name": self._function})
        inner = dicts([node.get(name) for name in ("response", "item", "part")])
        for child in inner + dicts(node.get("output")) + dicts(node.get("content")):
            self._complete_responses(child)


def _complete(value: Json, defaults: Json) -> None:
    for name, default in defaults.items():
        value.setdefault(name, default)
