"""Adds the lines that a block gets even if the ranking does not find them worth their tokens.

- Every block gets the fixed items, the rules and the core. A request about taking a medicine also gets what safety
  needs.
- A message about the user's own life gets its nearest facts or remarks, even if none is close. What is relevant to
  such a message seldom resembles it, so no threshold could find it.
- A request that is near nothing in particular may want the last conversation, or all that is known of the user.
"""

import numpy as np

from memlane_memory.index.tables import best
from memlane_memory.protocols import Ints
from memlane_memory.recall.draft import Draft
from memlane_memory.recall.privacy.clauses import is_medicine
from memlane_memory.recall.ranker import Offer, Ranking
from memlane_memory.recall.summaries import add_summary
from memlane_memory.store.items import VITAL, Item
from memlane_memory.store.passages import Trait
from memlane_memory.text.private_terms import has_private_term
from memlane_memory.values.receipts import Why

_CORE_TOKENS = 110
"""The most tokens for the core."""
_CORE_SENTENCE_TOKENS = 48
"""The most tokens for the core's verbatim sentences."""
_CORE_SHARE = 0.15
"""The share of the budget that the core may take, between `_SMALLEST_CORE` and `_CORE_TOKENS`."""
_SMALLEST_CORE = 50
_MOST_MEDICINES = 5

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
"""So many of the latest temporary states count among the nearest facts."""

_LAST_TIME_TOKENS = 400
_BESIDE_A_SUMMARY = 100
"""The tokens for further passages of the last conversation, once its summary is shown."""
_SESSIONS_LOOKED_AT = 20
_OPENING_PASSAGES = 2
_OVERVIEW_TOKENS = 500
_MOST_TELLING = 40
"""The most facts, and the most remarks, that are tried for an overview."""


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
    allowance = min(_CORE_TOKENS, max(_SMALLEST_CORE, _CORE_SHARE * query.budget))
    floor = draft.left - allowance
    facts = [item for item in core if item.origin != "verbatim"]
    draft.add_items(facts, "core", draft.left - floor)

    # Word lists keep whole sentences, which can be long and often say the same.
    sentences = [item for item in core if item.origin == "verbatim"]
    sentences.sort(key=lambda item: (item.importance < VITAL, item.tokens))
    draft.add_items(sentences, "core", min(draft.left - floor, _CORE_SENTENCE_TOKENS))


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
        likeliest = best(odds, _MOST_MEDICINES)
        items = snapshot.items["item"][rows[likeliest]]
        for item, item_odds in zip(items, odds[likeliest], strict=True):
            if is_medicine(item_odds, has_private_term(item.text)):
                draft.add_item(item, "safety")

    remarks = privacy.estimates.medicine_rows()
    without_facts = remarks[~snapshot.has_facts[remarks]]
    for row in without_facts[-_MOST_MEDICINES:].tolist():
        draft.add_passage(row, "safety")


def wants_nearest(ranking: Ranking) -> bool:
    """Returns whether the request should get its nearest facts and remarks, even if none is close."""
    matches = ranking.matches
    # Advice, and a text to be sent in the user's name, also draw on facts that are not asked for.
    may_draw_on_facts = (matches.has("advice") or matches.has("outward")) and len(ranking.facts.rows) > 0
    return matches.is_about_own_life or (may_draw_on_facts and ranking.need > _SOME_NEED)


def add_nearest(draft: Draft) -> None:
    """Adds the user's latest temporary states, and then the facts and remarks that have the highest shares."""
    ranking = draft.ranking
    snapshot = draft.snapshot
    if ranking.matches.persona and len(snapshot.items):
        is_passing = snapshot.items["literal"] & np.isfinite(snapshot.items["expires_at"])
        states = [item for item in snapshot.items["item"][is_passing] if item.holds_at(draft.terms.now)]
        draft.add_items(states[-_PASSING_STATES:], "nearest")

    count = 0
    for offer in _nearest_offers(ranking):
        if count >= _FEWEST_NEAREST and not _is_worth_one_more(draft, offer, count):
            continue
        if offer.is_fact:
            item = snapshot.items["item"][offer.row]
            draft.add_item(item, "nearest")
            count += draft.shows(item.id)
        else:
            draft.add_passage(offer.row, "nearest")
            count += offer.row in draft.passages


