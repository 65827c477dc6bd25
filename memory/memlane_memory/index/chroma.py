"""Approximate search of large memories in embedded Chroma.

Chroma holds ids and vectors, never text, and only ever proposes: its answers are checked against the snapshot, and
rows newer than its last sync are compared exactly. So it may lag, or be deleted, without a wrong result. Each scope
has a folder of its own, because Chroma keeps deleted vectors in its files and a folder can be removed whole.
"""

import logging
import shutil
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from memlane_memory.errors import describe
from memlane_memory.index.nearest import ExactIndex
from memlane_memory.index.sheet import best, distinct
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.ports import Floats, Ints

log = logging.getLogger("memlane")

_OPEN_AT_ONCE = 16
_BATCH = 250
_LAG_WORTH_A_SYNC = 0.01


@dataclass
class _Mirror:
    client: Any
    collection: Any
    revision: int


class ChromaIndex:
    """Memories of at most `exact_limit` passages are searched exactly, which is faster at that size."""

    def __init__(self, folder: Path, embedder: str, exact_limit: int) -> None:
        self._folder, self._embedder, self._exact_limit = folder, embedder, exact_limit
        self._exact = ExactIndex()
        self._open: OrderedDict[int, _Mirror] = OrderedDict()
        self._erased_at: dict[int, float] = {}
        self._writing = threading.RLock()
        self._closed = False

    def nearest(self, snapshot: Snapshot, vector: Floats, count: int) -> Ints:
        mirror, sheet = self._open.get(snapshot.scope_id), snapshot.passages
        if mirror and mirror.revision and len(sheet) > self._exact_limit:
            with self._rebuilt_on_failure(snapshot.scope_id):
                newer = np.flatnonzero(sheet["revision"] > mirror.revision)
                ids = mirror.collection.query(vector, n_results=count, include=[])["ids"][0]
                rows: Ints = distinct(np.concatenate([sheet.rows_of([int(each) for each in ids]), newer]))
                rows = rows[sheet.scales[rows] > 0]
                if len(rows) >= min(count, len(sheet)) // 2:
                    return rows[best(sheet.cosines(vector, rows), count)]
        return self._exact.nearest(snapshot, vector, count)

    def is_behind(self, snapshot: Snapshot) -> bool:
        mirror, sheet = self._open.get(snapshot.scope_id), snapshot.passages
        if len(sheet) <= self._exact_limit:
            return False
        return not mirror or int((sheet["revision"] > mirror.revision).sum()) > _LAG_WORTH_A_SYNC * len(sheet)

    def sync(self, snapshot: Snapshot) -> None:
        if not self.is_behind(snapshot):
            return
        with self._writing, self._rebuilt_on_failure(snapshot.scope_id):
            if self._abandoned(snapshot):
                return
            mirror, sheet = self._opened(snapshot), snapshot.passages
            rows = np.flatnonzero((sheet["revision"] > mirror.revision) & (sheet.scales > 0))
            for some in np.array_split(rows, len(rows) // _BATCH + 1) if len(rows) else ():
                if self._abandoned(snapshot):
                    return
                mirror.collection.upsert([str(each) for each in sheet["id"][some]], sheet.vectors(some))
            if mirror.collection.count() > len(sheet):
                stored = np.array(mirror.collection.get(include=[])["ids"], np.int64)
                for gone in np.array_split(stored[~np.isin(stored, sheet["id"])], len(stored) // _BATCH + 1):
                    if len(gone):
                        mirror.collection.delete([str(each) for each in gone])
            mirror.revision = max(mirror.revision, snapshot.revision)
            mirror.collection.modify(metadata={"embedder": self._embedder, "revision": mirror.revision})

    def erase(self, scope_id: int, revision: int | None = None) -> None:
        self._erased_at[scope_id] = np.inf if revision is None else revision
        if scope_id in self._open or (self._folder / str(scope_id)).exists():
            with self._writing:
                self._discard(scope_id)

    def close(self) -> None:
        self._closed = True
        with self._writing:
            while self._open:
                self._open.popitem()[1].client.close()

    def _abandoned(self, snapshot: Snapshot) -> bool:
        return self._closed or snapshot.revision < self._erased_at.get(snapshot.scope_id, 0)

    def _opened(self, snapshot: Snapshot) -> _Mirror:
        scope_id = snapshot.scope_id
        if scope_id not in self._open:
            import chromadb  # Takes a second and 60 MB, which most servers never need.

            settings = chromadb.config.Settings(anonymized_telemetry=False, _env_file=None)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            client = chromadb.PersistentClient(self._folder / str(scope_id), settings)
            mirror = self._open[scope_id] = _Mirror(client, None, 0)
            mirror.collection = client.get_or_create_collection(
                "passages", configuration={"hnsw": {"space": "cosine", "num_threads": 1}}, embedding_function=None
            )
            synced = mirror.collection.metadata or {"embedder": self._embedder, "revision": 0}
            # A revision from the future means that the database was restored from a backup.
            if synced["embedder"] != self._embedder or synced["revision"] > snapshot.revision:
                self._discard(scope_id)
                return self._opened(snapshot)
            mirror.revision = synced["revision"]
        self._open.move_to_end(scope_id)
        while len(self._open) > _OPEN_AT_ONCE:
            self._open.popitem(last=False)[1].client.close()
        return self._open[scope_id]

    def _discard(self, scope_id: int) -> None:
        if mirror := self._open.pop(scope_id, None):
            mirror.client.close()
        if (self._folder / str(scope_id)).exists():
            shutil.rmtree(self._folder / str(scope_id))

    @contextmanager
    def _rebuilt_on_failure(self, scope_id: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - Chroma has no common error, and SQL can rebuild all that it holds.
            log.warning("A vector index failed and will be rebuilt; search is exact meanwhile: %s", describe(error))
            if self._writing.acquire(blocking=False):
                try:
                    self._discard(scope_id)
                finally:
                    self._writing.release()
