"""All that a request must know of its scope before recall, in one statement, since every chat waits for it."""

from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, exists, func, select

from memlane_memory.store import tombstones
from memlane_memory.store.schema import jobs, scopes, store_metadata, turns, user_settings
from memlane_memory.values.chats import Scope
from memlane_memory.values.views import UserSettings


@dataclass(frozen=True)
class ScopeState:
    scope_id: int
    revision: int
    oldest_index: float | None
    oldest_embed: float | None
    """When the oldest job of that kind was created, of those that have met no error."""
    knows_turn: bool
    settings: UserSettings
    ticket: int
    parent_exchange: str | None


_OLDEST = select(func.min(jobs.c.created_at)).where(jobs.c.scope_id == scopes.c.id, jobs.c.error.is_(None))
_STATE = select(
    scopes.c.id,
    scopes.c.revision,
    *(_OLDEST.where(jobs.c.kind == kind).scalar_subquery() for kind in ("index", "embed")),
    exists().where(turns.c.scope_id == scopes.c.id, turns.c.key == bindparam("turn_key")),
    select(user_settings.c.choices)
    .where(user_settings.c.tenant == scopes.c.tenant, user_settings.c.user == scopes.c.user)
    .scalar_subquery(),
    select(store_metadata.c.value).where(store_metadata.c.name == tombstones.COUNTER).scalar_subquery(),
    select(turns.c.exchange)
    .where(turns.c.scope_id == scopes.c.id, turns.c.key == bindparam("parent_key"))
    .limit(1)
    .scalar_subquery(),
).where(*(scopes.c[name] == bindparam(name) for name in ("tenant", "user", "space")))


def state_of(connection: Connection, scope: Scope, turn_key: str, parent_key: str | None = None) -> ScopeState | None:
    row = connection.execute(_STATE, {**vars(scope), "turn_key": turn_key, "parent_key": parent_key}).first()
    return (
        ScopeState(row[0], row[1], row[2], row[3], row[4], UserSettings(**row[5] or {}), int(row[6] or 0), row[7])
        if row
        else None
    )
