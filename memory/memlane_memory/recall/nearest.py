"""Gives a message about the user's own life its nearest facts or remarks, even if none is close.

What bears on such a message seldom resembles it, so no threshold could find it.
"""

import numpy as np

from memlane_memory.recall.draft import Draft
from memlane_memory.recall.ranking import Offer, Ranking

_FEWEST_NEAREST = 10
_MOST_NEAREST = 25
_NEAR_ENOUGH = 0.006
"""The share that a fact needs to be among the nearest, beyond the fewest."""
_FAR_OFF = 0.03
"""A remark is not among the nearest if it has less than this part of an even share."""
_FOR_A_STATEMENT = 640
"""A message that asks nothing gives least to go by. It gets the nearest facts until the block has so many tokens."""
_SOME_NEED = 0.2
_PASSING_STATES = 3


def wants_nearest(ranking: Ranking) -> bool:
    matches = ranking.matches
    # Advice, and a text to be sent in the user's name, also draw on facts that are not asked for.
    may_draw_on_facts = (matches.has("advice") or matches.has("outward")) and len(ranking.facts.rows) > 0
    return matches.is_about_own_life or (may_draw_on_facts and ranking.need > _SOME_NEED)


def add_nearest(draft: Draft) -> None:
    ranking = draft.ranking
    snapshot = draft.snapshot
    if ranking.matches.persona and len(snapshot.items):
        is_passing = snapshot.items["literal"] & np.isfinite(snapshot.items["expires_at"])
        states = [item for item in snapshot.items["item"][is_passing] if item.holds_at(draft.terms.now)]
        draft.add_items(states[-_PASSING_STATES:], "nearest")

    is_current = ranking.facts.column("expired") == 0
    rows = ranking.passages.rows
    is_remark = snapshot.passages["by_user"][rows] & ~snapshot.distilled[rows]
    is_remark &= ranking.passages.column("only_asks") == 0
    is_remark &= ranking.passages.share * len(rows) >= _FAR_OFF
    offers = Offer.each_of(ranking.facts.share[is_current], ranking.facts.rows[is_current], is_fact=True)
    offers += Offer.each_of(ranking.passages.share[is_remark], rows[is_remark], is_fact=False)

    count = 0
    for offer in sorted(offers, reverse=True):
        if count >= _FEWEST_NEAREST and not _is_worth_one_more(draft, offer, count):
            continue
        if offer.is_fact:
            item = snapshot.items["item"][offer.row]
            draft.add_item(item, "nearest")
            count += item.id in draft.items
        else:
            draft.add_passage(offer.row, "nearest")
            count += offer.row in draft.passages


def _is_worth_one_more(draft: Draft, offer: Offer, count: int) -> bool:
    if not offer.is_fact:
        return False
    if draft.ranking.matches.only_tells:
        return draft.tokens < _FOR_A_STATEMENT
    return count < _MOST_NEAREST and offer.worth >= _NEAR_ENOUGH
