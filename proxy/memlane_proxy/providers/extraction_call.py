"""One request for a JSON answer, in the dialect that a server takes.

What a server's refusal of an extraction call means, and what to send in its place.
"""

import time
from collections.abc import AsyncIterable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, TypeAlias

from memlane_memory.for_proxy.helpers import Pattern, any_of
from memlane_proxy.providers.litellm_loader import litellm
from memlane_proxy.providers.router import Destination
from memlane_proxy.providers.upstream import VIA
from memlane_proxy.wire.base import Json, dicts, text_of

Dialect: TypeAlias = frozenset[str]
"""How a call departs from the usual one: the parameters that it leaves out, and any of the names below."""

RESPONSES = "responses"
AZURE_KEY = "api-key"
COMPLETION_TOKENS = "max_completion_tokens"
BODY = "body:"
"""Before the name of one of the operator's extra parameters."""

_ABOUT_THE_TEXT = Pattern(
    r"(?i)content.?(?:filter|policy|management|exists risk)|responsibleai|moderat|safety|invalid_prompt"
    r"|data_inspection|context.?(?:length|window|size)|prompt is too long"
)
_ABOUT_OUR_LIMIT = Pattern(r"(?i)max.?(?:completion.|output.|new.)?tokens|in the completion")
# The first that a refusal names, and that has not been tried, is what it is about.
_NAMED = {
    RESPONSES: Pattern(r"(?i)\bresponses\b|operation.?(?:is )?(?:not.?|un)supported|unsupported_api"),
    COMPLETION_TOKENS: Pattern(r"(?is)(?=.*\bmax_tokens)(?=.*max_completion_tokens)"),
    "max_tokens": _ABOUT_OUR_LIMIT,
    "response_format": Pattern(r"(?i)response.?(?:format|schema)|json.?(?:schema|mode)|text\.format|structured"),
    "temperature": Pattern(r"(?i)temperature"),
    "stream": Pattern(r"(?i)\bstream"),
}


if TYPE_CHECKING:
    from openai import AsyncOpenAI

_MOST_TOKENS = 10**7


@dataclass(frozen=True)
class Outcome:
    text: str
    tokens: int | None
    ending: object
    """The provider's reason for stopping."""

    @property
    def ran_out(self) -> bool:
        return self.ending in ("length", "model_length", "max_output_tokens")

    @property
    def was_filtered(self) -> bool:
        return self.ending in ("content_filter", "refusal")


@dataclass(frozen=True)
class ExtractionCall:
    to: Destination
    client: "AsyncOpenAI | None"
    """None for litellm, which takes the same parameters as the SDK, and raises its errors."""
    messages: Sequence[Mapping[str, str]]
    schema: Mapping[str, Any]
    body: Json
    """The operator's extra parameters."""

    async def send(self, dialect: Dialect, room: int) -> Outcome:
        extra = {name: value for name, value in self.body.items() if f"{BODY}{name}" not in dialect}
        wanted: Json = {"stream": True} if "stream" in dialect else {}
        # Google advises against lowering Gemini's: its answers then run in circles.
        wanted |= {} if "temperature" in dialect or "gemini" in self.to.model.lower() else {"temperature": 0}
        shape = None if "response_format" in dialect else {"name": "answer", "strict": True, "schema": self.schema}
        limit = None if "max_tokens" in dialect or extra.keys() & {"max_tokens", COMPLETION_TOKENS} else room
        if RESPONSES in dialect and self.client:
            wanted |= {"text": {"format": {"type": "json_schema", **shape}}} if shape else {}
            wanted |= {"max_output_tokens": limit} if limit else {}
            extra |= {"reasoning": {"effort": extra.pop("reasoning_effort")}} if "reasoning_effort" in extra else {}
            create: Any = self.client.responses.create
            return await _response(
                await create(input=self.messages, store=False, **wanted, **self._sdk(dialect, extra))
            )
        wanted |= {"response_format": {"type": "json_schema", "json_schema": shape}} if shape else {}
        wanted |= {COMPLETION_TOKENS if COMPLETION_TOKENS in dialect else "max_tokens": limit} if limit else {}
        create = self.client.chat.completions.create if self.client else litellm().acompletion
        wanted |= self._sdk(dialect, extra) if self.client else extra | self.to.litellm_arguments
        return await _completion(await create(messages=self.messages, **wanted))

    def _sdk(self, dialect: Dialect, extra: Json) -> Json:
        import openai

        key, in_header = self.to.key, self.to.azure_key or (self.to.key if AZURE_KEY in dialect else None)
        bearer = f"Bearer {key}" if key and AZURE_KEY not in dialect else openai.omit
        headers = {"Via": VIA, "Authorization": bearer, "api-key": in_header or openai.omit}
        return {"model": self.to.model, "extra_body": extra, "extra_headers": headers}


