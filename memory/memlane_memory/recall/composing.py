"""Serves the four parts of a block in order: rules, the core, facts that bear on the request, and passages."""

from collections.abc import Collection, Set
from dataclasses import dataclass

import numpy as np

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.memories.persona.searching import PersonaMatches
from memlane_memory.ports import Floats, Ints
from memlane_memory.recall import block, cut_turns, last_time, overview
from memlane_memory.recall.packing import Packing
from memlane_memory.recall.query import RecallQuery
from memlane_memory.recall.ranking import Ranking
from memlane_memory.recall.reading import Reading
from memlane_memory.store.passages import Trait

_USUAL_BUDGET = 1400
_CORE = 120
_CORE_SHARE = 0.1
_FACTS_SHARE = 0.3
_SMALLEST_SHARE = 50
_SAME_THING = 0.9
_CLOSE = 0.65
_WORTH_SHOWING = 0.003
"""Of the chance that a candidate would have if all were as likely."""
_IN_DOUBT = 0.015
"""The chance that one must have when the request hardly seems to need memory."""
_LAST_TIME = 400
_OVERVIEW = 500
_MOSTLY_THERE = 0.5
_WORTH_A_SUMMARY = 6
_MISSES_BEFORE_FULL = 8


@dataclass(frozen=True)
class Source:
    """One of the user's memories, as a request reads it."""

    snapshot: Snapshot
    reading: Reading
    hidden: Set[int]
    """Messages that must not be recalled."""


def packed(source: Source, query: RecallQuery, room: int) -> Packing:
    snapshot, reading = source.snapshot, source.reading
    candidates, ranking, looks_back = reading.candidates, reading.ranking, reading.wants_last_time
    budget, matches = query.budget, candidates.persona or PersonaMatches()
    bearing = {} if looks_back else dict(zip(ranking.rows.tolist(), ranking.bearing.tolist(), strict=True))
    packing = Packing(snapshot, reading.terms, candidates, source.hidden, query.visible, room, bearing, query.cut_text)
    for item in matches.fixed:
        packing.add_items([item], "rule" if block.is_rule(item) else "pinned" if item.pinned else "locked")
    packing.for_always = room - packing.left
    packing.add_items(matches.core, "core", min(_CORE, max(_SMALLEST_SHARE, _CORE_SHARE * budget)))
    share = max(_SMALLEST_SHARE, _FACTS_SHARE * budget)
    packing.add_items([item for item, likeness in matches.nearest if likeness >= _SAME_THING], "asked", share / 2)
    # A close match of a cue shows by itself that the request needs memory.
    packing.add_items([item for item, likeness in matches.nearest if likeness >= _CLOSE], "matches", share / 2)
    if looks_back:
        _add_last_time(packing, last_time.main_passages(snapshot, query.visible, source.hidden))
    elif reading.wants_overview:
        _add_overview(packing)
    offered, close = _worth_showing(snapshot, ranking)
    of_cut = cut_turns.rank(snapshot, reading, query, query.cut, offered) if query.cut else None
    # Doubt limits the tokens, and does not shrink a budget that is small already.
    earned = int(max(packing.left, _USUAL_BUDGET) * (of_cut or ranking).earned * (0.5 if looks_back else 1))
    earned = int(min(earned, of_cut.allowance)) if of_cut else earned
    packing.unearned, packing.left = max(packing.left - earned, 0), min(packing.left, earned)
    packing.add_items([item for item, _ in matches.nearest], "matches", min(share, earned / 2) if of_cut else share)
    if len(snapshot.summaries) and ranking.earned:
        _add_nearest_summary(packing, ranking, query.cut.conversation_ids if query.cut else ())
    if of_cut and of_cut.earned:
        _add_passages(packing, of_cut.rows, of_cut.close, of_cut.own)
    else:
        _add_passages(packing, offered, close)
    packing.add_items([*(item for item, _ in matches.nearest), *matches.core], "matches")
    return packing


def _add_last_time(packing: Packing, rows: Ints) -> None:
    """Its main passages, and only a few of them if its summary can be shown."""
    end = packing.left - _LAST_TIME
    for row in rows.tolist():
        if packing.left < end or not packing.add_passage(row, 1, "last_time"):
            break
        if packing.add_summary(row):
            end = packing.left - _LAST_TIME // 4


def _add_overview(packing: Packing) -> None:
    end = packing.left - _OVERVIEW
    packing.add_items(overview.main_items(packing.snapshot, packing.terms.now), "overview", _OVERVIEW)
    for row in overview.main_passages(packing.snapshot, packing.candidates.fit).tolist():
        if packing.left < end or not packing.add_passage(row, 0, "overview"):
            break


def _add_nearest_summary(packing: Packing, ranking: Ranking, but: Collection[int]) -> None:
    """Of a longer conversation, if what the request needs is more likely in it than anywhere else."""
    conversations, first = packing.snapshot.passages["conversation_id"], int(ranking.rows[0])
    same = (conversations == conversations[first]) & (conversations[first] not in but)
    if same.sum() >= _WORTH_A_SUMMARY and ranking.relevance[same[ranking.rows]].sum() >= _MOSTLY_THERE:
        packing.add_passage(first, float(ranking.close[0]), "matches")
        packing.add_summary(first)


def _worth_showing(snapshot: Snapshot, ranking: Ranking) -> tuple[Ints, Floats]:
    """Their rows, and how close each is."""
    # A question that got a short answer is shown through that answer, which brings it along.
    after = snapshot.layout.neighbours(ranking.rows, 1)
    answered = (after >= 0) & (snapshot.passages["traits"][after] & Trait.SHORT_ANSWER.value > 0)
    wanted = ranking.relevance >= _WORTH_SHOWING / max(len(ranking.rows), 1) + _IN_DOUBT * (1 - ranking.earned) ** 2
    wanted &= ranking.earned > 0
    return np.where(answered, after, ranking.rows)[wanted], ranking.close[wanted]


def _add_passages(packing: Packing, rows: Ints, closeness: Floats, cut: Set[int] = frozenset()) -> None:
    misses = 0
    for row, close in zip(rows.tolist(), closeness.tolist(), strict=True):
        misses += not packing.add_passage(row, close, "cut" if row in cut else "matches")
        if misses > _MISSES_BEFORE_FULL:
            break
