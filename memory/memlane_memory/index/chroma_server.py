"""A Chroma server, over its HTTP API. Chroma's own client has no timeouts, so a hung server would hang recall."""

from collections.abc import Callable
from contextlib import suppress
from itertools import count as counting
from typing import Any

import orjson
import urllib3
from propcache import cached_property

from memlane_memory.errors import MemlaneError
from memlane_memory.index.chroma import CONFIGURATION, Stamp, Unreachable, Vanished
from memlane_memory.ports import Floats

_FOR_A_REQUEST = 0.2
_IN_BACKGROUND = 10
_PAGE = 100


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
