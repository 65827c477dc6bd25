"""Checks an embedder's output, and measures what its scores mean in each language."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from propcache import cached_property

from memlane_memory.errors import EmbedderError
from memlane_memory.protocols import Embedder, Floats
from memlane_memory.text.language import Language, language
from memlane_memory.values.chats import digest

_FINGERPRINT = "The last ferry leaves at nine."


@dataclass(frozen=True)
class Scale:
    """The cosines that a model gives to unrelated sentences and to paraphrases. Models differ widely in both."""

    unrelated: float
    spread: float
    paraphrase: float
    fingerprint: Floats = field(compare=False)
    """The vector of one fixed sentence, by which a model is known under any name and on any server."""

    @classmethod
    def measured(cls, asked: Floats, stored: Floats, fingerprint: Floats) -> "Scale":
        cosines = asked @ stored.T
        unrelated, alike = cosines[~np.eye(len(cosines), dtype=bool)], float(cosines.diagonal().mean())
        spread = float(unrelated.std()) + 1e-4
        return cls(float(unrelated.mean()), spread, alike, fingerprint)

    def likeness(self, cosines: Floats) -> Floats:
        """0 for unrelated text and 1 for a paraphrase, whatever the model."""
        return (cosines - self.unrelated) / self._range

    def cosine_at(self, likeness: float) -> float:
        return self.unrelated + likeness * self._range

    @cached_property
    def _range(self) -> float:
        return max(self.paraphrase - self.unrelated, 2 * self.spread)

    @cached_property
    def trust(self) -> float:
        """From 0, where the model cannot tell a paraphrase from noise, to 1."""
        return float(np.clip(((self.paraphrase - self.unrelated) / self.spread - 0.5) / 3, 0, 1))


class Vectorizer:
    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self.name = digest(embedder.identity)[:12]
        self._scales: dict[str, asyncio.Task[Scale]] = {}
        self.sizes = (0, 0)
        """Of the first vectors that were made under this name, and of the latest."""
        self.resized = asyncio.Event()

    @property
    def identity(self) -> str:
        """A server may put another model behind the same name, at any time."""
        first, latest = self.sizes
        return self.name if latest == first else digest(self.name, str(latest))[:12]

    async def vectors(self, texts: Sequence[str], *, query: bool) -> Floats:
        """Of unit length."""
        found = np.asarray(await self._embedder.embed(texts, query=query), dtype=np.float32)
        if found.ndim != 2 or len(found) != len(texts) or not np.isfinite(found).all():
            raise EmbedderError("The embedder did not answer with one finite vector for each text.")
        if (size := found.shape[1]) != self.sizes[1]:
            self._scales = {code: task for code, task in self._scales.items() if not task.done()}
            self.sizes = (self.sizes[0] or size, size)
            self.resized.set()
        return unit(found)

    async def scale(self, spoken: Language) -> Scale:
        code = spoken.lists.get("calibrated_as", spoken.code)
        if code not in self._scales:
            self._scales[code] = asyncio.create_task(self._calibrate(code))
            self._scales[code].add_done_callback(lambda task: self._forget_if_failed(code, task))
        return await asyncio.shield(self._scales[code])

    @property
    def any_scale(self) -> Scale | None:
        """A scale that has been measured already, in whatever language."""
        done = (task for task in self._scales.values() if task.done() and not task.cancelled())
        return next((task.result() for task in done if not task.exception()), None)

    def close(self) -> None:
        for task in list(self._scales.values()):
            task.cancel()

    def _forget_if_failed(self, code: str, task: asyncio.Task[Scale]) -> None:
        if task.cancelled() or task.exception():
            del self._scales[code]

    async def _calibrate(self, code: str) -> Scale:
        firsts, seconds = zip(*language(code).lists["probes"], strict=True)
        async with asyncio.timeout(30):
            asked, stored = await asyncio.gather(
                self.vectors([*firsts, _FINGERPRINT], query=True), self.vectors(seconds, query=False)
            )
        return Scale.measured(asked[:-1], stored, asked[-1])


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return scaled


def quantized(vector: Floats) -> bytes:
    """One byte a dimension. Only the direction is kept."""
    return bytes(np.rint(vector * (127 / max(float(np.abs(vector).max()), 1e-12))).astype(np.int8).tobytes())
