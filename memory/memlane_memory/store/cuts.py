"""Where long conversations were cut to fit their windows, kept so that later requests are cut in the same place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, delete, desc, select

from memlane_memory.store.schema import cuts
from memlane_memory.store.scopes import ScopeTransaction

_KEPT_FOR_A_SCOPE = 200


@dataclass(frozen=True, kw_only=True)
class Cut:
    """Turns are counted by the user's messages in the client's history, from 0."""

    key: str = ""
    """A hash of the history that it was made for."""
    turn: int = 0
    step: int = 0
    """The turn that it was made in, and how many tool results that had by then."""
    start: int = 0
    """The first turn that is sent."""
    shortened: int = 0
    head: int = 0
    """How many tool results from there on are shortened, and to how many characters."""
    conversation_ids: Sequence[int] = ()
    """Where the turns before `start` are stored."""
    summary: str = ""
    """What stands in their place, as it is sent."""


_OWN = cuts.c.scope_id == bindparam("scope")
_HEADS = select(*cuts.c["turn", "step", "id", "key"]).where(_OWN).order_by(*map(desc, cuts.c["turn", "step", "id"]))
_BY_ID = select(cuts).where(cuts.c.id == bindparam("id"))


def latest(tx: ScopeTransaction, key_at: Callable[[int, int], str | None]) -> Cut | None:
    """Of those that were made for a history. `key_at` gives its key at a turn and step, if it has them."""
    for turn, step, cut_id, key in tx.connection.execute(_HEADS, {"scope": tx.id}).all():
        if key == key_at(turn, step) and (row := tx.connection.execute(_BY_ID, {"id": cut_id}).first()):
            values = {name: row._mapping[name] for name in vars(Cut())}
            values["summary"] = tx.codec.open_text(row.summary)
            return Cut(**values)
    return None


def keep(tx: ScopeTransaction, cut: Cut, now: float) -> None:
    tx.insert(cuts, **vars(cut) | {"summary": tx.codec.seal_text(cut.summary)}, created_at=now)
    surplus = select(cuts.c.id).where(_OWN).order_by(cuts.c.id.desc()).offset(_KEPT_FOR_A_SCOPE)
    tx.remove(cuts, tx.connection.scalars(surplus, {"scope": tx.id}).all())


def withdraw_summaries(tx: ScopeTransaction, conversation_ids: Sequence[int] | None = None) -> None:
    """By default all. A cut goes with its summary, so its conversation's next request makes a new one."""
    rows = tx.connection.execute(select(*cuts.c["id", "conversation_ids", "summary"]).where(_OWN), {"scope": tx.id})
    concerned = (row for row in rows if conversation_ids is None or set(conversation_ids) & set(row.conversation_ids))
    tx.remove(cuts, [row.id for row in concerned if tx.codec.open_text(row.summary)])


def expire(connection: Connection, before: float) -> None:
    connection.execute(delete(cuts).where(cuts.c.created_at < before))
