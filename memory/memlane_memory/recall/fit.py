"""All of recall that is fitted, as bench/fit_recall.py writes it into fits/: one file for each known embedder."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, Literal, TypeAlias

import numpy as np

from memlane_memory.embedding.vectorizer import Scale, unit
from memlane_memory.index.column_table import ColumnTable
from memlane_memory.memories.terms import Meaning
from memlane_memory.ports import Floats

Signals: TypeAlias = dict[str, Any]
"""By name, a number or a column of them."""
Quality: TypeAlias = Literal[
    "personal", "advice", "last_time", "overview", "follow_up", "small_talk", "private", "taste", "withdraws", "chatty"
]
"""What can be read from a vector. The first five are of a request, and the rest of anything that a person says.

`chatty` alone is no log-odds: it is the cosine with what all short messages in the first person have in common.
"""

UNREAD = -3.0
"""The log-odds of a quality where there is no vector, or nothing to read it with."""
_SAME_MODEL = 0.97


@dataclass(frozen=True)
class Linear:
    """Log-odds from signals, with weights for an embedder that knows the language, and for none."""

    semantic: Mapping[str, float]
    lexical: Mapping[str, float]

    def __call__(self, signals: Signals, trust: float) -> Any:
        blend = [trust * self.semantic.get(name, 0) + (1 - trust) * self.lexical.get(name, 0) for name in signals]
        return np.array(blend) @ np.array(list(signals.values()))


@dataclass(frozen=True, eq=False)
class Fit:
    ranking: Linear
    """Which passage a request needs, if it needs any."""
    need: Linear
    """Whether it needs any."""
    bearing: Linear
    """Whether it bears on a private one."""
    directions: Mapping[str, tuple[Floats, float]] = field(default_factory=dict)
    """By quality, with the offset that makes log-odds of a vector's product with it."""
    fingerprint: Floats | None = None
    multilingual: bool = False
    commonplace: Floats | None = None
    """The directions in which chat messages lie whatever they are about, each as long as it should be damped."""

    def sharpened(self, meaning: Meaning) -> Meaning:
        """To search by. Left as it is, a short message is near every other short message."""
        if self.commonplace is None:
            return meaning
        return Meaning(_damped(meaning.vector, self.commonplace), _sharpened_scale(self, meaning.scale))

    def of_vector(self, quality: Quality, vector: Floats) -> float:
        direction, offset = self.directions.get(quality, (None, UNREAD))
        return offset if direction is None else float(vector @ direction) + offset

    def of_rows(self, quality: Quality, table: ColumnTable) -> Floats:
        if quality not in self.directions:
            return np.full(len(table), UNREAD)
        direction, offset = self.directions[quality]
        return np.where(table.scales > 0, table.along(direction) + offset, UNREAD)


def _damped(vectors: Floats, directions: Floats) -> Floats:
    return unit(vectors - vectors @ directions.T @ directions)


@lru_cache(256)
def _sharpened_scale(fit: Fit, scale: Scale) -> Scale:
    asked, stored = scale.probes
    assert fit.commonplace is not None
    return Scale.measured(_damped(asked, fit.commonplace), stored, scale.fingerprint, scale.trust)


def chance(log_odds: Any) -> Any:
    return 0.5 + 0.5 * np.tanh(0.5 * log_odds)


@lru_cache(64)
def fit_for(scale: Scale | None) -> Fit:
    """An embedder that has no fit of its own gets one that reads nothing from single vectors."""
    for fit in _fits().values():
        ours = fit.fingerprint
        if (
            scale
            and ours is not None
            and len(ours) == len(scale.fingerprint)
            and ours @ scale.fingerprint > _SAME_MODEL
        ):
            return fit
    return _fits()["other"]


def read_fit(data: Mapping[str, Any]) -> Fit:
    directions = {name: (np.array(each[1:], np.float32), each[0]) for name, each in data["directions"].items()}
    ranking, need, bearing = (Linear(**data[name]) for name in ("ranking", "need", "bearing"))
    fingerprint, commonplace = (
        np.array(data[name], np.float32) if data.get(name) else None for name in ("fingerprint", "commonplace")
    )
    return Fit(ranking, need, bearing, directions, fingerprint, data["multilingual"], commonplace)


@cache
def _fits() -> dict[str, Fit]:
    found = (file for file in (files(__package__) / "fits").iterdir() if file.name.endswith(".json"))
    return {file.name.removesuffix(".json"): read_fit(json.loads(file.read_bytes())) for file in found}
