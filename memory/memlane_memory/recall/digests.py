"""Serves the requests that are near nothing in particular, and want a digest.

They ask for the last conversation, for all that is known of the user, for what is coming up, or for what happened in
a period.
"""

import numpy as np

from memlane_memory.index.column_table import best
from memlane_memory.ports import Bools, Ints
from memlane_memory.recall.draft import Draft
from memlane_memory.store.passages import Trait

_LAST_TIME_TOKENS = 400
_BESIDE_A_SUMMARY = 100
_SESSIONS_LOOKED_AT = 20
_OPENING = 2
_OVERVIEW_TOKENS = 500
_MOST_TELLING = 40
_MOST_EVENTS = 20


def add_last_time(draft: Draft) -> None:
    """Adds the main passages of the latest earlier conversation, and only a few if its summary can be shown."""
    floor = draft.left - _LAST_TIME_TOKENS
    for row in _latest_session(draft).tolist():
        if draft.left < floor or not draft.add_passage(row, "last_time"):
            break
        if draft.add_summary(row):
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
    tells = passages["by_user"] & (passages["traits"] & (Trait.ONLY_ASKS | Trait.FICTION).value == 0)
    rows = np.flatnonzero(tells & ~draft.snapshot.has_facts)
    tastes = draft.ranking.matches.fit.label_of_rows("taste", passages)
    for row in rows[best(tastes[rows], _MOST_TELLING)].tolist():
        if draft.left < floor or not draft.add_passage(row, "overview"):
            break


def add_upcoming(draft: Draft) -> None:
    """Adds what happens in the next weeks."""
    _add_facts(draft, draft.ranking.facts.column("upcoming") > 0)


def add_period(draft: Draft) -> None:
    """Adds the events of the period that the request names."""
    facts = draft.ranking.facts
    _add_facts(draft, (facts.column("date") >= 1) & (facts.column("event") > 0))


def _add_facts(draft: Draft, wanted: Bools) -> None:
    facts = draft.ranking.facts
    rows = facts.rows[wanted][best(facts.share[wanted], _MOST_EVENTS)]
    for row in rows.tolist():
        draft.add_item(draft.snapshot.items["item"][row], "matches")


def _latest_session(draft: Draft) -> Ints:
    """Returns its rows, the most telling first: how it began and ended, and then what the user said that was new."""
    snapshot = draft.snapshot
    passages = snapshot.passages
    sessions = snapshot.layout.session
    ends = np.zeros(sessions.max() + 1)
    np.maximum.at(ends, sessions, passages["created_at"])
    for session in np.lexsort((np.arange(len(ends)), ends))[::-1][:_SESSIONS_LOOKED_AT]:
        rows = np.flatnonzero(sessions == session)
        rows = rows[np.array([each not in draft.hidden for each in passages["message_id"][rows].tolist()])]
        by_user = rows[passages["by_user"][rows]]
        # The conversation under way is the one whose words the request already has.
        if len(by_user) and passages["text"][by_user[-1]] not in draft.query.visible:
            worth = np.log1p(snapshot.novelty[rows]) + 2 * passages["by_user"][rows]
            worth += 4 * np.isin(rows, [*by_user[:_OPENING], by_user[-1]])
            ordered: Ints = rows[np.argsort(-worth, kind="stable")]
            return ordered
    return np.empty(0, np.int64)
