"""The time that one recall has.

Finds what a request must know of its scope, once the turns that came before it can be recalled.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection

from memlane_memory.errors import EmbedderLoading, InvalidInput, describe, should_log
from memlane_memory.index.indexes import Indexes
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.protocols import Clock
from memlane_memory.queue.worker import Worker
from memlane_memory.recall.query import RecallQuery
from memlane_memory.store import scopes, tombstones, user_settings
from memlane_memory.store.database import Database
from memlane_memory.store.scope_state import ScopeState, state_of
from memlane_memory.values.chats import MOST_SHARED, Scope, Turn
from memlane_memory.values.policy import Policy
from memlane_memory.values.views import UserSettings

log = logging.getLogger("memlane")

T = TypeVar("T")

_FOR_VECTORS = 1 / 8
"""The part of its patience that a request spends on waiting for the vectors of the turns before it."""


class Deadline:
    """One request's deadline, and the one boundary at which a part's failure is caught."""

    def __init__(self, seconds: float) -> None:
        self._start, self._seconds = time.perf_counter(), seconds
        self.failed: dict[str, str] = {}
        self.timings: dict[str, float] = {}

    async def part(self, name: str, share: float, work: Awaitable[T]) -> T | None:
        """`share` is how much of the deadline may have passed when this part is done."""
        try:
            async with asyncio.timeout(self._start + share * self._seconds - time.perf_counter()):
                return await work
        except Exception as error:  # noqa: BLE001 - Memory must never break a chat.
            self.failed[name] = (
                "timeout"
                if isinstance(error, TimeoutError)
                else "loading"
                if isinstance(error, EmbedderLoading)
                else "error"
            )
            if should_log(f"recall {name}"):
                log.warning("Recall went on without its %s part: %s", name, describe(error))
            return None
        finally:
            self.timings[name] = 1000 * (time.perf_counter() - self._start)


@dataclass(frozen=True)
class Situation:
    state: ScopeState | None = None
    """None if the scope does not exist, or could not be read."""
    ticket: int | None = None
    hidden: Set[int] = frozenset()
    """Messages that must not be recalled."""
    settings: UserSettings = field(default_factory=UserSettings)
    others: Mapping[Scope, ScopeState] = field(default_factory=dict)
    """Of the other memories that were asked for, those that exist."""


@dataclass(frozen=True)
class Loader:
    database: Database
    indexes: Indexes
    worker: Worker
    clock: Clock

    async def situation(
        self, scope: Scope, patience: float, query: RecallQuery | None = None, others: Sequence[Scope] = ()
    ) -> Situation:
        """Waits for the turns received so far to be indexed, and a moment for their vectors."""

        def look(connection: Connection) -> Situation:
            known = {each: state for each in others if (state := state_of(connection, each, ""))}
            if query:
                state = state_of(connection, scope, query.position.key, query.position.parent_key)
            else:
                state = state_of(connection, scope, "")
            if not state:
                settings = user_settings.find(connection, scope.tenant, scope.user)
                return Situation(ticket=tombstones.ticket(connection), settings=settings, others=known)
            hidden = query.position.hidden_messages(connection, state, now) if query else set()
            return Situation(state, state.ticket, hidden, state.settings, known)

        start, now = time.perf_counter(), self.clock.now()
        while state := (found := await self.database.read(look)).state:
            waits = ((state.oldest_index, patience), (state.oldest_embed, patience * _FOR_VECTORS))
            wait = max((wait for oldest, wait in waits if oldest is not None and oldest <= now), default=0)
            if (left := start + wait - time.perf_counter()) <= 0:
                break
            await self.worker.progress(min(left, 0.01))
        return found

    async def snapshots(self, scope: Scope, situation: Situation, deadline: Deadline) -> dict[Scope, Snapshot]:
        """Those that hold anything. A shared memory that is slow to load must leave time for the user's own."""
        found = {}
        for each, state in {scope: situation.state, **situation.others}.items():
            part, share = ("shared", 0.5) if each.is_shared and each != scope else ("store", 0.8)
            snapshot = await deadline.part(part, share, self.indexes.snapshot(each, state)) if state else None
            if snapshot and len(snapshot.passages):
                found[each] = snapshot
        return found

    async def items(self, scope: Scope) -> Snapshot:
        """As they are now. Only its items may be used."""
        tx = await self.database.read(partial(scopes.find, scope=scope))
        return await self.indexes.items_at(tx.id, tx.revision, live=True) if tx else Snapshot(0)

    async def fresh(self, scope: Scope, patience: float) -> Snapshot | None:
        state = (await self.situation(scope, patience)).state
        return await self.indexes.snapshot(scope, state) if state else None


def others_for(scope: Scope, turn: Turn, policy: Policy) -> list[Scope]:
    """A name that no memory can have is left out, as one is that none has."""
    found = []
    for space in policy.read_spaces:
        with suppress(InvalidInput):
            found.append(Scope(tenant=scope.tenant, user=scope.user, space=space))
    for name in turn.shared[:MOST_SHARED]:
        with suppress(InvalidInput):
            found.append(Scope.shared(name, tenant=scope.tenant))
    return [each for each in found if each != scope]
