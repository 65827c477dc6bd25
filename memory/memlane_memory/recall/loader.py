"""Loads what a request must know of its scope, within the time that one recall has.

`Loader` reads the scope's state and snapshots, once the turns that came before the request can be recalled. `Deadline`
limits each part of a recall, and records those that failed.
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
        self._start = time.perf_counter()
        self._seconds = seconds
        self.failed: dict[str, str] = {}
        self.timings: dict[str, float] = {}

    async def part(self, name: str, share: float, work: Awaitable[T]) -> T | None:
        """Returns the result of the work, or None if it fails or runs out of time.

        `share` is how much of the deadline may have passed when this part is done.
        """
        try:
            seconds_left = self._start + share * self._seconds - time.perf_counter()
            async with asyncio.timeout(seconds_left):
                return await work
        except Exception as error:  # noqa: BLE001 - Memory must never break a chat.
            self.failed[name] = _kind_of_failure(error)
            if should_log(f"recall {name}"):
                log.warning("Recall went on without its %s part: %s", name, describe(error))
            return None
        finally:
            self.timings[name] = 1000 * (time.perf_counter() - self._start)


def _kind_of_failure(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "timeout"
    if isinstance(error, EmbedderLoading):
        return "loading"
    return "error"


@dataclass(frozen=True)
class Situation:
    """What the store says of a request's scope."""

    state: ScopeState | None = None
    """None if the scope does not exist, or could not be read."""
    ticket: int | None = None
    hidden: Set[int] = frozenset()
    """Messages that must not be recalled."""
    settings: UserSettings = field(default_factory=UserSettings)
    others: Mapping[Scope, ScopeState] = field(default_factory=dict)
    """The states of the other memories that were asked for and exist."""


@dataclass(frozen=True)
class Loader:
    database: Database
    indexes: Indexes
    worker: Worker
    clock: Clock

    async def situation(
        self, scope: Scope, patience: float, query: RecallQuery | None = None, others: Sequence[Scope] = ()
    ) -> Situation:
        """Returns the scope's situation, once the turns received so far are indexed or `patience` seconds have passed.

        It also waits a moment for those turns' vectors.
        """
        start = time.perf_counter()
        now = self.clock.now()

        def read_situation(connection: Connection) -> Situation:
            other_states = _states_of(connection, others)
            if query:
                state = state_of(connection, scope, query.position.key, query.position.parent_key)
            else:
                state = state_of(connection, scope, "")
            if not state:
                settings = user_settings.find(connection, scope.tenant, scope.user)
                return Situation(ticket=tombstones.ticket(connection), settings=settings, others=other_states)

            hidden = query.position.hidden_messages(connection, state, now) if query else set()
            return Situation(state, state.ticket, hidden, state.settings, other_states)

        while True:
            situation = await self.database.read(read_situation)
            if not situation.state:
                return situation
            seconds_left = start + _longest_wait(situation.state, now, patience) - time.perf_counter()
            if seconds_left <= 0:
                return situation
            await self.worker.progress(min(seconds_left, 0.01))

    async def snapshots(self, scope: Scope, situation: Situation, deadline: Deadline) -> dict[Scope, Snapshot]:
        """Returns the snapshots of the scope and of the situation's other memories, without the empty ones."""
        states = {scope: situation.state, **situation.others}
        snapshots = {}
        for memory, state in states.items():
            if not state:
                continue
            loading = self.indexes.snapshot(memory, state)
            if memory.is_shared and memory != scope:
                # A shared memory that is slow to load must leave time for the user's own.
                snapshot = await deadline.part("shared", 0.5, loading)
            else:
                snapshot = await deadline.part("store", 0.8, loading)
            if snapshot and len(snapshot.passages):
                snapshots[memory] = snapshot
        return snapshots

    async def items(self, scope: Scope) -> Snapshot:
        """Returns a snapshot of the scope's items as they are now. Only its items may be used."""
        tx = await self.database.read(partial(scopes.find, scope=scope))
        if not tx:
            return Snapshot(0)
        return await self.indexes.items_at(tx.id, tx.revision, live=True)

    async def fresh(self, scope: Scope, patience: float) -> Snapshot | None:
        """Returns the scope's snapshot after waiting for its turns to be indexed, or None if there is no such scope."""
        situation = await self.situation(scope, patience)
        if not situation.state:
            return None
        return await self.indexes.snapshot(scope, situation.state)


def _states_of(connection: Connection, memories: Sequence[Scope]) -> dict[Scope, ScopeState]:
    """Returns the states of the memories that exist."""
    states = {}
    for memory in memories:
        state = state_of(connection, memory, "")
        if state:
            states[memory] = state
    return states


def _longest_wait(state: ScopeState, now: float, patience: float) -> float:
    """Returns the seconds that a request made at `now` may wait for the jobs that were queued before it."""
    waits = []
    if state.oldest_index is not None and state.oldest_index <= now:
        waits.append(patience)
    if state.oldest_embed is not None and state.oldest_embed <= now:
        waits.append(patience * _FOR_VECTORS)
    return max(waits, default=0)


def others_for(scope: Scope, turn: Turn, policy: Policy) -> list[Scope]:
    """Returns the other memories that a turn reads: the policy's spaces, and the shared memories that it names.

    An invalid name is left out, like the name of a memory that does not exist.
    """
    others = []
    for space in policy.read_spaces:
        with suppress(InvalidInput):
            others.append(Scope(tenant=scope.tenant, user=scope.user, space=space))
    for name in turn.shared[:MOST_SHARED]:
        with suppress(InvalidInput):
            others.append(Scope.shared(name, tenant=scope.tenant))
    return [other for other in others if other != scope]
