"""Orders the candidates by what they are worth per token, and decides how many tokens the request has earned."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import TypeAlias

import numpy as np

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.ports import Floats, Ints
from memlane_memory.recall.request import Request
from memlane_memory.recall.signals import Offers, gather

Weights: TypeAlias = Mapping[str, Mapping[str, float]]
"""Two sets, by signal: `semantic` for an embedder that knows the request's language, and `lexical` for none."""

_IMPERSONAL_TOKENS = 150


@dataclass(frozen=True)
class Ranking:
    rows: Ints
    close: Floats
    """How closely each matches the request by itself: about 1 for the same words or a paraphrase."""
    most_tokens: float = np.inf


@cache
def fitted_weights() -> Weights:
    return tomllib.loads(files(__package__).joinpath("weights.toml").read_text(encoding="utf-8"))


def trust_in_meaning(offers: Offers) -> float:
    return offers.working.meaning.scale.trust if offers.working else 0


def rank(snapshot: Snapshot, request: Request, offers: Offers, weights: Weights) -> Ranking:
    rows, signals = gather(snapshot, request, offers)
    if not len(rows):
        return Ranking(rows, np.zeros(0))
    trust, semantic, lexical = trust_in_meaning(offers), weights["semantic"], weights["lexical"]
    blend = [trust * semantic.get(name, 0) + (1 - trust) * lexical.get(name, 0) for name in signals]
    # The weights give the log-odds that a passage is needed, so this is the log of its worth per token.
    worth = np.array(blend) @ np.array(list(signals.values())) - signals["length"]
    rows = rows[np.argsort(-worth, kind="stable")]
    close = _closeness(snapshot, offers, rows)
    if request.personal or close.max() > 0.7:
        return Ranking(rows, close)
    return Ranking(rows[close > 0.35], close[close > 0.35], _IMPERSONAL_TOKENS)


def _closeness(snapshot: Snapshot, offers: Offers, rows: Ints) -> Floats:
    close: Floats = np.zeros(len(rows))
    if offers.episodic:
        close = np.maximum(offers.episodic.exact[rows], offers.episodic.loose[rows])
    if offers.working:
        meaning = offers.working.meaning
        likeness = meaning.scale.likeness(snapshot.passages.cosines(meaning.vector, rows))
        close = np.maximum(close, likeness * meaning.scale.trust)
    return close
