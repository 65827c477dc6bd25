"""Embedded Chroma. Each scope has a folder, because Chroma keeps deleted vectors and a folder can be removed whole."""

import shutil
from collections import OrderedDict
from pathlib import Path
from typing import Any

import filelock

from memlane_memory.errors import StoreError
from memlane_memory.index.chroma import CONFIGURATION, Stamp
from memlane_memory.ports import Floats

_OPEN_AT_ONCE = 16


class _Opened:
    def __init__(self, client: Any, folder: Path) -> None:
        self.client, self._folder = client, folder
        try:
            self._collection = client.get_or_create_collection(
                "passages", configuration=CONFIGURATION, embedding_function=None
            )
            self._collection.get(limit=1, include=["embeddings"])  # Loads the index, which may write its files.
            self._clear_unsaved()
        except BaseException:
            client.close()
            raise
        self.stamp = Stamp(**self._collection.metadata or {})

    def nearest(self, vector: Floats, count: int) -> list[str]:
        return list(self._collection.query(vector, n_results=count, include=[])["ids"][0])

    def upsert(self, ids: list[str], vectors: Floats) -> None:
        self._collection.upsert(ids, vectors)
        self._clear_unsaved()

    def delete(self, ids: list[str]) -> None:
        self._collection.delete(ids)

    def mark(self, stamp: Stamp) -> None:
        self._collection.modify(metadata=vars(stamp))
        self.stamp = stamp

    def _clear_unsaved(self) -> None:
        """Until it first saves an index, Chroma fills two files with freed memory, which can hold anyone's text."""
        if not any(self._folder.glob("*/index_metadata.pickle")):
            for file in (*self._folder.glob("*/data_level0.bin"), *self._folder.glob("*/length.bin")):
                file.write_bytes(b"")


class ChromaFolder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._open: OrderedDict[int, _Opened] = OrderedDict()
        self._lock = filelock.FileLock(f"{folder}.lock", thread_local=False)

    def reserve(self) -> None:
        try:
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock.acquire(timeout=0)
        except filelock.Timeout:
            raise StoreError(
                f"Another Memlane is using {self._folder}. Give each store a data folder of its own."
            ) from None
        except OSError:
            pass  # Where nothing can be written, nothing can be damaged.

    def open(self, scope_id: int) -> _Opened:
        if scope_id not in self._open:
            import chromadb  # Takes a second and 60 MB, which most servers never need.

            settings = chromadb.config.Settings(anonymized_telemetry=False, _env_file=None)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            folder = self._folder / str(scope_id)
            self._open[scope_id] = _Opened(chromadb.PersistentClient(folder, settings), folder)
        self._open.move_to_end(scope_id)
        while len(self._open) > _OPEN_AT_ONCE:
            self._open.popitem(last=False)[1].client.close()
        return self._open[scope_id]

    def peek(self, scope_id: int) -> _Opened | None:
        return self._open.get(scope_id)

    def may_hold(self, scope_id: int) -> bool:
        return scope_id in self._open or (self._folder / str(scope_id)).exists()

    def drop(self, scope_id: int) -> None:
        if opened := self._open.pop(scope_id, None):
            opened.client.close()
        if (self._folder / str(scope_id)).exists():
            shutil.rmtree(self._folder / str(scope_id))

    def stamps(self) -> dict[int, Stamp | None]:
        return {int(each.name): None for each in self._folder.glob("*") if each.name.isdecimal()}

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].client.close()
        self._lock.release()
