"""Checks an embedder's output, and measures what its scores mean in each language."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from propcache import cached_property

from memlane_memory.errors import EmbedderError
from memlane_memory.model import digest
from memlane_memory.ports import Embedder, Floats
from memlane_memory.text.language import Language, language
from memlane_memory.throttle import should_log

log = logging.getLogger("memlane")


@dataclass(frozen=True)
class Scale:
    """The cosines that a model gives to unrelated sentences and to paraphrases. Models differ widely in both."""

    unrelated: float
    spread: float
    paraphrase: float

    def likeness(self, cosines: Floats) -> Floats:
        """0 for unrelated text and 1 for a paraphrase, whatever the model."""
        return (cosines - self.unrelated) / max(self.paraphrase - self.unrelated, 2 * self.spread)

    @cached_property
    def trust(self) -> float:
        """From 0, where the model cannot tell a paraphrase from noise, to 1."""
        return float(np.clip(((self.paraphrase - self.unrelated) / self.spread - 0.5) / 3, 0, 1))


class Vectorizer:
    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self.identity = digest(embedder.identity)[:12]
        self._scales: dict[str, asyncio.Task[Scale]] = {}

    async def vectors(self, texts: Sequence[str], *, query: bool) -> Floats:
        """Of unit length."""
        found = np.asarray(await self._embedder.embed(texts, query=query), dtype=np.float32)
        if found.ndim != 2 or len(found) != len(texts) or not np.isfinite(found).all():
            raise EmbedderError("The embedder did not answer with one finite vector for each text.")
        unit: Floats = found / np.maximum(np.linalg.norm(found, axis=1, keepdims=True), 1e-12)
        return unit

    async def scale(self, spoken: Language) -> Scale:
        code = spoken.lists.get("calibrated_as", spoken.code)
        if code not in self._scales:
            self._scales[code] = asyncio.create_task(self._calibrate(code))
            self._scales[code].add_done_callback(lambda task: self._forget_if_failed(code, task))
        return await asyncio.shield(self._scales[code])

    def close(self) -> None:
        for task in list(self._scales.values()):
            task.cancel()

    def _forget_if_failed(self, code: str, task: asyncio.Task[Scale]) -> None:
        if task.cancelled() or task.exception():
            del self._scales[code]

    async def _calibrate(self, code: str) -> Scale:
        firsts, seconds = zip(*language(code).lists["probes"], strict=True)
        async with asyncio.timeout(30):
            asked, stored = await asyncio.gather(self.vectors(firsts, query=True), self.vectors(seconds, query=False))
        cosines = asked @ stored.T
        unrelated = cosines[~np.eye(len(cosines), dtype=bool)]
        scale = Scale(float(unrelated.mean()), float(unrelated.std()) + 1e-4, float(cosines.diagonal().mean()))
        if scale.trust < 0.7 and should_log("unknown language"):
            log.warning(
                "Users write in a language that the embedder hardly knows, so recall there rests on clue words. "
                "MEMLANE_EMBEDDER=multilingual also finds paraphrases."
            )
        return scale


def quantized(vector: Floats) -> bytes:
    """One byte a dimension. Only the direction is kept."""
    return bytes(np.rint(vector * (127 / max(float(np.abs(vector).max()), 1e-12))).astype(np.int8).tobytes())
