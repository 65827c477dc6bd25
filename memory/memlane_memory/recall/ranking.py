"""Orders the candidates by what they are worth per token, and decides how many tokens the request has earned."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import TypeAlias

import numpy as np

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.memories.terms import SearchTerms
from memlane_memory.ports import Floats, Ints
from memlane_memory.recall.signals import Candidates, Signals, gather
from memlane_memory.text.dates import DAY

Weights: TypeAlias = Mapping[str, Mapping[str, float]]
"""Two sets, by signal: `semantic` for an embedder that knows the request's language, and `lexical` for none."""

_MATCH = (0.47, 0.75)
"""Between these, a request that is not worded as personal earns from none to all of its budget."""
_MATCH_IF_UNMARKED = (0.25, 0.5)
_LEAST_TOKENS = 120
_TOPIC = 6.0
"""Not fitted, because the fit runs without an extractor and so meets no named topic."""
_RECENCY = 0.4
_HALF_LIFE = 90 * DAY


@dataclass(frozen=True)
class Ranking:
    rows: Ints
    close: Floats
    """How closely each matches the request by itself: about 1 for the same words or a paraphrase."""
    worth: Floats
    """Per token, with the best at 1."""
    earned: float = 1
    """The share of the budget that passages may take."""

    def allowance(self, budget: int) -> int:
        return min(budget, max(_LEAST_TOKENS, int(self.earned * budget)))


@cache
def fitted_weights() -> Weights:
    return tomllib.loads(files(__package__).joinpath("weights.toml").read_text(encoding="utf-8"))


def rank(snapshot: Snapshot, terms: SearchTerms, candidates: Candidates, weights: Weights) -> Ranking:
    rows, signals = gather(snapshot, terms, candidates)
    if not len(rows):
        return Ranking(rows, np.zeros(0), np.zeros(0))
    trust, semantic, lexical = candidates.trust, weights["semantic"], weights["lexical"]
    blend = [trust * semantic.get(name, 0) + (1 - trust) * lexical.get(name, 0) for name in signals]
    # The weights give the log-odds that a passage is needed. They already favour short ones, so half of the log of
    # its cost is enough to make this its worth per token.
    worth = np.array(blend) @ np.array(list(signals.values())) - signals["length"] / 2
    worth += _TOPIC * trust * signals.get("topic", 0)
    age = np.maximum(terms.now - snapshot.passages["created_at"][rows], 0)
    worth += _RECENCY * 0.5 ** (age / _HALF_LIFE)
    order = np.argsort(-worth, kind="stable")
    words, meaning = (each[order] for each in _matches(snapshot, candidates, rows, signals))
    rows, worth = rows[order], np.exp(worth[order] - worth.max())
    close = np.maximum(words, trust * meaning)
    if terms.small_talk:
        return Ranking(rows, close, worth, 0)
    if terms.personal or (terms.unmarked and trust < 0.5):
        return Ranking(rows, close, worth)
    # One shared word or one near vector happens by chance. Both together seldom do.
    match = 0.7 * trust * meaning.max() + (1 - 0.7 * trust) * words.max() - 0.1 * ("task" in terms.cues)
    earned = float(np.interp(match, _MATCH_IF_UNMARKED if terms.unmarked else _MATCH, (0, 1))) ** 2
    return Ranking(rows, close, worth, earned)


def _matches(snapshot: Snapshot, candidates: Candidates, rows: Ints, signals: Signals) -> tuple[Floats, Floats]:
    words = meaning = np.zeros(len(rows))
    if candidates.episodic:
        words = (candidates.episodic.exact[rows] + candidates.episodic.loose[rows]) / 2
    if (topics := candidates.working) and "meaning" in signals:
        likeness = topics.meaning.scale.likeness(signals["meaning"] * topics.spread + topics.mean)
        meaning = np.where(snapshot.passages.scales[rows] > 0, likeness, 2 * words)
        meaning = np.maximum(meaning, signals.get("topic", 0))
    return words, meaning
