"""What a block gets whatever the ranking says: fixed items, rules, the core, and what safety needs."""

import numpy as np

from memlane_memory.index.column_table import best
from memlane_memory.recall.clause_risks import is_medicine
from memlane_memory.recall.draft import Draft
from memlane_memory.reports import Why
from memlane_memory.store.items import VITAL, Item
from memlane_memory.text.private_terms import has_private_term

_CORE = 110
_CORE_SENTENCES = 48
_CORE_SHARE = 0.15
_SMALLEST_CORE = 50
_MEDICINES = 5


def add_standing(draft: Draft) -> None:
    """Adds locked and pinned items, then rules, then the core."""
    persona = draft.ranking.matches.persona
    if not persona:
        return
    query = draft.query
    room = draft.left
    for item in persona.fixed:
        if item.fixed or not query.only_essentials:
            draft.add_item(item, _why_always(item))
    draft.tokens_for_always = room - draft.left

    core = persona.vital if query.only_essentials else persona.core
    floor = draft.left - min(_CORE, max(_SMALLEST_CORE, _CORE_SHARE * query.budget))
    draft.add_items([item for item in core if item.origin != "verbatim"], "core", draft.left - floor)
    # Word lists keep whole sentences, which can be long and often say the same.
    sentences = [item for item in core if item.origin == "verbatim"]
    sentences.sort(key=lambda item: (item.importance < VITAL, item.tokens))
    draft.add_items(sentences, "core", min(draft.left - floor, _CORE_SENTENCES))


def _why_always(item: Item) -> Why:
    if item.is_followed:
        return "rule"
    return "pinned" if item.pinned else "locked"


def add_medicines(draft: Draft) -> None:
    """Adds what the user takes, private or not, to a request that asks about taking something else."""
    snapshot = draft.snapshot
    persona = draft.ranking.matches.persona
    privacy = draft.disclosure.privacy
    if persona and len(snapshot.items):
        holds = snapshot.items["current"] & (snapshot.items["expires_at"] > draft.terms.now)
        rows = np.flatnonzero(persona.is_fact & holds)
        odds = privacy.fit.label_of_rows("medicine", snapshot.items)[rows]
        likeliest = best(odds, _MEDICINES)
        for item, own in zip(snapshot.items["item"][rows[likeliest]], odds[likeliest], strict=True):
            if is_medicine(own, has_private_term(item.text)):
                draft.add_item(item, "safety")
    remarks = privacy.estimates.medicine_rows()
    for row in remarks[~snapshot.has_facts[remarks]][-_MEDICINES:].tolist():
        draft.add_passage(row, "safety")
