"""Reads all that a request must know of its scope before recall. It is one statement, since every chat waits for it."""

from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, exists, func, select

from memlane_memory.store import tombstones
from memlane_memory.store.schema import jobs, scopes, store_metadata, turns, user_settings
from memlane_memory.values.chats import Scope
from memlane_memory.values.views import UserSettings

_OLDEST_JOB = select(func.min(jobs.c.created_at)).where(jobs.c.scope_id == scopes.c.id, jobs.c.error.is_(None))
_KNOWS_TURN = exists().where(turns.c.scope_id == scopes.c.id, turns.c.key == bindparam("turn_key"))
_CHOICES = select(user_settings.c.choices).where(
    user_settings.c.tenant == scopes.c.tenant, user_settings.c.user == scopes.c.user
)
_TICKET = select(store_metadata.c.value).where(store_metadata.c.name == tombstones.COUNTER)
_PARENT = (turns.c.scope_id == scopes.c.id, turns.c.key == bindparam("parent_key"))
_PARENT_EXCHANGE = select(turns.c.exchange).where(*_PARENT).limit(1)
_CONVERSATION = select(func.max(turns.c.conversation_id)).where(*_PARENT)
_STATE = select(
    scopes.c.id,
    scopes.c.revision,
    _OLDEST_JOB.where(jobs.c.kind == "index").scalar_subquery(),
    _OLDEST_JOB.where(jobs.c.kind == "embed").scalar_subquery(),
    _KNOWS_TURN,
    _CHOICES.scalar_subquery(),
    _TICKET.scalar_subquery(),
    _PARENT_EXCHANGE.scalar_subquery(),
    _CONVERSATION.scalar_subquery(),
).where(*(scopes.c[name] == bindparam(name) for name in ("tenant", "user", "space")))


@dataclass(frozen=True)
class ScopeState:
    scope_id: int
    revision: int
    oldest_index: float | None
    """When the oldest `index` job was created, of those that have met no error."""
    oldest_embed: float | None
    """When the oldest `embed` job was created, of those that have met no error."""
    knows_turn: bool
    """Whether a turn with the request's key is stored."""
    settings: UserSettings
    ticket: int
    parent_exchange: str | None
    """The `exchange` hash of a stored turn with the parent's key."""
    conversation_id: int | None
    """The latest conversation that has such a turn."""


def state_of(connection: Connection, scope: Scope, turn_key: str, parent_key: str | None = None) -> ScopeState | None:
    row = connection.execute(_STATE, {**vars(scope), "turn_key": turn_key, "parent_key": parent_key}).first()
    if not row:
        return None

    scope_id, revision, oldest_index, oldest_embed, knows_turn, choices, ticket, parent_exchange, conversation_id = row
    return ScopeState(
        scope_id=scope_id,
        revision=revision,
        oldest_index=oldest_index,
        oldest_embed=oldest_embed,
        knows_turn=knows_turn,
        settings=UserSettings(**(choices or {})),
        ticket=int(ticket or 0),
        parent_exchange=parent_exchange,
        conversation_id=conversation_id,
    )
