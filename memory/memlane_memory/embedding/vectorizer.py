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
_PLAIN_WORDS = (
    "thing", "time", "way", "people", "year", "world", "life", "hand",
    "part", "place", "case", "point", "fact", "number", "group", "table",
)  # fmt: skip
"""Unrelated words. The mean of their vectors is the direction that marks a text as a single word."""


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
        """Measures a scale from pairs of paraphrases: each row of `asked` goes with the same row of `stored`."""
        cosines = asked @ stored.T
        off_diagonal = cosines[~np.eye(len(cosines), dtype=bool)]
        return cls(
            unrelated=float(off_diagonal.mean()),
            spread=float(off_diagonal.std()) + 1e-4,
            paraphrase=float(cosines.diagonal().mean()),
            fingerprint=fingerprint,
        )

    def likeness(self, cosines: Floats) -> Floats:
        """Returns the cosines rescaled so that unrelated text has 0 and a paraphrase has 1, whatever the model."""
        return (cosines - self.unrelated) / self._range

    def cosine_at(self, likeness: float) -> float:
        return self.unrelated + likeness * self._range

    @cached_property
    def _range(self) -> float:
        return max(self.paraphrase - self.unrelated, 2 * self.spread)

    @cached_property
    def trust(self) -> float:
        """How well the model tells a paraphrase from noise, from 0 (not at all) to 1."""
        separation = (self.paraphrase - self.unrelated) / self.spread
        return float(np.clip((separation - 0.5) / 3, 0, 1))


@dataclass(frozen=True)
class Subjects:
    """Compares a search with texts by its subject alone.

    Much of a vector tells only whether its text is a word or a sentence. So "dog" is nearer to "yes" than to a sentence
    about a beagle, until those two directions are taken out of it.
    """

    forms: Floats
    """The directions of a word and of a sentence, as orthonormal rows."""
    scale: Scale
    """The scale for vectors without them."""

    @classmethod
    def measured(cls, words: Floats, asked: Floats, stored: Floats, fingerprint: Floats) -> "Subjects":
        """Measures the directions on unrelated words and sentences. The rest is as for `Scale.measured`."""
        means = np.stack([words.mean(axis=0), asked.mean(axis=0)])
        forms = np.linalg.qr(means.T).Q.T
        return cls(forms, Scale.measured(_without(asked, forms), stored, fingerprint))

    def of(self, vector: Floats) -> Floats:
        """Returns the vector's subject: what is left of it without the directions of a word and of a sentence."""
        return _without(vector, self.forms)


class Vectorizer:
    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self.name = digest(embedder.identity)[:12]
        self._scales: dict[str, asyncio.Task[Scale]] = {}
        self._subjects: dict[Scale, Subjects] = {}
        self.sizes = (0, 0)
        """The dimensions of the first vectors that were made under this name, and of the latest."""
        self.resized = asyncio.Event()

    @property
    def identity(self) -> str:
        """The name that vectors are stored under. It changes if their size does.

        A server may put another model behind the same name, at any time.
        """
        first, latest = self.sizes
        return self.name if latest == first else digest(self.name, str(latest))[:12]

    async def vectors(self, texts: Sequence[str], *, query: bool) -> Floats:
        """Returns a vector of unit length for each text."""
        vectors = np.asarray(await self._embedder.embed(texts, query=query), dtype=np.float32)
        if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise EmbedderError("The embedder did not answer with one finite vector for each text.")

        size = vectors.shape[1]
        first_size, latest_size = self.sizes
        if size != latest_size:
            # A new size means another model, to which the scales measured so far do not apply.
            self._scales = {code: task for code, task in self._scales.items() if not task.done()}
            self.sizes = (first_size or size, size)
            self.resized.set()
        return unit(vectors)

    async def scale(self, spoken: Language) -> Scale:
        code = spoken.lists.get("calibrated_as", spoken.code)
        if code not in self._scales:
            self._scales[code] = asyncio.create_task(self._calibrate(code))
            self._scales[code].add_done_callback(lambda task: self._forget_if_failed(code, task))
        return await asyncio.shield(self._scales[code])

    @property
    def any_scale(self) -> Scale | None:
        """A scale that has been measured already, in whatever language."""
        for task in self._scales.values():
            if task.done() and not task.cancelled() and not task.exception():
                return task.result()
        return None

    def subjects(self, scale: Scale) -> Subjects:
        """Returns the `Subjects` that were measured together with one of this embedder's scales."""
        return self._subjects[scale]

    def close(self) -> None:
        for task in list(self._scales.values()):
            task.cancel()

    def _forget_if_failed(self, code: str, task: asyncio.Task[Scale]) -> None:
        if task.cancelled() or task.exception():
            del self._scales[code]

    async def _calibrate(self, code: str) -> Scale:
        firsts, seconds = zip(*language(code).lists["probes"], strict=True)
        async with asyncio.timeout(30):
            queries, stored = await asyncio.gather(
                self.vectors([*firsts, *_PLAIN_WORDS, _FINGERPRINT], query=True), self.vectors(seconds, query=False)
            )
        asked, words = np.split(queries[:-1], [len(firsts)])
        fingerprint = queries[-1]
        scale = Scale.measured(asked, stored, fingerprint)
        self._subjects[scale] = Subjects.measured(words, asked, stored, fingerprint)
        return scale


def unit(vectors: Floats) -> Floats:
    """Returns the vectors scaled to unit length."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    scaled: Floats = vectors / np.maximum(lengths, 1e-12)
    return scaled


def _without(vectors: Floats, directions: Floats) -> Floats:
    return unit(vectors - vectors @ directions.T @ directions)


def quantized(vector: Floats) -> bytes:
    """Returns the vector at one byte a dimension. Only its direction is kept."""
    largest = max(float(np.abs(vector).max()), 1e-12)
    codes = np.rint(vector * (127 / largest)).astype(np.int8)
    return bytes(codes.tobytes())
