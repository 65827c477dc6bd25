"""Serves the four parts of a block in order: rules, the core, facts that bear on the request, and passages."""

from collections.abc import Set
from dataclasses import dataclass, replace

import numpy as np

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.memories.persona.searching import PersonaMatches
from memlane_memory.memories.terms import SearchTerms
from memlane_memory.model import Recall
from memlane_memory.ports import Ints
from memlane_memory.recall import block
from memlane_memory.recall.packing import Packing
from memlane_memory.recall.privacy import HARMLESS, private_passages
from memlane_memory.recall.query import RecallQuery
from memlane_memory.recall.ranking import Ranking
from memlane_memory.recall.reasons import reasons_for
from memlane_memory.recall.signals import Candidates
from memlane_memory.reports import ALWAYS
from memlane_memory.store.passages import Trait
from memlane_memory.text.tokens import count_tokens

_FRAME = 38
_HANDOVER = 12
_CORE = 120
_CORE_SHARE = 0.1
_FACTS_SHARE = 0.3
_SMALLEST_SHARE = 50
_SAME_THING = 0.9
_WORTH_SHOWING = 1e-4
_LAST_TIME = 400
_MISSES_BEFORE_FULL = 8


@dataclass(frozen=True)
class LastTime:
    rows: Ints
    summary: str = ""


def compose(
    snapshot: Snapshot,
    terms: SearchTerms,
    query: RecallQuery,
    hidden: Set[int],
    candidates: Candidates,
    ranking: Ranking,
    last_time: LastTime | None = None,
) -> Recall:
    budget, matches = query.budget, candidates.persona or PersonaMatches()
    bare = query.turn.steered or budget < 10 * _HANDOVER
    bearing = {} if last_time else dict(zip(ranking.rows.tolist(), ranking.bearing.tolist(), strict=True))
    room = budget - _FRAME - _HANDOVER * (not bare)
    packing = Packing(snapshot, terms, candidates, hidden, query.visible, room, bearing)
    for item in matches.fixed:
        packing.add_items([item], "rule" if block.is_rule(item) else "pinned")
    packing.add_items(matches.core, "core", min(_CORE, max(_SMALLEST_SHARE, _CORE_SHARE * budget)))
    share = max(_SMALLEST_SHARE, _FACTS_SHARE * budget)
    packing.add_items([item for item, likeness in matches.nearest if likeness >= _SAME_THING], "asked", share / 2)
    summary = _add_last_time(packing, last_time) if last_time else ""
    packing.left = int(packing.left * ranking.earned * (0.5 if last_time else 1))
    packing.add_items([item for item, _ in matches.nearest], "matches", share * ranking.earned)
    _add_passages(packing, ranking)
    packing.add_items([*(item for item, _ in matches.nearest), *matches.core], "matches")
    found = _written(packing, query, summary, bare)
    left_out = {"pinned": "over-budget"} if any(why == "no_room" for why in packing.why.values()) else {}
    return replace(found, failed=left_out, reasons=reasons_for(found, packing, ranking))


def _add_last_time(packing: Packing, last_time: LastTime) -> str:
    """Its summary, unless that may tell of something private. Otherwise its main passages."""
    cost = count_tokens(last_time.summary) + 5
    private = private_passages(packing.snapshot, packing.candidates.fit)[last_time.rows].max(initial=0) > HARMLESS
    summary = last_time.summary if not private and cost <= packing.left else ""
    packing.left -= cost * bool(summary)
    end = packing.left - _LAST_TIME // (4 if summary else 1)
    for row in last_time.rows.tolist():
        if packing.left < end or not packing.add_passage(row, 1, "last_time"):
            break
    return summary


def _add_passages(packing: Packing, ranking: Ranking) -> None:
    snapshot, misses = packing.snapshot, 0
    # A question that got a short answer is shown through that answer, which brings it along.
    after = snapshot.layout.neighbours(ranking.rows, 1)
    answered = (after >= 0) & (snapshot.passages["traits"][after] & Trait.SHORT_ANSWER.value > 0)
    wanted = ranking.relevance >= _WORTH_SHOWING
    rows = np.where(answered, after, ranking.rows)[wanted]
    for row, close in zip(rows.tolist(), ranking.close[wanted].tolist(), strict=True) if ranking.earned else ():
        misses += not packing.add_passage(row, close, "matches")
        if misses > _MISSES_BEFORE_FULL:
            break


def _written(packing: Packing, query: RecallQuery, summary: str, bare: bool) -> Recall:
    passages = packing.snapshot.passages
    shown = set(passages.rows_of(query.shown.passage_ids).tolist())
    lines = {row: line for row, line in packing.lines.items() if row not in shown}
    items = [item for item, _ in packing.items.values() if item.id not in query.shown.item_ids]
    # The packing's costs are close estimates. The budget is a promise, so the finished block is counted.
    while items or lines:
        text, tokens = block.write(packing.terms.today, items, lines.values(), summary, bare=bare)
        if tokens <= query.budget:
            passage_ids = tuple(passages["id"][list(lines)].tolist())
            return Recall(block=text, tokens=tokens, passage_ids=passage_ids, item_ids=tuple(item.id for item in items))
        if lines:
            lines.popitem()
        elif packing.why["item", (item_id := items.pop().id)] in ALWAYS:
            packing.why["item", item_id] = "no_room"
        summary = summary if lines else ""
    return Recall()
