"""Orders the candidates by what they are worth per token, and decides how many tokens the request has earned."""

from dataclasses import dataclass

import numpy as np

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.ports import Floats, Ints
from memlane_memory.recall.request import Request
from memlane_memory.recall.signals import Offers, candidates, signals

_WEIGHTS = {"words": 2.5, "meaning": 1.0, "only_asks": -1, "preference": 2, "speaker": 2, "by_user": 1.5, "length": 1}
_IMPERSONAL_TOKENS = 150


@dataclass(frozen=True)
class Ranking:
    rows: Ints
    close: Floats
    """How closely each matches the request by itself: about 1 for the same words or a paraphrase."""
    most_tokens: float = np.inf


def rank(snapshot: Snapshot, request: Request, offers: Offers) -> Ranking:
    rows = candidates(snapshot, offers)
    if not len(rows):
        return Ranking(rows, np.zeros(0))
    found = signals(snapshot, request, offers, rows)
    scores = sum(weight * found[name] for name, weight in _WEIGHTS.items())
    rows = rows[np.argsort(np.log(snapshot.passages["tokens"][rows] + 4.0) - scores, kind="stable")]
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
