"""Chooses the lists that a request is about.

The strongest sign is that the ranking wants a list's entries. A request that is worded like none of them, such as "what
have I been putting off", is known by its label.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from memlane_memory.index.tables import best
from memlane_memory.memories.lists import StoredList, lists_in
from memlane_memory.protocols import Floats
from memlane_memory.recall.draft import Draft
from memlane_memory.text.names import is_of_tasks, name_share, unit_key

_BY_NAME = 0.5
"""What a list's score gains if the request has all the words of its name."""
_BY_LIKENESS = 0.6
_NEAREST_ENTRIES = 3
_BY_LABEL = 0.08
"""What the best list's score gains for each of the log-odds that the request asks for a whole list."""
_MOST_ODDS = 4
_ENOUGH = 0.75
_ENOUGH_IF_SHORT = 0.45
"""A short list costs little, so it goes in on less evidence."""
_SHORT = 8
_LONG = 25
_MAY_ASK_FOR_ALL = -3
"""The log-odds of the label that a long list needs."""
_SPLIT_OVER = 3
"""So many lists in one unit may be the parts of one whole."""
_SURELY = 0.95
_NEARLY_AS_GOOD = 0.7
"""A further list goes in if it has this part of the best one's score."""
_MOST_LISTS = 24
_MAY_ASK_FOR_TASKS = -2.5
_ASKS_FOR_TASKS = 1


class Choice(NamedTuple):
    lists: list[StoredList]
    """The likeliest comes first."""
    is_sure: bool = False
    summed: Sequence[StoredList] = ()
    """Further lists, of which only the totals are wanted."""


def lists_asked_for(draft: Draft) -> Choice:
    lists = list(lists_in(draft.snapshot, draft.terms.now, fiction=draft.is_fiction).values())
    matches = draft.ranking.matches
    if not lists or not matches.persona:
        return Choice([])

    scores = np.array([_score(draft, stored) for stored in lists])
    task_odds = max(matches.digest_odds["open_tasks"], matches.digest_odds["finished_tasks"])
    odds = min(max(matches.digest_odds["whole_list"], task_odds, -_MOST_ODDS), _MOST_ODDS)
    places = best(scores, _MOST_LISTS if odds > -1 else 1)
    top_score = scores[places[0]]
    evidence = top_score + _BY_LABEL * odds

    chosen = []
    if evidence >= (_ENOUGH_IF_SHORT if len(lists[places[0]].rows) <= _SHORT else _ENOUGH):
        chosen = [lists[place] for place in places if scores[place] >= _NEARLY_AS_GOOD * top_score]
    if evidence < _ENOUGH:
        chosen = [stored for stored in chosen[:2] if len(stored.rows) <= _SHORT]
    if odds < _MAY_ASK_FOR_ALL:
        # In a memory that is mostly one long list, any request is near that list. One that only tells needs none.
        longest = _SHORT if matches.only_tells else _LONG
        chosen = [stored for stored in chosen if len(stored.rows) <= longest]

    tasks = []
    if task_odds >= _MAY_ASK_FOR_TASKS and not matches.has("general") and not matches.has("outward"):
        tasks = [stored for stored in lists if is_of_tasks(stored.whole.name)] or _likeliest_undated(lists, scores)
    if tasks and task_odds >= _ASKS_FOR_TASKS:
        undated = [stored for stored in chosen if not stored.whole.is_dated]
        return Choice(list(dict.fromkeys([*undated, *tasks])), is_sure=True)

    is_sure = bool(chosen) and evidence >= _SURELY and (odds > -1 or len(chosen[0].rows) > _LONG)
    summed = _in_the_same_unit(draft, chosen, lists) if chosen and odds > -1 else []
    return Choice(list(dict.fromkeys([*chosen, *tasks])), is_sure, summed)


def _in_the_same_unit(draft: Draft, chosen: list[StoredList], lists: list[StoredList]) -> list[StoredList]:
    """Returns the other lists that a total may span, as "what did I spend in May" spans all lists of spending."""
    likeliest = chosen[0].whole
    units = set(map(unit_key, likeliest.units.values()))
    others = [stored for stored in lists if not units.isdisjoint(map(unit_key, stored.whole.units.values()))]
    is_named = name_share(likeliest.name, next(iter(draft.terms.texts))) > 0.5
    if is_named or len(others) < _SPLIT_OVER:
        return []
    return [stored for stored in others if stored not in chosen][: _MOST_LISTS - len(chosen)]


def _likeliest_undated(lists: list[StoredList], scores: Floats) -> list[StoredList]:
    """Returns the best list that may be of tasks, in a language whose word for that is not known."""
    in_order = (lists[place] for place in np.argsort(-scores))
    return [stored for stored in in_order if not stored.whole.is_dated][:2]


def _score(draft: Draft, stored: StoredList) -> float:
    """Scores a list by its entries' chance of being needed, their likeness to the request, and its name."""
    ranking = draft.ranking
    sources = draft.snapshot.item_sources[stored.rows]
    share = ranking.facts.share[np.isin(ranking.facts.rows, stored.rows)].sum()
    share += ranking.passages.share[np.isin(ranking.passages.rows, sources)].sum()
    score = ranking.need * share + _BY_NAME * name_share(stored.whole.name, next(iter(draft.terms.texts)))

    persona = ranking.matches.persona
    if persona and persona.nearness and ranking.matches.meaning:
        nearest = np.sort(persona.nearness.by_cues[stored.rows])[-_NEAREST_ENTRIES:]
        score += _BY_LIKENESS * nearest.mean()
    return float(score)
