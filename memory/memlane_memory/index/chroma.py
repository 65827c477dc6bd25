"""Approximate search of large memories in Chroma, embedded or on a server.

Chroma holds ids and vectors, never text, and only ever proposes: its answers are checked against the snapshot, and
rows newer than its last sync are compared exactly. So it may lag, or be deleted, without a wrong result.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from memlane_memory.errors import MemlaneError, StoreError, describe, should_log
from memlane_memory.index.nearest import ExactIndex
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.index.tables import best, distinct
from memlane_memory.protocols import Floats, Ints
from memlane_memory.store.scopes import batched

log = logging.getLogger("memlane")

CONFIGURATION = {"hnsw": {"space": "cosine", "num_threads": 1}}
_BATCH = 250
_LAG_WORTH_A_SYNC = 0.01
_PAUSE = 2

Ledger: TypeAlias = Callable[[int, int], tuple[int, Sequence[int]] | None]
"""From SQL: a scope's revision now, and its passages removed after a revision. None if the scope is erased, or
if that is too long ago to tell."""


class Unreachable(MemlaneError):
    pass


class Vanished(MemlaneError):
    """The collection was dropped, perhaps by another replica."""


@dataclass(frozen=True)
class Stamp:
    """What a collection was last brought up to."""

    embedder: str = ""
    revision: int = 0


class Collection(Protocol):
    stamp: Stamp

    def nearest(self, vector: Floats, count: int) -> list[str]: ...

    def upsert(self, ids: list[str], vectors: Floats) -> None: ...

    def delete(self, ids: list[str]) -> None: ...

    def mark(self, stamp: Stamp) -> None: ...


class Collections(Protocol):
    """One for each scope."""

    def reserve(self) -> None: ...

    def open(self, scope_id: int) -> Collection:
        """Creates it if need be."""

    def peek(self, scope_id: int) -> Collection | None:
        """For a request: quick, or not at all."""

    def may_hold(self, scope_id: int) -> bool: ...

    def drop(self, scope_id: int) -> None: ...

    def stamps(self) -> dict[int, Stamp | None]:
        """Of all that exist. None where it is not known without opening the collection."""

    def close(self) -> None: ...


class ChromaIndex:
    """Memories of at most `exact_limit` passages are searched exactly, which is faster at that size."""

    def __init__(self, collections: Collections, ledger: Ledger, embedder: str, exact_limit: int) -> None:
        self._collections, self._ledger, self._embedder, self._exact_limit = collections, ledger, embedder, exact_limit
        self._exact = ExactIndex()
        self._synced: dict[int, int] = {}
        self._erased_at: dict[int, float] = {}
        self._writing = threading.RLock()
        self._closed, self._resting_until = False, 0.0
        self._untidy = self._reachable = True

    def reserve(self) -> None:
        self._collections.reserve()

    def nearest(self, snapshot: Snapshot, vector: Floats, count: int) -> Ints:
        scope_id, table = snapshot.scope_id, snapshot.passages
        if scope_id in self._synced and len(table) > self._exact_limit:
            with self._rebuilt_on_failure(scope_id):
                collection = self._collections.peek(scope_id)
                if not collection or collection.stamp.embedder != self._embedder:
                    self._synced.pop(scope_id, None)
                    return self._exact.nearest(snapshot, vector, count)
                self._synced[scope_id] = revision = collection.stamp.revision
                proposed = table.rows_of([int(each) for each in collection.nearest(vector, count)])
                rows: Ints = distinct(np.concatenate([proposed, np.flatnonzero(table["revision"] > revision)]))
                rows = rows[table.scales[rows] > 0]
                if len(proposed) >= min(count, len(table)) // 2:
                    return rows[best(table.cosines(vector, rows), count)]
        return self._exact.nearest(snapshot, vector, count)

    def is_behind(self, snapshot: Snapshot) -> bool:
        revision, table = self._synced.get(snapshot.scope_id), snapshot.passages
        if len(table) <= self._exact_limit or not self._reachable or time.monotonic() < self._resting_until:
            return False
        return revision is None or int((table["revision"] > revision).sum()) > _LAG_WORTH_A_SYNC * len(table)

    def sync(self, snapshot: Snapshot) -> None:
        scope_id, table = snapshot.scope_id, snapshot.passages
        if not self.is_behind(snapshot):
            return
        with self._writing, self._rebuilt_on_failure(scope_id):
            if self._abandoned(snapshot):
                return
            collection = self._collections.open(scope_id)
            if collection.stamp.revision and not self._is_sound(scope_id, collection.stamp):
                self._collections.drop(scope_id)
                collection = self._collections.open(scope_id)
            since = collection.stamp.revision
            rows = np.flatnonzero((table["revision"] > since) & (table.scales > 0))
            for some in np.array_split(rows, len(rows) // _BATCH + 1) if len(rows) else ():
                if self._abandoned(snapshot):
                    return
                collection.upsert([str(each) for each in table["id"][some]], table.vectors(some))
            # This comes last, so that it also undoes what was written while another replica erased it.
            if self._purge(scope_id, collection, since or snapshot.revision):
                collection.mark(Stamp(self._embedder, revision := max(since, snapshot.revision)))
                self._synced[scope_id] = revision

    def erase(self, scope_id: int, revision: int | None = None) -> None:
        """If Chroma cannot be reached, `tidy` does it later."""
        self._erased_at[scope_id] = np.inf if revision is None else revision
        self._synced.pop(scope_id, None)
        if not self._reachable:
            self._untidy = True
        elif self._collections.may_hold(scope_id):
            with self._writing, self._rebuilt_on_failure(scope_id):
                self._collections.drop(scope_id)

    def tidy(self) -> None:
        """Removes what was erased while Chroma was out of reach, or just before a crash."""
        if not self._untidy or time.monotonic() < self._resting_until:
            return
        with self._writing, self._rebuilt_on_failure(None):
            self._untidy = False
            stamps, self._reachable = self._collections.stamps(), True
            for scope_id, stamp in stamps.items():
                if self._closed:
                    return
                if not self._is_sound(scope_id, stamp):
                    self._collections.drop(scope_id)
                elif stamp:
                    self._purge(scope_id, self._collections.open(scope_id), stamp.revision)

    def close(self) -> None:
        self._closed = True
        with self._writing:
            self._collections.close()

    def _abandoned(self, snapshot: Snapshot) -> bool:
        return self._closed or snapshot.revision < self._erased_at.get(snapshot.scope_id, 0)

    def _is_sound(self, scope_id: int, stamp: Stamp | None) -> bool:
        """A revision from the future means that the database was restored from a backup."""
        if not (now := self._ledger(scope_id, 2**62)):
            return False
        return not stamp or not stamp.revision or (stamp.embedder == self._embedder and stamp.revision <= now[0])

    def _purge(self, scope_id: int, collection: Collection, since: int) -> bool:
        """False if the whole collection had to go."""
        if not (now := self._ledger(scope_id, since)):
            self._collections.drop(scope_id)
            self._synced.pop(scope_id, None)
            return False
        for some in batched(now[1], _BATCH):
            collection.delete(list(map(str, some)))
        return True

    @contextmanager
    def _rebuilt_on_failure(self, scope_id: int | None) -> Iterator[None]:
        try:
            yield
        except Vanished:
            self._untidy |= scope_id is None
            self._synced.pop(scope_id or 0, None)
        except Exception as error:  # noqa: BLE001 - Chroma has no common error, and SQL can rebuild all that it holds.
            if should_log("chroma"):
                log.warning("The vector index failed; search is exact until it is back: %s", describe(error))
            self._resting_until, self._untidy = time.monotonic() + _PAUSE, True
            self._synced.pop(scope_id or 0, None)
            if isinstance(error, Unreachable):
                self._reachable = False
                self._synced.clear()
            elif scope_id and not isinstance(error, StoreError) and self._writing.acquire(blocking=False):
                try:
                    with suppress(MemlaneError, OSError):
                        self._collections.drop(scope_id)
                finally:
                    self._writing.release()
