"""Sends one request for a JSON answer, in the dialect that a server takes.

If the server refuses it, the functions at the end tell what the refusal means, and which dialect to try next.
"""

import time
from collections.abc import AsyncIterable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, TypeAlias

from memlane_memory import Completion
from memlane_memory.for_proxy.helpers import Pattern, any_of
from memlane_proxy.providers.address import Address, deployment_path
from memlane_proxy.providers.litellm_loader import litellm
from memlane_proxy.providers.router import Destination
from memlane_proxy.providers.upstream import VIA
from memlane_proxy.wire.base import Json, dicts, text_of

if TYPE_CHECKING:
    from openai import AsyncOpenAI

Dialect: TypeAlias = frozenset[str]
"""How a call departs from the usual one: the parameters that it leaves out, and any of the names below."""

RESPONSES = "responses"
AZURE_KEY = "api-key"
COMPLETION_TOKENS = "max_completion_tokens"
BODY = "body:"
"""The prefix with which a dialect names one of the operator's extra parameters."""

_ABOUT_THE_TEXT = Pattern(
    r"(?i)content.?(?:filter|policy|management|exists risk)|responsibleai|moderat|safety|invalid_prompt"
    r"|data_inspection|context.?(?:length|window|size)|prompt is too long"
)
_ABOUT_CREDIT = Pattern(
    r"(?i)credit balance|insufficient.?(?:quota|balance|credit|funds)|(?:no|any|out of|available) credits"
    r"|billing.?(?:hard.?limit|not.?active)|spending limit|api usage limits|arrearage|余额不足"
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
_MOST_TOKENS = 10**7
"""A server that reports this many tokens for a call, or more, is not believed."""


@dataclass(frozen=True)
class Outcome:
    completion: Completion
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
    address: Address
    client: "AsyncOpenAI | None"
    """None for litellm, which takes the same parameters as the SDK, and raises its errors."""
    messages: Sequence[Mapping[str, str]]
    schema: Mapping[str, Any]
    body: Json
    """The operator's extra parameters."""

    async def send(self, dialect: Dialect, room: int) -> Outcome:
        """Makes the call once. `room` is the most tokens that the answer may take."""
        extra = {name: value for name, value in self.body.items() if f"{BODY}{name}" not in dialect}

        parameters: Json = {}
        if "stream" in dialect:
            parameters["stream"] = True
        # Google advises against lowering Gemini's temperature: its answers then run in circles.
        if "temperature" not in dialect and "gemini" not in self.to.model.lower():
            parameters["temperature"] = 0

        shape = None
        if "response_format" not in dialect:
            shape = {"name": "answer", "strict": True, "schema": self.schema}
        operator_sets_limit = "max_tokens" in extra or COMPLETION_TOKENS in extra
        limit = None if "max_tokens" in dialect or operator_sets_limit else room

        if RESPONSES in dialect and self.client:
            if shape:
                parameters["text"] = {"format": {"type": "json_schema", **shape}}
            if limit:
                parameters["max_output_tokens"] = limit
            if "reasoning_effort" in extra:
                extra["reasoning"] = {"effort": extra.pop("reasoning_effort")}
            create: Any = self.client.responses.create
            reply = await create(input=self.messages, store=False, **parameters, **self._sdk_arguments(dialect, extra))
            return await _read_response(reply)

        if shape:
            parameters["response_format"] = {"type": "json_schema", "json_schema": shape}
        if limit:
            limit_name = COMPLETION_TOKENS if COMPLETION_TOKENS in dialect else "max_tokens"
            parameters[limit_name] = limit
        if self.client:
            create = self._chat_client(self.client).chat.completions.create
            parameters |= self._sdk_arguments(dialect, extra)
        else:
            create = litellm().acompletion
            parameters |= extra | self.to.litellm_arguments
        reply = await create(messages=self.messages, **parameters)
        return await _read_completion(reply)

    def _chat_client(self, client: "AsyncOpenAI") -> "AsyncOpenAI":
        if not self.address.by_deployment:
            return client
        return client.with_options(base_url=f"{self.to.url}{deployment_path(self.to.model)}")

    def _sdk_arguments(self, dialect: Dialect, extra: Json) -> Json:
        import openai

        bearer_key = self.to.key
        azure_key = self.to.azure_key
        if AZURE_KEY in dialect:
            azure_key = azure_key or self.to.key
            bearer_key = None

        headers = {
            "Via": VIA,
            "Authorization": f"Bearer {bearer_key}" if bearer_key else openai.omit,
            "api-key": azure_key or openai.omit,
        }
        account_headers = self.address.account_headers
        if not self.to.shared:
            # The SDK would otherwise take the operator's from the environment.
            headers["OpenAI-Organization"] = account_headers.get("openai-organization") or openai.omit
            headers["OpenAI-Project"] = account_headers.get("openai-project") or openai.omit

        query = {"api-version": self.address.api_version} if self.address.api_version else {}
        return {"model": self.to.model, "extra_body": extra, "extra_headers": headers, "extra_query": query}


async def _read_completion(reply: Any) -> Outcome:
    if isinstance(reply, AsyncIterable):
        choices = [choice async for chunk in reply for choice in dicts(_plain(chunk).get("choices"))]
        ending = next((choice["finish_reason"] for choice in choices if choice.get("finish_reason")), None)
        deltas = (choice.get("delta") or {} for choice in choices)
        text = "".join(text_of(delta.get("content")) for delta in deltas)
        return Outcome(Completion(text), ending)

    body = _plain(reply)
    choice = body["choices"][0]
    ending = "refusal" if choice["message"].get("refusal") else choice.get("finish_reason")
    return Outcome(_completion(text_of(choice["message"].get("content")), body), ending)


async def _read_response(reply: Any) -> Outcome:
    if isinstance(reply, AsyncIterable):
        events = [_plain(event) async for event in reply]
        body = [event["response"] for event in events if "response" in event][-1]
        output = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    else:
        body = _plain(reply)
        output = body["output"]

    messages = (item for item in dicts(output) if item.get("type") == "message")
    parts = [part for message in messages for part in dicts(message.get("content"))]
    ending: object
    if any(part.get("type") == "refusal" for part in parts):
        ending = "refusal"
    else:
        details = body.get("incomplete_details") or {}
        ending = details.get("reason")
    return Outcome(_completion(text_of(parts, ("output_text",)), body), ending)


def _plain(value: Any) -> Json:
    plain: Json = value.model_dump(warnings=False)
    return plain


def _completion(text: str, body: Json) -> Completion:
    """Returns an answer with its tokens. Chat Completions and Responses have different names for the prompt's."""
    usage = body.get("usage")
    if not isinstance(usage, dict):
        return Completion(text)
    prompt = "prompt" if "prompt_tokens" in usage else "input"
    return Completion(
        text,
        tokens=_count(usage, "total_tokens"),
        input_tokens=_count(usage, f"{prompt}_tokens"),
        cached_tokens=_count(usage.get(f"{prompt}_tokens_details"), "cached_tokens") or 0,
    )


def _count(counts: object, name: str) -> int | None:
    tokens = counts.get(name) if isinstance(counts, dict) else None
    return tokens if isinstance(tokens, int) and 0 < tokens < _MOST_TOKENS else None


def blames_the_credit(status: int, message: str, call: ExtractionCall) -> bool:
    """Returns whether a refusal says that the account is empty. Words that the prompt has too do not count."""
    if status == 402:
        return True
    if status not in (400, 403, 429):
        return False
    prompt = "\n".join(part["content"] for part in call.messages)
    return any(words not in prompt for words in _ABOUT_CREDIT.findall(message))


def blames_the_text(message: str) -> bool:
    """Returns whether a refusal comes from a content filter, or from a prompt that is too long by itself."""
    return bool(_ABOUT_THE_TEXT.search(message)) and not _ABOUT_OUR_LIMIT.search(message)


def named_by(status: int, message: str, dialect: Dialect, body: Collection[str]) -> Dialect | None:
    """Returns the dialect that the refusal asks for, if it says."""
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
    """Returns the dialects to try after a refusal that names nothing: each likely cause, and then all of them."""
    extra = {f"{BODY}{name}" for name in body}
    standard = {"response_format", "temperature", "max_tokens"}
    changes = ({"response_format"}, extra, {"stream"}, standard | extra, standard | extra | {"stream"})
    dialects = (dialect | change for change in changes if not change <= dialect)
    return iter(dict.fromkeys(dialects))


def retry_after(headers: Mapping[str, str]) -> float:
    """Returns the seconds that a server's headers ask us to wait, or 0."""
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError, OverflowError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0
