"""Loads the embedder that the settings name: a local model, an OpenAI-compatible server, or one through litellm.

Vectors from a server, within whatever limits it turns out to have.
"""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import aiohttp
import numpy as np

from memlane_config import Settings, SettingsError
from memlane_config.values import revealed
from memlane_memory import Embedder, EmbedderError, OnnxEmbedder
from memlane_memory.for_proxy.helpers import EmbedderUnavailable, should_log
from memlane_memory.for_proxy.models import PRESETS, DeferredEmbedder, Floats
from memlane_proxy.providers.litellm_loader import litellm
from memlane_proxy.providers.upstream import VIA, Upstream

log = logging.getLogger("memlane")

_DEFAULT = "multilingual"
_PATIENCE = 15


async def load_embedder(settings: Settings, upstream: Upstream, patience: float | None = _PATIENCE) -> Embedder | None:
    """The default one is large. If it is not ready within `patience` seconds, it is returned while it still loads."""
    if settings.embedder == "none":
        return None
    if settings.embedder_url or settings.embedder.startswith(LITELLM):
        if settings.embedder == _DEFAULT:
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
        deferred = DeferredEmbedder(f"{PRESETS[_DEFAULT]} {variant}", load)
        await deferred.settled(patience)
        return deferred
    try:
        return load()
    except EmbedderUnavailable as error:
        log.warning(
            "%s. Serving with clue recall only; what is learnt meanwhile is embedded after a restart that finds "
            "the model. HF_ENDPOINT can name a mirror, and MEMLANE_EMBEDDER a local folder.",
            str(error).rstrip("."),
        )
        return None
    except EmbedderError as error:
        raise SettingsError(f"MEMLANE_EMBEDDER is wrong: {str(error)[0].lower()}{str(error)[1:]}") from error


LITELLM = "litellm:"
_TIMEOUT = 60
_ABOUT_THE_INPUT = (400, 413, 422, 424, 500)
"""Some servers answer 500 to a text that is too long."""
_SHORTEST = 32
_HARMLESS = "Hello."

Vector: TypeAlias = list[float]


class _Refused(EmbedderError):
    def __init__(self, status: int) -> None:
        super().__init__(f"The embedding server answered {status}.")
        self.status = status


class RemoteEmbedder:
    def __init__(self, settings: Settings, upstream: Upstream) -> None:
        self._upstream, self._url, self._key = upstream, settings.embedder_url, revealed(settings.embedder_key)
        self._model = settings.embedder.removeprefix(LITELLM)
        self._library = litellm() if settings.embedder.startswith(LITELLM) else None
        self._prefixes = {True: settings.embedder_query_prefix, False: settings.embedder_passage_prefix}
        self._batch, self._longest = settings.embedder_batch, settings.embedder_characters
        self.identity = f"remote {self._model} {settings.embedder_passage_prefix}"

    async def embed(self, texts: Sequence[str], *, query: bool) -> Floats:
        """A remembered text that the server will not take gets a vector of zeros, and is found by its words alone."""
        inputs = [self._prefixes[query] + (text.strip()[: self._longest] or "-") for text in texts]
        rows: list[Vector | None] = []
        blank: Vector = []
        while some := inputs[len(rows) : len(rows) + self._batch]:
            try:
                rows += await self._ask(some)
            except _Refused as refusal:
                # If this fails too, the fault is the server's, and the job is tried again later.
                blank = [0.0] * len((await self._ask([_HARMLESS]))[0])
                rows += await self._in_pieces(some, refusal)
        if None in rows and query:
            raise EmbedderError("The embedding server refused the request's text.")
        if None in rows and should_log("refused text"):
            log.warning("The embedding server refused a text. It is recalled by its words alone.")
        try:
            return np.array([row or blank for row in rows], np.float32)
        except (ValueError, TypeError):
            raise EmbedderError("The embedding server's vectors are not lists of numbers of one size.") from None

    async def _in_pieces(self, texts: list[str], refusal: _Refused) -> list[Vector | None]:
        if len(texts) == 1:
            return [await self._shortened(texts[0])]
        rows: list[Vector | None] = []
        half, only_too_many = (len(texts) + 1) // 2, refusal.status < 500
        for some in (texts[:half], texts[half:]):
            try:
                rows += await self._ask(some)
            except _Refused as again:
                rows += await self._in_pieces(some, again)
                only_too_many = False
        if only_too_many:
            self._batch = min(self._batch, half)
        return rows

    async def _shortened(self, text: str) -> Vector | None:
        while len(text := text[: len(text) // 2]) >= _SHORTEST:
            try:
                return (await self._ask([text]))[0]
            except _Refused:
                continue
        return None

    async def _ask(self, texts: list[str]) -> list[Vector]:
        async with asyncio.timeout(_TIMEOUT):
            answer = await (self._through_litellm if self._library else self._directly)(texts)
        try:
            vectors = [entry["embedding"] for entry in sorted(answer["data"], key=lambda each: each.get("index") or 0)]
        except (KeyError, TypeError, AttributeError):
            vectors = []
        if len(vectors) != len(texts) or not all(vectors):
            raise EmbedderError("The embedding server's answer does not hold a vector for each text.")
        return vectors

    async def _directly(self, texts: list[str]) -> Any:
        headers = {"Via": VIA} | ({"Authorization": f"Bearer {self._key}"} if self._key else {})
        body = {"model": self._model, "input": texts}
        try:
            async with self._upstream.session.post(
                f"{self._url}/embeddings", json=body, headers=headers, allow_redirects=False
            ) as response:
                if response.status in _ABOUT_THE_INPUT:
                    raise _Refused(response.status)
                if response.status != 200:
                    raise EmbedderError(f"The embedding server answered {response.status}.")
                return await response.json(content_type=None)
        except (aiohttp.ClientError, ValueError) as error:
            raise EmbedderError(f"The embedding server failed: {type(error).__name__}.") from None

    async def _through_litellm(self, texts: list[str]) -> Any:
        assert self._library
        try:
            return await self._library.aembedding(model=self._model, input=texts, api_base=self._url, api_key=self._key)
        except Exception as error:
            if (status := getattr(error, "status_code", 0)) in _ABOUT_THE_INPUT:
                raise _Refused(status) from None
            raise
