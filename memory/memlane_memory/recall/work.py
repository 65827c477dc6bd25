"""Adds what an agent needs to a draft: what is known of its project, and what was done for a request like this one.

`add_project` does not wait for a match, since a convention bears on tasks that never mention it.
"""

import numpy as np

from memlane_memory.index.tables import best
from memlane_memory.memories.fixes import fix_for
from memlane_memory.recall.draft import Draft
from memlane_memory.recall.ranker import Offer
from memlane_memory.store.passages import Trait

_PROJECT_SHARE = 0.4
"""The share of the budget that a project's facts may take."""
_MOST_FACTS = 60
_FOR_IMPORTANCE = 0.2
"""The weight of a fact's importance, beside its nearness to the request."""

_CLOSE = 0.45
"""How closely a request must match some passage of a turn, to get what was done in that turn."""
_MOST_TURNS = 2
_MOST_FIXES = 2
_FEW_ACTIONS = 3
"""A turn with no more actions than this is told whole."""
_MOST_OFFERED = 4
"""The most actions that go in for their own match. An agent has thousands, and most are routine."""


def add_project(draft: Draft) -> None:
    """Adds the facts of the request's project, the nearest first."""
    items = draft.snapshot.items
    matches = draft.ranking.matches
    if not draft.project or not matches.persona or not len(items):
        return

    holds = items["current"] & (items["expires_at"] > draft.terms.now)
    rows = np.flatnonzero(holds & (items["project"] == draft.project))
    scores = _FOR_IMPORTANCE * items["importance"][rows]
    scores += [matches.word_share(item.clues | item.cue_clues) for item in items["item"][rows]]
    if matches.persona.nearness:
        scores += matches.persona.nearness.by_cues[rows]
    nearest = items["item"][rows[best(scores, _MOST_FACTS)]]
    draft.add_items(nearest, "project", _PROJECT_SHARE * draft.query.budget)


def add_what_was_done(draft: Draft) -> None:
    """Adds, for the turns that are most like the request, each failure with its fix, or else their few actions."""
    snapshot = draft.snapshot
    if not snapshot.is_action.any():
        return

    for rows in _nearest_turns(draft):
        failures = [row for row in rows if _has_failed(draft, row) and fix_for(snapshot, row)]
        # Several tries may have ended in one fix. The first has the error that the next try will meet.
        first_by_fix = {fix_for(snapshot, row)[-1]: row for row in reversed(failures)}
        for failure in list(first_by_fix.values())[:_MOST_FIXES]:
            _add_fix(draft, failure)
        if not failures and len(rows) <= _FEW_ACTIONS:
            for row in rows:
                draft.add_passage(row, "done")


def with_few_actions(draft: Draft, offers: list[Offer]) -> list[Offer]:
    """Returns the offers with only the best few actions. A failure that was got past never goes in without its fix."""
    snapshot = draft.snapshot
    if not snapshot.is_action.any():
        return offers

    matches = draft.ranking.matches
    asks_what_was_done = matches.asks_assistant or matches.terms.looks_back
    room = _MOST_OFFERED if asks_what_was_done or not draft.project else 0
    kept = []
    for offer in offers:
        if offer.is_fact or not snapshot.is_action[offer.row]:
            kept.append(offer)
        elif (
            room
            and draft.may_recall(offer.row)
            and not (_has_failed(draft, offer.row) and fix_for(snapshot, offer.row))
        ):
            kept.append(offer)
            room -= 1
    return kept


def _nearest_turns(draft: Draft) -> list[list[int]]:
    """Returns the rows of the actions of each turn that has a close match, for the closest few that have any."""
    snapshot = draft.snapshot
    candidates = draft.ranking.passages
    closeness = candidates.closeness
    turns: dict[int, list[int]] = {}
    # Of two turns that match equally, the later comes first.
    for place in np.lexsort((-candidates.rows, -closeness.round(2))).tolist():
        if closeness[place] < _CLOSE or len(turns) == _MOST_TURNS:
            break
        asked = snapshot.layout.end_of_message(snapshot.passages, snapshot.answered.item(candidates.rows[place]))
        if asked >= 0 and asked not in turns:
            rows = np.flatnonzero((snapshot.answered == asked) & snapshot.is_action)
            in_order = rows[np.argsort(snapshot.layout.place[rows])].tolist()
            if in_order and draft.may_recall(in_order[0]):
                turns[asked] = in_order
    return list(turns.values())


def _add_fix(draft: Draft, failure: int) -> None:
    """Adds what worked, and then the failure, unless a fact in the block already tells of both."""
    snapshot = draft.snapshot
    fix = fix_for(snapshot, failure)
    message_ids = snapshot.passages["message_id"][[failure, *fix]].tolist()
    facts = [item for message_id in message_ids for item in snapshot.items_from(message_id)]
    if any(item.status == "superseded" or draft.shows(item.id) for item in facts):
        return

    for row in fix:
        draft.add_passage(row, "done")
    if fix[-1] in draft.passages:
        draft.add_passage(failure, "done")


def _has_failed(draft: Draft, row: int) -> bool:
    return bool(draft.snapshot.passages["traits"].item(row) & Trait.FAILED.value)
