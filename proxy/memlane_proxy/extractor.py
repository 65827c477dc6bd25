"""The chat model that distils, on any OpenAI-compatible server."""

import asyncio
import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from memlane_config import Settings
from memlane_config.settings import revealed
from memlane_memory import ChatModel, Completion, ExtractionError
from memlane_proxy.upstream import VIA, Upstream

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_LONGEST_ANSWER = 4000
# What servers refuse, in the order in which it is given up when the refusal names nothing.
_CONCESSIONS = ("response_format", "stream", "temperature", "max_tokens")
_MOST_MODELS = 1000


class Extractors:
    """Makes the model for each request, and remembers what each model's server refuses."""

    def __init__(self, settings: Settings, upstream: Upstream) -> None:
        self._settings, self._upstream = settings, upstream
        self._url = settings.extraction_url or upstream.url
        self._key = revealed(settings.extraction_key)
        self._client: AsyncOpenAI | None = None
        self._conceded: dict[str, frozenset[str]] = {}

    def shared(self) -> ChatModel | None:
        """A model that needs nothing from any request, if the settings give one."""
        if self._key or self._upstream.key or self._settings.extraction_url:
            return self.for_request(None, self._upstream.key)
        return None

    def for_request(self, model: object, key: str | None) -> ChatModel | None:
        name = self._settings.extraction_model or model
        if self._settings.extraction == "off" or not isinstance(name, str):
            return None
        return _Extractor(self, name, self._key or (key if self._url == self._upstream.url else None))

    def notice(self) -> str:
        if self._settings.extraction == "off":
            return "Extraction is off: the persona holds users' own statements, and no LLM is called."
        model = self._settings.extraction_model or "each request's own model"
        key = "" if self._key or self._settings.extraction_url else ", with the request's provider key"
        return (
            f"Extraction is on and costs tokens: it calls {model}{key}, at most once a turn. "
            "MEMLANE_EXTRACTION_MODEL picks a cheaper model, and MEMLANE_EXTRACTION=off stops it."
        )

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        if self._client:
            await self._client.close()

    async def complete(
        self, model: str, key: str | None, messages: Sequence[Mapping[str, str]], schema: Mapping[str, Any]
    ) -> Completion:
        # The SDK takes a second to import, which start-up and the event loop are spared.
        await asyncio.to_thread(importlib.import_module, "openai.resources.chat")
        import openai

        if self._url == self._upstream.url:
            await self._upstream.quiet()
        conceded = self._conceded.get(model, frozenset())
        while True:
            try:
                completion = await self._call(model, key, messages, schema, conceded)
            except openai.APIStatusError as error:
                left = [each for each in _CONCESSIONS if each not in conceded]
                if error.status_code not in (400, 422) or not left:
                    # The provider's own message may quote the prompt or the key.
                    raise ExtractionError(f"The extraction server answered {error.status_code}.") from None
                conceded |= {next((each for each in left if each in error.message.lower()), left[0])}
            except openai.OpenAIError as error:
                raise ExtractionError(f"The extraction server failed: {type(error).__name__}.") from None
            else:
                if len(self._conceded) < _MOST_MODELS:
                    self._conceded[model] = conceded
                return completion

    async def _call(
        self,
        model: str,
        key: str | None,
        messages: Sequence[Mapping[str, str]],
        schema: Mapping[str, Any],
        conceded: frozenset[str],
    ) -> Completion:
        import openai

        self._client = self._client or openai.AsyncOpenAI(
            base_url=self._url, api_key="unused", max_retries=0, timeout=None
        )
        wanted: dict[str, Any] = {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "answer", "strict": True, "schema": schema},
            },
            "temperature": 0,
            "max_tokens": _LONGEST_ANSWER,
        }
        parameters: dict[str, Any] = {name: value for name, value in wanted.items() if name not in conceded}
        parameters |= {
            "model": model,
            "messages": messages,
            "extra_body": self._settings.extraction_body,
            "extra_headers": {"Via": VIA, "Authorization": f"Bearer {key}" if key else openai.omit},
        }
        if "stream" in conceded:
            async with await self._client.chat.completions.create(stream=True, **parameters) as stream:
                deltas = [choice.delta async for chunk in stream for choice in chunk.choices or ()]
            return Completion("".join(delta.content or "" for delta in deltas if delta))
        reply = await self._client.chat.completions.create(**parameters)
        if not getattr(reply, "choices", None):
            raise ExtractionError("The extraction server's answer is not a chat completion.")
        return Completion(reply.choices[0].message.content or "", reply.usage.total_tokens if reply.usage else None)


@dataclass(frozen=True)
class _Extractor:
    extractors: Extractors
    model: str
    key: str | None = field(repr=False)

    async def complete(self, messages: Sequence[Mapping[str, str]], schema: Mapping[str, Any]) -> Completion:
        return await self.extractors.complete(self.model, self.key, messages, schema)
