"""Explains a block, for its receipt."""

from memlane_memory.model import Reason, Recall
from memlane_memory.recall.packing import Packing
from memlane_memory.recall.ranking import Ranking

_NEAR_MISSES = 5
_LOOKED_AT = 40


def reasons_for(found: Recall, packing: Packing, ranking: Ranking) -> list[Reason]:
    return _of_items(found, packing) + _of_passages(found, packing, ranking)


def _of_items(found: Recall, packing: Packing) -> list[Reason]:
    whys = {number: why for (kind, number), why in packing.why.items() if kind == "item"}
    missed = [number for number, why in whys.items() if why in ("no_room", "private")]
    items = filter(None, map(packing.snapshot.item, [*(each for each in found.item_ids if each in whys), *missed]))
    return [Reason("item", i.id, round(i.importance, 2), "persona", i.id in found.item_ids, whys[i.id]) for i in items]


def _of_passages(found: Recall, packing: Packing, ranking: Ranking) -> list[Reason]:
    candidates, passages = packing.candidates, packing.snapshot.passages
    shown = passages.rows_of(found.passage_ids).tolist()
    chances = dict(
        zip(ranking.rows[: len(shown) + _LOOKED_AT].tolist(), ranking.relevance.round(4).tolist(), strict=False)
    )
    near = set(candidates.working.rows.tolist()) if candidates.working else ()
    clued = set(candidates.episodic.rows.tolist()) if candidates.episodic else ()
    sources = candidates.persona.sources if candidates.persona else ()
    missed = [row for row in chances if row not in packing.lines][:_NEAR_MISSES]
    reasons = []
    for row in [*shown, *missed]:
        of_persona = int(passages["message_id"][row]) in sources
        offering = "persona " * of_persona + "working " * (row in near) + "episodic" * (row in clued)
        why = packing.why.get(("passage", row), "no_room" if ranking.earned == 1 and packing.left < 50 else "unneeded")
        number = int(passages["id"][row])
        reasons.append(Reason("passage", number, chances.get(row, 0), offering or "context", row in shown, why))
    return reasons
