"""Loads the embedder that the settings name: a local model, an OpenAI-compatible server, or one through litellm."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import aiohttp
import numpy as np

from memlane_config import Settings, SettingsError
from memlane_config.values import revealed
from memlane_memory import Embedder, EmbedderError, OnnxEmbedder, hosting, support
from memlane_proxy.providers.library import litellm
from memlane_proxy.providers.relayed import VIA, Upstream

log = logging.getLogger("memlane")

_DEFAULT = "multilingual"
_LITELLM = "litellm:"
_BATCH = 32
_TIMEOUT = 60
_PATIENCE = 15


class RemoteEmbedder:
    def __init__(self, settings: Settings, upstream: Upstream) -> None:
        self._upstream, self._url, self._key = upstream, settings.embedder_url, revealed(settings.embedder_key)
        self._model = settings.embedder.removeprefix(_LITELLM)
        self._library = litellm() if settings.embedder.startswith(_LITELLM) else None
        self._prefixes = {True: settings.embedder_query_prefix, False: settings.embedder_passage_prefix}
        self.identity = f"remote {self._model} {settings.embedder_passage_prefix}"

    async def embed(self, texts: Sequence[str], *, query: bool) -> hosting.Floats:
        ask = self._through_litellm if self._library else self._directly
        rows = []
        for start in range(0, len(texts), _BATCH):
            async with asyncio.timeout(_TIMEOUT):
                answer = await ask(
                    [self._prefixes[query] + (text.strip() or "-") for text in texts[start : start + _BATCH]]
                )
            try:
                rows += [entry["embedding"] for entry in sorted(answer["data"], key=lambda entry: entry["index"])]
            except (KeyError, TypeError):
                raise EmbedderError("The embedding server's answer holds no vectors.") from None
        return np.array(rows, np.float32)

    async def _directly(self, texts: list[str]) -> Any:
        headers = {"Via": VIA} | ({"Authorization": f"Bearer {self._key}"} if self._key else {})
        body = {"model": self._model, "input": texts}
        try:
            async with self._upstream.session.post(
                f"{self._url}/embeddings", json=body, headers=headers, allow_redirects=False
            ) as response:
                if response.status != 200:
                    raise EmbedderError(f"The embedding server answered {response.status}.")
                return await response.json(content_type=None)
        except (aiohttp.ClientError, ValueError) as error:
            raise EmbedderError(f"The embedding server failed: {type(error).__name__}.") from None

    async def _through_litellm(self, texts: list[str]) -> Any:
        assert self._library
        return await self._library.aembedding(model=self._model, input=texts, api_base=self._url, api_key=self._key)


async def load_embedder(settings: Settings, upstream: Upstream, patience: float | None = _PATIENCE) -> Embedder | None:
    """The default one is large. If it is not ready within `patience` seconds, it is returned while it still loads."""
    if settings.embedder == "none":
        return None
    if settings.embedder_url or settings.embedder.startswith(_LITELLM):
        if "embedder" not in settings.model_fields_set:
            raise SettingsError("MEMLANE_EMBEDDER_URL needs MEMLANE_EMBEDDER, to name that server's model.")
        return RemoteEmbedder(settings, upstream)
    load = partial(
        OnnxEmbedder,
        settings.embedder,
        file=settings.embedder_file,
        pooling=settings.embedder_pooling,
        query_prefix=settings.embedder_query_prefix,
        passage_prefix=settings.embedder_passage_prefix,
    )
    if settings.embedder == _DEFAULT and patience is not None:
        # Its vectors have to be named before its files are here.
        variant = settings.embedder_file, settings.embedder_pooling, settings.embedder_passage_prefix
        deferred = hosting.DeferredEmbedder(f"paraphrase-multilingual-MiniLM-L12-v2 {variant}", load)
        await deferred.settled(patience)
        return deferred
    try:
        return load()
    except support.EmbedderUnavailable as error:
        log.warning(
            "%s. Serving with clue recall only; what is learnt meanwhile is embedded after a restart that finds "
            "the model. HF_ENDPOINT can name a mirror, and MEMLANE_EMBEDDER a local folder.",
            str(error).rstrip("."),
        )
        return None
    except EmbedderError as error:
        raise SettingsError(f"MEMLANE_EMBEDDER is wrong: {str(error)[0].lower()}{str(error)[1:]}") from error
