"""Brings back the turns that a window has cut from the conversation under way.

The fitted ranking expects many short conversations, and what the user told in them. Here there is one long one, and the
model would have seen both sides of it. So its passages are ranked again, by their own match and that of their stretch.
"""

from collections.abc import Set
from dataclasses import dataclass

import numpy as np

from memlane_memory.index.column_table import best
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.memories.terms import SearchTerms
from memlane_memory.ports import Floats, Ints
from memlane_memory.recall.query import CutTurns, RecallQuery
from memlane_memory.recall.ranking import closeness
from memlane_memory.recall.reading import Reading
from memlane_memory.store.passages import Trait
from memlane_memory.text.sentences import is_question, sentences_of

_WORDS = 3
_WORDS_NEARBY = 6
_FIRST_PERSON = 0.5
_STRETCHES = {2: 1, 12: 0.7}
"""The weight of the passages up to so many places away."""
_OFFERED = 300
_FITTED = 0.4
_LEAST_OWN = 0.15
_RANK_OFFSET = 5
_CLOSE = (0.4, 0.8)
_EARNED = (0, 0.5)
"""The share of its budget that a match so close earns, however little the request seems to need memory."""
_LEADING = 10
_UNDER_WAY = 4
"""If so many of the leading matches are still in the window, the request goes on with what the model can see."""
_LEAST_ALLOWANCE = 80
_SHORT_REQUEST = 2


@dataclass(frozen=True)
class CutRanking:
    rows: Ints
    close: Floats
    own: Set[int]
    """Those of them that are from this conversation."""
    earned: float
    allowance: float
    """The most tokens for what is recalled by relevance."""


def asks_back(text: str, terms: SearchTerms) -> bool:
    """Whether getting an answer is all that it is for. Most turns of a chat tell something as well."""
    sentences = sentences_of(text)
    if "asks_assistant" in terms.cues or ("looks_back" in terms.cues and len(sentences) <= _SHORT_REQUEST):
        return True
    return all(is_question(sentence, terms.language) for sentence in sentences)


def rank(snapshot: Snapshot, reading: Reading, query: RecallQuery, cut: CutTurns, wanted: Ints) -> CutRanking:
    """Merges the conversation's best passages with the `wanted` ones of the fitted ranking."""
    ranking, order, texts = reading.ranking, snapshot.layout.order, snapshot.passages["text"]
    is_own = np.isin(snapshot.passages["conversation_id"], cut.conversation_ids)
    own = order[is_own[order]] if len(ranking.rows) else order[:0]
    own = own[best(_scores(snapshot, reading, own), _OFFERED)] if len(own) else own
    cut_away = [row for row in own[:_LEADING].tolist() if texts[row] not in query.visible]
    nearest = closeness(snapshot, reading.candidates, np.array(cut_away, np.int64)).max(initial=0)
    is_under_way = len(own[:_LEADING]) - len(cut_away) >= _UNDER_WAY

    share = ranking.relevance[is_own[ranking.rows]].sum() / max(ranking.relevance.sum(), 1e-9)
    fused = np.zeros(len(is_own))
    fused[own] = max(share, _LEAST_OWN) / (_RANK_OFFSET + np.arange(len(own)))
    fused[wanted] += _FITTED / (_RANK_OFFSET + np.arange(len(wanted)))
    rows = np.flatnonzero(fused)
    rows = rows[best(fused[rows], len(rows))]
    is_urgent = not is_under_way and asks_back(query.turn.text, reading.terms)
    return CutRanking(
        rows,
        closeness(snapshot, reading.candidates, rows),
        set(rows[is_own[rows]].tolist()),
        max(ranking.earned, float(np.interp(nearest, _CLOSE, _EARNED))),
        np.inf if is_urgent else max(cut.allowance - query.shown.tokens, _LEAST_ALLOWANCE),
    )


def _scores(snapshot: Snapshot, reading: Reading, rows: Ints) -> Floats:
    """The rows are in reading order."""
    candidates, scores = reading.candidates, np.zeros(len(rows))
    if episodes := candidates.episodic:
        scores += _WORDS * (episodes.exact[rows] + episodes.loose[rows]) + _WORDS_NEARBY * episodes.nearby[rows]
    if candidates.working:
        scores += candidates.trust * candidates.working.standardised(snapshot, rows)
    around = sum(weight * _smoothed(scores, reach) for reach, weight in _STRETCHES.items())
    found: Floats = scores + around + _FIRST_PERSON * (snapshot.passages["traits"][rows] & Trait.FIRST_PERSON.value > 0)
    return found


def _smoothed(scores: Floats, reach: int) -> Floats:
    weights = np.hanning(2 * reach + 3)[1:-1]
    return np.convolve(scores, weights / weights.sum())[reach:-reach]
