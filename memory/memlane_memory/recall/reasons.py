"""Explains a block, for its receipt."""

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.model import Reason, Recall
from memlane_memory.recall.ranking import Ranking
from memlane_memory.recall.signals import Candidates

_NEAR_MISSES = 5
_LOOKED_AT = 40


def reasons_for(found: Recall, snapshot: Snapshot, candidates: Candidates, ranking: Ranking) -> list[Reason]:
    items = filter(None, map(snapshot.item, found.item_ids))
    reasons = [Reason("item", item.id, round(item.importance, 2), "persona", True) for item in items]
    shown, missed = dict.fromkeys(found.passage_ids), 0
    rows = ranking.rows[: len(shown) + _LOOKED_AT]
    near = set(candidates.working.rows.tolist()) if candidates.working else ()
    clued = set(candidates.episodic.rows.tolist()) if candidates.episodic else ()
    sources = candidates.persona.sources if candidates.persona else ()
    columns = rows, snapshot.passages["id"][rows], snapshot.passages["message_id"][rows], ranking.worth.round(4)
    for row, passage_id, message_id, worth in zip(*(column.tolist() for column in columns), strict=False):
        if (is_shown := passage_id in shown) or (missed := missed + 1) <= _NEAR_MISSES:
            offering = "persona " * (message_id in sources) + "working " * (row in near) + "episodic" * (row in clued)
            reasons.append(Reason("passage", passage_id, worth, offering or "context", is_shown))
            shown.pop(passage_id, None)
    return reasons + [Reason("passage", passage_id, 0, "context", True) for passage_id in shown]