def _nearest_offers(ranking: Ranking) -> list[Offer]:
    """Returns the unexpired facts and the user's undistilled remarks, the highest share first."""
    snapshot = ranking.snapshot
    facts = ranking.facts
    passages = ranking.passages
    is_current = facts.column("expired") == 0

    rows = passages.rows
    is_remark = snapshot.passages["by_user"][rows] & ~snapshot.distilled[rows]
    is_remark &= passages.column("only_asks") == 0
    is_remark &= passages.share * len(rows) >= _FAR_OFF

    offers = Offer.each_of(facts.share[is_current], facts.rows[is_current], is_fact=True)
    offers += Offer.each_of(passages.share[is_remark], rows[is_remark], is_fact=False)
    return sorted(offers, reverse=True)


def _is_worth_one_more(draft: Draft, offer: Offer, count: int) -> bool:
    if not offer.is_fact:
        return False
    if draft.ranking.matches.only_tells:
        return draft.tokens < _FOR_A_STATEMENT
    return count < _MOST_NEAREST and offer.worth >= _NEAR_ENOUGH


def add_last_time(draft: Draft) -> None:
    """Adds the main passages of the latest earlier conversation, and only a few if its summary can be shown."""
    floor = draft.left - _LAST_TIME_TOKENS
    for row in _latest_session(draft).tolist():
        if draft.left < floor or not draft.add_passage(row, "last_time"):
            break
        if add_summary(draft, row):
            floor = draft.left - _BESIDE_A_SUMMARY


def add_overview(draft: Draft) -> None:
    """Adds the most important facts, and then the remarks that are likeliest to be about the user."""
    floor = draft.left - _OVERVIEW_TOKENS
    items = draft.snapshot.items
    if len(items):
        rows = np.flatnonzero(items["current"] & items["own"] & (items["expires_at"] > draft.terms.now))
        rows = rows[best(items["importance"][rows], _MOST_TELLING)]
        draft.add_items(items["item"][rows], "overview", _OVERVIEW_TOKENS)

    passages = draft.snapshot.passages
    is_statement = passages["traits"] & (Trait.ONLY_ASKS | Trait.FICTION) == 0
    rows = np.flatnonzero(passages["by_user"] & is_statement & ~draft.snapshot.has_facts)
    tastes = draft.ranking.matches.fit.label_of_rows("taste", passages)
    for row in rows[best(tastes[rows], _MOST_TELLING)].tolist():
        if draft.left < floor or not draft.add_passage(row, "overview"):
            break


def _latest_session(draft: Draft) -> Ints:
    """Returns the rows of the latest earlier conversation, the most telling first.

    First come how it began and ended, and then what the user said that was new.
    """
    snapshot = draft.snapshot
    passages = snapshot.passages
    sessions = snapshot.layout.session
    ends = np.zeros(sessions.max() + 1)
    np.maximum.at(ends, sessions, passages["created_at"])
    latest_first = np.lexsort((np.arange(len(ends)), ends))[::-1]

    for session in latest_first[:_SESSIONS_LOOKED_AT]:
        rows = np.flatnonzero(sessions == session)
        message_ids = passages["message_id"][rows].tolist()
        may_be_recalled = np.array([message_id not in draft.withheld for message_id in message_ids])
        rows = rows[may_be_recalled]
        user_rows = rows[passages["by_user"][rows]]
        # The conversation under way is the one whose words the request already has.
        if not len(user_rows) or passages["text"][user_rows[-1]] in draft.query.visible:
            continue

        worth = np.log1p(snapshot.novelty[rows]) + 2 * passages["by_user"][rows]
        worth += 4 * np.isin(rows, [*user_rows[:_OPENING_PASSAGES], user_rows[-1]])
        ordered: Ints = rows[np.argsort(-worth, kind="stable")]
        return ordered
    return np.empty(0, np.int64)
