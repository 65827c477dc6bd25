"""Fills a draft in order: what always goes in, the core, any digest, and then each line that is worth its tokens.

A line is worth them if the chance that the request needs it, divided by its tokens, reaches a price. The budget is
only a ceiling.
"""

from collections.abc import Callable, Set
from dataclasses import dataclass

import numpy as np

from memlane_memory.protocols import Bools
from memlane_memory.recall import cut_turns, essentials, work
from memlane_memory.recall.digest_labels import DigestLabel
from memlane_memory.recall.digests.days import add_agenda, add_period
from memlane_memory.recall.digests.lists import add_lists, note_what_is_unread
from memlane_memory.recall.digests.story import add_story
from memlane_memory.recall.draft import Draft
from memlane_memory.recall.privacy.disclosure import Disclosure
from memlane_memory.recall.privacy.risks import Privacy
from memlane_memory.recall.query import RecallQuery
from memlane_memory.recall.ranker import Offer, Ranking
from memlane_memory.recall.summaries import add_summary
from memlane_memory.store.items import Item
from memlane_memory.store.passages import Trait
from memlane_memory.text.clues import stem_prefixes

_PRICE = 4e-4
"""The chance of being needed that one token must buy."""
_UNDISTILLED_PRICE = 2e-6
"""The price for a passage that no extractor has read, and that is therefore the only record of what it says."""
_DOUBT = 4e-3
"""What is added to that price when the request surely needs no memory."""
_MANY_CANDIDATES = 400
_USUAL_BUDGET = 1500
_OVERHEAD = 4
"""A line's part of the headings, in tokens."""
_OVERHEAD_ALONE = 20
"""The overhead of a distilled passage. Among facts, it needs a heading of its own and stands apart."""
_FOR_FACTS = 0.6
"""The share that facts are raised to together, by at most `_MOST_BOOST` times."""
_MOST_BOOST = 8
_BESIDE_A_DIGEST = 2
"""How many times dearer a line is once a digest has answered the request. Undistilled passages keep their price."""
_QUOTED_FACTS = 3
"""So many of the best matches are quoted for a request that asks for the user's exact words."""
_CLOSE_ENOUGH_IF_EXPIRED = 0.5
_DETAIL = 0.25
"""A passage goes in beside its facts if it has this part of their chance."""
_NEW_WORDS = 2
"""A passage that has no more words of its own than this says the same as its facts."""
_SUMMARY_SHARE = 0.05
"""How likely a summary is to be needed, beside the passages of its conversation together."""
_WORTH_A_SUMMARY = 4
"""The fewest passages that a conversation must have for its summary to be shown."""
_SUMMARY_TOKENS = 50
_MISSES_BEFORE_FULL = 8
"""A draft is taken to be full once more passages than this have not fitted."""
_DIGESTS: dict[Callable[[Draft], bool], tuple[DigestLabel, ...]] = {
    add_lists: ("whole_list", "open_tasks", "finished_tasks"),
    add_period: ("period",),
    add_agenda: ("coming_up",),
    add_story: ("story",),
}
"""The function that adds each digest, with the labels of the requests that ask for it."""


@dataclass(frozen=True)
class Source:
    """One of the user's memories, as a request reads it."""

    ranking: Ranking
    privacy: Privacy
    hidden: Set[int] = frozenset()
    """Messages that must not be recalled."""
    is_fiction: bool = False
    project: str = ""
    conversation_id: int | None = None


def select(source: Source, query: RecallQuery, room: int) -> Draft:
    """Returns a draft of at most `room` tokens, filled from one of the user's memories."""
    ranking = source.ranking
    matches = ranking.matches
    disclosure = Disclosure(ranking, source.privacy)
    draft = Draft(
        ranking, disclosure, query, source.hidden, room, source.is_fiction, source.project, source.conversation_id
    )
    essentials.add_standing(draft)
    if query.only_essentials or not query.has_words:
        return draft

    if not matches.is_small_talk:
        work.add_project(draft)
        work.add_what_was_done(draft)
    if matches.asks_last_time:
        essentials.add_last_time(draft)
    elif matches.has("overview"):
        essentials.add_overview(draft)
    if matches.has("asks_medicine"):
        essentials.add_medicines(draft)

    draft.is_answered = _add_digest(draft)
    offers = _offers(ranking, query.budget, beside_a_digest=draft.is_answered)
    offers = work.with_few_actions(draft, offers)
    if draft.is_answered and matches.digest_odds["whole_list"] > 0:
        offers = _without_counted(draft, offers)
    if query.cut:
        _add_with_cut_turns(draft, offers)
    else:
        _add_offers(draft, offers)

    note_what_is_unread(draft)
    if matches.asks_assistant:
        _add_reply(draft)
    if matches.has("exact_words"):
        _add_sources(draft, offers)
    if not draft.is_answered:
        if essentials.wants_nearest(ranking):
            essentials.add_nearest(draft)
        _add_likeliest_summary(draft)
    return draft


