"""The two places where Chroma's collections can be kept: a local folder, or a server.

Embedded Chroma gives each scope a folder, because Chroma keeps deleted vectors and a folder can be removed whole.
A server is called over its HTTP API, because Chroma's own client has no timeouts and a hung server would hang recall.
"""

import itertools
import shutil
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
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
"""The most embedded collections that are kept open."""
_REQUEST_TIMEOUT = 0.2
"""Seconds for a call to the server that a request waits for."""
_BACKGROUND_TIMEOUT = 10
_PAGE = 100


class _Opened:
    def __init__(self, client: Any, folder: Path) -> None:
        self.client = client
        self._folder = folder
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
        """Empties the files of an index that has never been saved.

        Until it first saves an index, Chroma fills two files with freed memory, which can hold anyone's text.
        """
        if not any(self._folder.glob("*/index_metadata.pickle")):
            for file in (*self._folder.glob("*/data_level0.bin"), *self._folder.glob("*/length.bin")):
                file.write_bytes(b"")


class ChromaFolder:
    """Embedded Chroma, with a subfolder for each scope."""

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
            _, least_recent = self._open.popitem(last=False)
            least_recent.client.close()
        return self._open[scope_id]

    def peek(self, scope_id: int) -> _Opened | None:
        return self._open.get(scope_id)

    def may_hold(self, scope_id: int) -> bool:
        return scope_id in self._open or (self._folder / str(scope_id)).exists()

    def drop(self, scope_id: int) -> None:
        opened = self._open.pop(scope_id, None)
        if opened:
            opened.client.close()
        folder = self._folder / str(scope_id)
        if folder.exists():
            shutil.rmtree(folder)

    def stamps(self) -> dict[int, Stamp | None]:
        return {int(path.name): None for path in self._folder.glob("*") if path.name.isdecimal()}

    def close(self) -> None:
        while self._open:
            _, opened = self._open.popitem()
            opened.client.close()
        self._lock.release()


class _Remote:
    def __init__(self, server: "ChromaServer", description: dict[str, Any]) -> None:
        self._call = server.call
        self._path = f"/{description['id']}"
        self.stamp = Stamp(**description["metadata"] or {})

    def nearest(self, vector: Floats, count: int) -> list[str]:
        body = {"query_embeddings": [vector], "n_results": count, "include": []}
        answer = self._call("POST", f"{self._path}/query", body, _REQUEST_TIMEOUT)
        return list(answer["ids"][0])

    def upsert(self, ids: list[str], vectors: Floats) -> None:
        self._call("POST", f"{self._path}/upsert", {"ids": ids, "embeddings": vectors})

    def delete(self, ids: list[str]) -> None:
        self._call("POST", f"{self._path}/delete", {"ids": ids})

    def mark(self, stamp: Stamp) -> None:
        self._call("PUT", self._path, {"new_metadata": vars(stamp)})


class ChromaServer:
    """A Chroma server. Collections are named after the store, so that several stores can share a server."""

    def __init__(self, url: str, store_id: Callable[[], str]) -> None:
        self._url = f"{url}/api/v2/tenants/default_tenant/databases/default_database/collections"
        self._http = urllib3.PoolManager(maxsize=4, retries=False)
        self._store_id = store_id

    def reserve(self) -> None:
        pass

    def open(self, scope_id: int) -> _Remote:
        body = {"name": f"{self._prefix}{scope_id}", "get_or_create": True, "configuration": CONFIGURATION}
        return _Remote(self, self.call("POST", "", body))

    def peek(self, scope_id: int) -> _Remote:
        """Fetches the collection each time, because the server may have been restored to an earlier state."""
        return _Remote(self, self.call("GET", f"/{self._prefix}{scope_id}", timeout=_REQUEST_TIMEOUT))

    def may_hold(self, scope_id: int) -> bool:
        return True

    def drop(self, scope_id: int) -> None:
        with suppress(Vanished):
            self.call("DELETE", f"/{self._prefix}{scope_id}")

    def stamps(self) -> dict[int, Stamp | None]:
        stamps: dict[int, Stamp | None] = {}
        for offset in itertools.count(0, _PAGE):
            page = self.call("GET", f"?limit={_PAGE}&offset={offset}")
            if not page:
                break
            for description in page:
                name = description["name"]
                if name.startswith(self._prefix):
                    scope_id = int(name.removeprefix(self._prefix))
                    stamps[scope_id] = _Remote(self, description).stamp
        return stamps

    def close(self) -> None:
        self._http.clear()

    def call(self, method: str, path: str, body: object = None, timeout: float = _BACKGROUND_TIMEOUT) -> Any:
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
