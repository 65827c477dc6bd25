"""The chat model that distils, at any provider."""

import asyncio
import importlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from memlane_config import Settings
from memlane_config.values import revealed
from memlane_memory import ChatModel, Completion, ExtractionError
from memlane_proxy.auth.caller import Caller
from memlane_proxy.providers.library import litellm
from memlane_proxy.providers.relayed import VIA, Upstream
from memlane_proxy.providers.routing import Destination, Router

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_LONGEST_ANSWER = 4000
# What servers refuse, in the order in which it is given up when the refusal names nothing.
_CONCESSIONS = ("response_format", "stream", "temperature", "max_tokens")
_MOST_MODELS = 1000
_MOST_TOKENS = 10**7


class Extractors:
    """Makes the model for each request, and remembers what each model's server refuses."""

    def __init__(self, settings: Settings, router: Router, upstream: Upstream) -> None:
        self._settings, self._router, self._upstream = settings, router, upstream
        self._key = revealed(settings.extraction_key)
        self._clients: dict[str | None, AsyncOpenAI] = {}
        self._conceded: dict[str, frozenset[str]] = {}

    def shared(self) -> ChatModel | None:
        """A model that needs nothing from any request, if the settings give one."""
        model = self.for_request(None, Caller())
        return model if model and (model.to.shared or self._key or self._settings.extraction_url) else None

    def for_request(self, model: object, caller: Caller) -> "_Extractor | None":
        name = self._settings.extraction_model or model
        if self._settings.extraction == "off" or not isinstance(name, str):
            return None
        to = self._router.for_model(name, caller)
        if self._settings.extraction_url not in (None, to.url):
            to = Destination("openai", self._settings.extraction_url, name, None, shared=True)
        return _Extractor(self, replace(to, key=self._key) if self._key and self._takes_own_key(to) else to)

    def _takes_own_key(self, to: Destination) -> bool:
        """A request's model may lead to any route, and the extraction key must not follow it there."""
        return bool(self._settings.extraction_model) or to.url == (
            self._settings.extraction_url or self._settings.upstream_url
        )

    def notice(self) -> str:
        if self._settings.extraction == "off":
            return "Extraction is off: the persona holds users' own statements, and no LLM is called."
        model = self._settings.extraction_model or "each request's own model"
        key = "" if self._key or self._settings.extraction_url or self.shared() else ", with the request's provider key"
        return (
            f"Extraction is on and costs tokens: it calls {model}{key}, at most once a turn. "
            "MEMLANE_EXTRACTION_MODEL picks a cheaper model, and MEMLANE_EXTRACTION=off stops it."
        )

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        for client in self._clients.values():
            await client.close()

    async def complete(
        self, to: Destination, messages: Sequence[Mapping[str, str]], schema: Mapping[str, Any]
    ) -> Completion:
        # The SDK takes a second to import, which start-up and the event loop are spared.
        await asyncio.to_thread(importlib.import_module, "openai.resources.chat")
        import openai

        if self._settings.extraction_url in (None, self._settings.upstream_url):
            await self._upstream.quiet()
        conceded = self._conceded.get(to.model, frozenset())
        while True:
            try:
                completion = await self._call(to, messages, schema, conceded)
            except openai.APIStatusError as error:
                left = [each for each in _CONCESSIONS if each not in conceded]
                if error.status_code not in (400, 422) or not left:
                    # The provider's own message may quote the prompt or the key.
                    raise ExtractionError(f"The extraction server answered {error.status_code}.") from None
                conceded |= {next((each for each in left if each in error.message.lower()), left[0])}
            except openai.OpenAIError as error:
                raise ExtractionError(f"The extraction server failed: {type(error).__name__}.") from None
            except (ValueError, TypeError, AttributeError, LookupError):  # The SDK does not check what it is sent.
                raise ExtractionError("The extraction server's answer is not a chat completion.") from None
            else:
                if len(self._conceded) < _MOST_MODELS:
                    self._conceded[to.model] = conceded
                return completion

    async def _call(
        self,
        to: Destination,
        messages: Sequence[Mapping[str, str]],
        schema: Mapping[str, Any],
        conceded: frozenset[str],
    ) -> Completion:
        wanted: dict[str, Any] = {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "answer", "strict": True, "schema": schema},
            },
            "temperature": 0,
            "max_tokens": _LONGEST_ANSWER,
        }
        parameters: dict[str, Any] = {name: value for name, value in wanted.items() if name not in conceded}
        create = self._creator(to)
        if "stream" in conceded:
            stream = await create(messages=messages, stream=True, **parameters)
            deltas = [choice.delta async for chunk in stream for choice in chunk.choices or ()]
            return Completion("".join(delta.content or "" for delta in deltas if delta))
        reply = await create(messages=messages, **parameters)
        tokens = getattr(getattr(reply, "usage", None), "total_tokens", None)
        plausible = isinstance(tokens, int) and 0 < tokens < _MOST_TOKENS
        return Completion(str(reply.choices[0].message.content or ""), tokens if plausible else None)

    def _creator(self, to: Destination) -> Callable[..., Awaitable[Any]]:
        """litellm takes the same parameters as the SDK, and raises its errors."""
        import openai

        if to.provider != "openai":
            return partial(litellm().acompletion, **self._settings.extraction_body | to.litellm_arguments)
        if to.url not in self._clients:
            self._clients[to.url] = openai.AsyncOpenAI(base_url=to.url, api_key="unused", max_retries=0, timeout=None)
        headers: Any = {"Via": VIA, "Authorization": f"Bearer {to.key}" if to.key else openai.omit}
        create: Any = self._clients[to.url].chat.completions.create
        return partial(create, model=to.model, extra_body=self._settings.extraction_body, extra_headers=headers)


@dataclass(frozen=True)
class _Extractor:
    extractors: Extractors
    to: Destination

    async def complete(self, messages: Sequence[Mapping[str, str]], schema: Mapping[str, Any]) -> Completion:
        return await self.extractors.complete(self.to, messages, schema)