def _add_digest(draft: Draft) -> bool:
    """Tries the digests, the likeliest first, until one is surely what the request asks for. Returns whether one is."""
    matches = draft.ranking.matches
    if matches.is_small_talk:
        return False
    odds = {add: max(matches.digest_odds[label] for label in labels) for add, labels in _DIGESTS.items()}
    return any(add(draft) for add in sorted(odds, key=odds.__getitem__, reverse=True))


def _without_counted(draft: Draft, offers: list[Offer]) -> list[Offer]:
    """Returns the offers without the entries that a total stands for. A few more of them would only look like all."""
    snapshot = draft.snapshot
    counted_ids = [item_id for section in draft.sections for item_id in section.counted_ids]
    if not counted_ids:
        return offers
    fact_rows = snapshot.items.rows_of(counted_ids)
    counted = {True: set(fact_rows.tolist()), False: set(snapshot.item_sources[fact_rows].tolist())}
    return [offer for offer in offers if offer.row not in counted[offer.is_fact]]


def _price(ranking: Ranking, budget: int, *, distilled: bool) -> float:
    """Returns the chance of being needed that a line must have for each of its tokens."""
    # An operator who raises the budget wants more than the usual block.
    generosity = max(budget / _USUAL_BUDGET, 1) ** 2
    if distilled:
        return _PRICE / generosity

    # Among few candidates even an unrelated one has some share.
    scarcity = max(_MANY_CANDIDATES / len(ranking.passages.rows), 1)
    return _UNDISTILLED_PRICE * scarcity / generosity + _DOUBT * (1 - ranking.need) ** 3


def _offers(ranking: Ranking, budget: int, *, beside_a_digest: bool) -> list[Offer]:
    """Returns the facts and passages that are worth their tokens, the best first."""
    offers = _fact_offers(ranking, budget) + _passage_offers(ranking, budget)
    if beside_a_digest:
        least = _BESIDE_A_DIGEST * _price(ranking, budget, distilled=True)
        is_unread = ~ranking.snapshot.distilled
        offers = [offer for offer in offers if offer.worth >= least or (not offer.is_fact and is_unread[offer.row])]
    return sorted(offers, reverse=True)


def _fact_offers(ranking: Ranking, budget: int) -> list[Offer]:
    rows = ranking.facts.rows
    if not len(rows):
        return []

    tokens = np.array([item.tokens for item in ranking.snapshot.items["item"][rows]])
    # Most requests can use several lines. A passage that takes all the share must not crowd out the facts.
    boost = np.clip(_FOR_FACTS / max(ranking.facts.share.sum(), 1e-9), 1, _MOST_BOOST)
    worth = ranking.need * boost * ranking.facts.share / (tokens + _OVERHEAD)
    wanted = (worth >= _price(ranking, budget, distilled=True)) & _may_still_matter(ranking)
    return Offer.each_of(worth[wanted], rows[wanted], is_fact=True)


def _passage_offers(ranking: Ranking, budget: int) -> list[Offer]:
    snapshot = ranking.snapshot
    rows = ranking.passages.rows
    if not len(rows):
        return []

    # The extractor takes no facts from a person in the assistant's role, so no fact can answer a question about them.
    passages = snapshot.passages
    is_asked_about = np.isin(passages["speaker"][rows], ranking.matches.terms.speakers)
    is_distilled = snapshot.distilled[rows] & (passages["by_user"][rows] | ~is_asked_about)
    overhead = np.where(is_distilled, _OVERHEAD_ALONE, _OVERHEAD)
    worth = ranking.need * ranking.passages.share / (passages["tokens"][rows] + overhead)
    prices = np.where(is_distilled, _price(ranking, budget, distilled=True), _price(ranking, budget, distilled=False))
    wanted = worth >= prices

    # A question that got a short answer is shown through that answer, which brings it along.
    after = snapshot.layout.neighbours(rows, 1)
    is_answered = (after >= 0) & (passages["traits"][after] & Trait.SHORT_ANSWER > 0)
    offered_rows = np.where(is_answered, after, rows)
    return Offer.each_of(worth[wanted], offered_rows[wanted], is_fact=False)


def _may_still_matter(ranking: Ranking) -> Bools:
    """Tells which facts hold today, or have expired and are asked for."""
    facts = ranking.facts
    terms = ranking.matches.terms
    # Advice is about what comes next, however close its words are to a state that has passed.
    is_close = (facts.closeness >= _CLOSE_ENOUGH_IF_EXPIRED) & ("advice" not in terms.cues)
    is_asked_for = is_close | terms.looks_back
    matters: Bools = (facts.column("expired") == 0) | is_asked_for
    return matters


def _add_offers(draft: Draft, offers: list[Offer], cut: Set[int] = frozenset()) -> None:
    """Adds the offers in order until the draft is full. `cut` holds the rows of this conversation's cut turns."""
    misses = 0
    for offer in offers:
        if offer.is_fact:
            item = draft.snapshot.items["item"][offer.row]
            if not _is_settled(draft, item):
                draft.add_item(item, "matches")
        elif offer.row in cut:
            misses += not draft.add_passage(offer.row, "cut")
        else:
            misses += not _add_passage_or_its_facts(draft, offer.row)
        if misses > _MISSES_BEFORE_FULL:
            break

    # Once one private fact has been asked for, others on the same matter may be told that were not before.
    if "asked" in draft.item_reasons.values():
        facts = _facts_of(draft, offers)
        withheld = [item for item in facts if draft.item_reasons.get(item.id) == "private"]
        draft.add_items(withheld, "matches")


