"""Finding the passages nearest a vector: the interface, and exact search."""

from typing import Protocol

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.index.tables import best
from memlane_memory.protocols import Floats, Ints


class VectorIndex(Protocol):
    def reserve(self) -> None:
        """At start-up. Raises StoreError if another process has what cannot be shared."""

    def nearest(self, snapshot: Snapshot, vector: Floats, count: int) -> Ints:
        """Rows of the snapshot's passages, nearest first. Right even if `sync` has never run."""

    def is_behind(self, snapshot: Snapshot) -> bool: ...

    def sync(self, snapshot: Snapshot) -> None:
        """Bring whatever is kept outside the snapshot up to date with it."""

    def erase(self, scope_id: int, revision: int | None = None) -> None:
        """Drop all that is kept of the scope. With a revision, it may be rebuilt from that one on."""

    def tidy(self) -> None:
        """Finish any erasure that was left undone."""

    def close(self) -> None: ...


class ExactIndex:
    """Compares the query with every vector of the snapshot, and keeps nothing of its own."""

    def nearest(self, snapshot: Snapshot, vector: Floats, count: int) -> Ints:
        cosines = snapshot.passages.all_cosines(vector)
        cosines[snapshot.passages.scales == 0] = -2
        rows = best(cosines, count)
        return rows[cosines[rows] > -2]

    def is_behind(self, snapshot: Snapshot) -> bool:
        return False

    def sync(self, snapshot: Snapshot) -> None:
        pass

    def reserve(self) -> None:
        pass

    def tidy(self) -> None:
        pass

    def erase(self, scope_id: int, revision: int | None = None) -> None:
        pass

    def close(self) -> None:
        pass
