"""Explains a block for its receipt: why each line went in, and why the nearest others did not."""

import numpy as np

from memlane_memory.recall.draft import Draft
from memlane_memory.recall.ranker import Candidates
from memlane_memory.values.chats import Reason, Recall
from memlane_memory.values.receipts import ALWAYS

_NEAR_MISSES = 5


def reasons_for(found: Recall, draft: Draft) -> list[Reason]:
    """Returns the lines that are shown, and then the misses, the nearest first."""
    reasons = _of_items(found, draft) + _of_passages(found, draft)
    return sorted(reasons, key=lambda reason: (not reason.shown, 0 if reason.shown else -reason.score))


def _of_items(found: Recall, draft: Draft) -> list[Reason]:
    items = draft.snapshot.items
    facts = draft.ranking.facts
    persona = draft.ranking.matches.persona
    if not persona or not len(items):
        return []
    shown = [number for number in found.item_ids if number in draft.items]
    standing = {item.id for item in (*persona.fixed, *persona.core)}
    missed = [number for number in draft.item_reasons if number in standing and number not in draft.items]
    nearest = [number for number in items["id"][_best_first(facts)].tolist() if number not in draft.items]

    reasons = []
    for number in dict.fromkeys([*shown, *missed, *nearest[:_NEAR_MISSES]]):
        why = draft.item_reasons.get(number, "unneeded")
        chance = draft.ranking.need * facts.share_of(int(items["id"].searchsorted(number)))
        score = 1 if why in (*ALWAYS, "core") else round(chance, 4)
        reasons.append(Reason("item", number, score, "persona", number in shown, why))
    return reasons


def _of_passages(found: Recall, draft: Draft) -> list[Reason]:
    passages = draft.snapshot.passages
    ranking = draft.ranking
    matches = ranking.matches
    offered = {
        "working": set(matches.topics.rows.tolist()) if matches.topics else set(),
        "episodic": set(matches.episodes.rows.tolist()) if matches.episodes else set(),
    }
    sources = matches.persona.sources if matches.persona else {}
    shown = passages.rows_of(found.passage_ids).tolist()
    nearest = _best_first(ranking.passages)[: len(draft.passages) + _NEAR_MISSES]
    missed = [row for row in nearest if row not in draft.passages]

    reasons = []
    for row in [*shown, *missed[:_NEAR_MISSES]]:
        memories = ["persona"] if passages["message_id"].item(row) in sources else []
        memories += [name for name, rows in offered.items() if row in rows]
        score = round(ranking.need * ranking.passages.share_of(row), 4)
        why = draft.passage_reasons.get(row, "unneeded")
        reasons.append(
            Reason("passage", passages["id"].item(row), score, " ".join(memories) or "context", row in shown, why)
        )
    return reasons


def _best_first(candidates: Candidates) -> list[int]:
    rows: list[int] = candidates.rows[np.argsort(-candidates.share)].tolist()
    return rows
