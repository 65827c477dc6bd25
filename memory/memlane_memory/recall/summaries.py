"""Decides whether a conversation's summary may be shown, and adds it to a draft."""

import numpy as np

from memlane_memory.recall.draft import Draft
from memlane_memory.text.private_terms import has_private_term
from memlane_memory.text.tokens import count_tokens

_HEADING_TOKENS = 3
_LARGEST_SHARE = 0.25
"""The most that a summary may take of the tokens that are left."""


def add_summary(draft: Draft, row: int) -> bool:
    """Adds the summary of the passage's conversation, beside that passage. Returns whether it went in."""
    conversation_id = draft.snapshot.passages["conversation_id"].item(row)
    if row not in draft.passages or conversation_id in draft.summaries_tried:
        return False
    draft.summaries_tried.add(conversation_id)

    summary = draft.snapshot.summary(conversation_id)
    cost = count_tokens(summary) + _HEADING_TOKENS
    if not summary or cost > _LARGEST_SHARE * draft.left or not may_summarise(draft, conversation_id, summary):
        return False

    is_asked_for = draft.passage_reasons[row] == "last_time"
    draft.passages[row] = draft.passages[row]._replace(summary=summary, adds_to_itself=is_asked_for)
    draft.summarised.add(conversation_id)
    draft.left -= cost
    return True


def may_summarise(draft: Draft, conversation_id: int, summary: str) -> bool:
    """Returns whether a conversation's summary may be shown.

    A summary cannot be shown in part, so all of its conversation must be fit to show, and still hold.
    """
    snapshot = draft.snapshot
    passages = snapshot.passages
    rows = np.flatnonzero(passages["conversation_id"] == conversation_id)
    message_ids = set(passages["message_id"][rows].tolist())
    perishable = (item for message_id in message_ids for item in snapshot.perishable.get(message_id, ()))
    if any(item.status == "superseded" for item in perishable) or not draft.withheld.isdisjoint(message_ids):
        return False
    # A private word in it may also come from another conversation, since the extractor reads several at once.
    if has_private_term(summary):
        return False
    return all(draft.disclosed(row, "last_time").text == passages["text"][row] for row in rows.tolist())


def summarised_ids(draft: Draft) -> list[int]:
    """Returns the ids of the passages that the draft's summaries stand for. Erasing one must withdraw the block."""
    if not draft.summarised:
        return []
    passages = draft.snapshot.passages
    ids: list[int] = passages["id"][np.isin(passages["conversation_id"], list(draft.summarised))].tolist()
    return ids
