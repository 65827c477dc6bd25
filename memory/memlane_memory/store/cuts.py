"""Where long conversations were cut to fit their windows, kept so that later requests are cut in the same place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, delete, desc, select

from memlane_memory.store.schema import cuts
from memlane_memory.store.scopes import ScopeTransaction

_KEPT_FOR_A_SCOPE = 200

_IN_SCOPE = cuts.c.scope_id == bindparam("scope")
_LATEST_FIRST = (
    select(*cuts.c["turn", "step", "id", "key"]).where(_IN_SCOPE).order_by(*map(desc, cuts.c["turn", "step", "id"]))
)
_BY_ID = select(cuts).where(cuts.c.id == bindparam("id"))


@dataclass(frozen=True, kw_only=True)
class Cut:
    """Where a conversation was cut. Turns are counted by the user's messages in the client's history, from 0."""

    key: str = ""
    """A hash of the history that it was made for."""
    turn: int = 0
    """The turn that it was made in."""
    step: int = 0
    """How many tool results that turn had by then."""
    start: int = 0
    """The first turn that is sent."""
    steps_cut: int = 0
    """How many of the first steps of that turn's tool loop are left out."""
    shortened: int = 0
    """How many tool results are shortened, from `start` on."""
    head: int = 0
    """How many characters those tool results are shortened to."""
    conversation_ids: Sequence[int] = ()
    """The conversations in which the turns before `start` are stored."""
    summary: str = ""
    """The text that is sent in place of those turns."""


def latest(tx: ScopeTransaction, key_at: Callable[[int, int], str | None]) -> Cut | None:
    """Returns the latest of the cuts that were made for a history.

    `key_at` gives the history's key at a turn and step, or None if the history does not have them.
    """
    for turn, step, cut_id, key in tx.connection.execute(_LATEST_FIRST, {"scope": tx.id}).all():
        if key != key_at(turn, step):
            continue
        row = tx.connection.execute(_BY_ID, {"id": cut_id}).first()
        if row:
            values = {name: row._mapping[name] for name in vars(Cut())}
            values["summary"] = tx.codec.open_text(row.summary)
            return Cut(**values)
    return None


def keep(tx: ScopeTransaction, cut: Cut, now: float) -> None:
    """Stores a cut, and deletes the scope's oldest ones if it has too many."""
    values = vars(cut) | {"summary": tx.codec.seal_text(cut.summary)}
    tx.insert(cuts, **values, created_at=now)

    surplus = select(cuts.c.id).where(_IN_SCOPE).order_by(cuts.c.id.desc()).offset(_KEPT_FOR_A_SCOPE)
    tx.remove(cuts, tx.connection.scalars(surplus, {"scope": tx.id}).all())


def withdraw_summaries(tx: ScopeTransaction, conversation_ids: Sequence[int] | None = None) -> None:
    """Deletes the cuts that hold a summary of one of these conversations, or by default of any.

    The conversation's next request then makes a new cut.
    """
    query = select(*cuts.c["id", "conversation_ids", "summary"]).where(_IN_SCOPE)
    cut_ids = []
    for row in tx.connection.execute(query, {"scope": tx.id}):
        is_concerned = conversation_ids is None or not set(conversation_ids).isdisjoint(row.conversation_ids)
        if is_concerned and tx.codec.open_text(row.summary):
            cut_ids.append(row.id)
    tx.remove(cuts, cut_ids)


def expire(connection: Connection, before: float) -> None:
    connection.execute(delete(cuts).where(cuts.c.created_at < before))
