"""Embedded Chroma. Each scope has a folder, because Chroma keeps deleted vectors and a folder can be removed whole.

A Chroma server, over its HTTP API. Chroma's own client has no timeouts, so a hung server would hang recall.
"""

import shutil
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from itertools import count as counting
from pathlib import Path
from typing import Any

import filelock
import orjson
import urllib3
from propcache import cached_property

from memlane_memory.errors import MemlaneError, StoreError
from memlane_memory.index.chroma import CONFIGURATION, Stamp, Unreachable, Vanished
from memlane_memory.protocols import Floats

_OPEN_AT_ONCE = 16

_FOR_A_REQUEST = 0.2
_IN_BACKGROUND = 10
_PAGE = 100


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


class _Remote:
    def __init__(self, server: "ChromaServer", described: dict[str, Any]) -> None:
        self._call, self._path = server.call, f"/{described['id']}"
        self.stamp = Stamp(**described["metadata"] or {})

    def nearest(self, vector: Floats, count: int) -> list[str]:
        body = {"query_embeddings": [vector], "n_results": count, "include": []}
        return list(self._call("POST", f"{self._path}/query", body, _FOR_A_REQUEST)["ids"][0])

    def upsert(self, ids: list[str], vectors: Floats) -> None:
        self._call("POST", f"{self._path}/upsert", {"ids": ids, "embeddings": vectors})

    def delete(self, ids: list[str]) -> None:
        self._call("POST", f"{self._path}/delete", {"ids": ids})

    def mark(self, stamp: Stamp) -> None:
        self._call("PUT", self._path, {"new_metadata": vars(stamp)})


class ChromaServer:
    """Collections are named after the store, so that several stores can share a server."""

    def __init__(self, url: str, store_id: Callable[[], str]) -> None:
        self._url = f"{url}/api/v2/tenants/default_tenant/databases/default_database/collections"
        self._http, self._store_id = urllib3.PoolManager(maxsize=4, retries=False), store_id

    def reserve(self) -> None:
        pass

    def open(self, scope_id: int) -> _Remote:
        body = {"name": f"{self._prefix}{scope_id}", "get_or_create": True, "configuration": CONFIGURATION}
        return _Remote(self, self.call("POST", "", body))

    def peek(self, scope_id: int) -> _Remote:
        """Asked each time, because the server may have been restored to an earlier state."""
        return _Remote(self, self.call("GET", f"/{self._prefix}{scope_id}", timeout=_FOR_A_REQUEST))

    def may_hold(self, scope_id: int) -> bool:
        return True

    def drop(self, scope_id: int) -> None:
        with suppress(Vanished):
            self.call("DELETE", f"/{self._prefix}{scope_id}")

    def stamps(self) -> dict[int, Stamp | None]:
        found: dict[int, Stamp | None] = {}
        for offset in counting(0, _PAGE):
            if not (page := self.call("GET", f"?limit={_PAGE}&offset={offset}")):
                break
            own = (each for each in page if each["name"].startswith(self._prefix))
            found |= {int(each["name"].removeprefix(self._prefix)): _Remote(self, each).stamp for each in own}
        return found

    def close(self) -> None:
        self._http.clear()

    def call(self, method: str, path: str, body: object = None, timeout: float = _IN_BACKGROUND) -> Any:
        data = orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY) if body else None
        try:
            response = self._http.request(
                method, self._url + path, body=data, headers={"Content-Type": "application/json"}, timeout=timeout
            )
        except urllib3.exceptions.HTTPError as error:
            raise Unreachable(f"The Chroma server gave no answer ({type(error).__name__}).") from None
        if response.status == 404 and b"NotFoundError" in response.data:
            raise Vanished
        if response.status >= 300:
            raise MemlaneError(f"The Chroma server answered {response.status}.")
        return orjson.loads(response.data)

    @cached_property
    def _prefix(self) -> str:
        return f"memlane-{self._store_id()}-"