async def _completion(reply: Any) -> Outcome:
    if isinstance(reply, AsyncIterable):
        choices = [choice async for chunk in reply for choice in dicts(_plain(chunk).get("choices"))]
        ending = next((choice["finish_reason"] for choice in choices if choice.get("finish_reason")), None)
        return Outcome("".join(text_of((choice.get("delta") or {}).get("content")) for choice in choices), None, ending)
    body = _plain(reply)
    choice = body["choices"][0]
    ending = "refusal" if choice["message"].get("refusal") else choice.get("finish_reason")
    return Outcome(text_of(choice["message"].get("content")), _tokens(body), ending)


async def _response(reply: Any) -> Outcome:
    if isinstance(reply, AsyncIterable):
        events = [_plain(event) async for event in reply]
        body = [event["response"] for event in events if "response" in event][-1]
        output = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    else:
        body = _plain(reply)
        output = body["output"]
    parts = [part for item in dicts(output) if item.get("type") == "message" for part in dicts(item.get("content"))]
    refused = any(part.get("type") == "refusal" for part in parts)
    ending = "refusal" if refused else (body.get("incomplete_details") or {}).get("reason")
    return Outcome(text_of(parts, ("output_text",)), _tokens(body), ending)


def _plain(value: Any) -> Json:
    plain: Json = value.model_dump(warnings=False)
    return plain


def _tokens(body: Json) -> int | None:
    tokens = body["usage"].get("total_tokens") if isinstance(body.get("usage"), dict) else None
    return tokens if isinstance(tokens, int) and 0 < tokens < _MOST_TOKENS else None


def blames_the_text(message: str) -> bool:
    """A content filter, or a prompt that is too long by itself."""
    return bool(_ABOUT_THE_TEXT.search(message)) and not _ABOUT_OUR_LIMIT.search(message)


def named_by(status: int, message: str, dialect: Dialect, body: Collection[str]) -> Dialect | None:
    """The dialect that the refusal asks for, if it says."""
    if status == 401:
        named = [AZURE_KEY]
    elif status in (404, 405):
        named = [RESPONSES]
    elif status in (400, 422):
        named = [f"{BODY}{name}" for name in body if Pattern(rf"\b(?:{any_of([name])})\b").search(message)]
        named += [name for name, pattern in _NAMED.items() if pattern.search(message)]
    else:
        named = []
    return next((dialect | {name} for name in named if name not in dialect), None)


def guesses(dialect: Dialect, body: Collection[str]) -> Iterator[Dialect]:
    """For a refusal that names nothing: the likely causes one by one, and then all of them."""
    extra, plain = {f"{BODY}{name}" for name in body}, {"response_format", "temperature", "max_tokens"}
    changes = ({"response_format"}, extra, {"stream"}, plain | extra, plain | extra | {"stream"})
    return iter(dict.fromkeys(dialect | change for change in changes if not change <= dialect))


def retry_after(headers: Mapping[str, str]) -> float:
    """In seconds, or 0."""
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError, OverflowError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0