def _facts_of(draft: Draft, offers: list[Offer]) -> list[Item]:
    return [draft.snapshot.items["item"][offer.row] for offer in offers if offer.is_fact]


def _add_passage_or_its_facts(draft: Draft, row: int) -> bool:
    """Adds the passage if it has a detail that no fact holds, or else its best fact. Returns False if out of room."""
    if draft.is_answered and any(_is_settled(draft, item) for item in draft.snapshot.facts_in(row)):
        draft.passage_reasons.setdefault(row, "in_a_fact")
        return True
    if not draft.snapshot.has_facts[row]:
        return draft.add_passage(row, "matches")
    ranking = draft.ranking
    facts = [item for item in draft.snapshot.facts_in(row) if not item.is_literal and item.holds_at(draft.terms.now)]
    if not facts:
        return draft.add_passage(row, "matches")

    fact_words = {clue for item in facts for clue in item.clues}
    new_words = stem_prefixes(draft.snapshot.passages["text"][row]) - fact_words
    fact_rows = draft.snapshot.items.rows_of([item.id for item in facts]).tolist()
    fact_shares = [ranking.facts.share_of(fact_row) for fact_row in fact_rows]
    is_asked_for = not new_words.isdisjoint(draft.terms.loose)
    is_likely = ranking.passages.share_of(row) >= _DETAIL * sum(fact_shares)
    if len(new_words) > _NEW_WORDS and (is_likely or is_asked_for):
        return draft.add_passage(row, "detail")

    if not any(draft.shows(item.id) for item in facts):
        best_fact = facts[int(np.argmax(fact_shares))]
        draft.add_item(best_fact, "matches")
    draft.passage_reasons.setdefault(row, "in_a_fact")
    return True


def _is_settled(draft: Draft, item: Item) -> bool:
    """Whether a digest has the last word on an item. Beside a list of open tasks, others would only confuse."""
    if not draft.is_answered:
        return False
    if (item.is_ending or item.list) and draft.ranking.matches.digest_odds["open_tasks"] > 0:
        return True
    return item.id in draft.in_sections or (bool(item.list) and item.status == "superseded")


def _add_with_cut_turns(draft: Draft, offers: list[Offer]) -> None:
    """Adds the offers and the turns that a window has cut, which compete for a smaller allowance."""
    passage_rows = [offer.row for offer in offers if not offer.is_fact]
    cut = cut_turns.rank(draft.ranking, draft.query, passage_rows)

    held_back = draft.left - int(min(cut.allowance, draft.left))
    draft.left -= held_back
    draft.add_items(_facts_of(draft, offers), "matches", draft.left / 2)
    passage_offers = [Offer(0, row, is_fact=False) for row in cut.rows]
    _add_offers(draft, passage_offers, cut.own)
    draft.left += held_back


def _add_reply(draft: Draft) -> None:
    """Adds the start of the answer to the best match, since a request for what was said is worded like the question."""
    snapshot = draft.snapshot
    user_rows = [row for row in draft.passages if snapshot.passages["by_user"][row]]
    if not user_rows:
        return

    best_match = max(user_rows, key=draft.ranking.passages.share_of)
    reply = snapshot.layout.neighbours(np.array([best_match]), 1).item()
    if reply >= 0 and not snapshot.passages["by_user"][reply]:
        draft.add_passage(reply, "matches")


def _add_sources(draft: Draft, offers: list[Offer]) -> None:
    """Adds the user's own wording of the best matches."""
    for offer in offers[:_QUOTED_FACTS]:
        row = offer.row
        if offer.is_fact:
            row = draft.snapshot.item_sources.item(offer.row)
        if row >= 0:
            draft.add_passage(row, "exact_words")


def _add_likeliest_summary(draft: Draft) -> None:
    """Adds the summary of the longer conversation that most likely has what the request needs."""
    ranking = draft.ranking
    shown = [row for row in draft.passages if row in ranking.passages.places]
    if not shown or not len(draft.snapshot.summaries):
        return

    conversation_ids = draft.snapshot.passages["conversation_id"]
    row = max(shown, key=ranking.passages.share_of)
    in_conversation = conversation_ids == conversation_ids[row]
    is_cut = draft.query.cut and conversation_ids[row] in draft.query.cut.conversation_ids
    if is_cut or in_conversation.sum() < _WORTH_A_SUMMARY:
        return

    conversation_share = ranking.passages.share[in_conversation[ranking.passages.rows]].sum()
    chance_needed = ranking.need * _SUMMARY_SHARE * conversation_share
    if chance_needed / _SUMMARY_TOKENS >= _price(ranking, draft.query.budget, distilled=True):
        add_summary(draft, row)
