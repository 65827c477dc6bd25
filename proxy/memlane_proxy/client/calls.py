"""A request to the memory API, and how its answer is read."""

import json
from collections.abc import AsyncIterable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Generic, TypeVar
from urllib.parse import quote

from pydantic import TypeAdapter

from memlane_proxy.client.errors import InvalidRequest, error_of

T = TypeVar("T")


@dataclass(frozen=True)
class Call(Generic[T]):
    answer: type[T]
    """The type of the result: the whole response, the field that `under` names, or each row of a page."""
    method: str
    path: str
    params: Mapping[str, Any] = field(default_factory=dict)
    body: Any = None
    under: str | None = None
    headers: Mapping[str, Any] = field(default_factory=dict)
    of_tenant: bool = False
    """Whether the route is the tenant's. Its path is then the same for the client of a shared memory."""
    content: Iterable[bytes] | AsyncIterable[bytes] | None = None

    def read(self, data: bytes) -> T:
        value = json.loads(data)
        return _typed(self.answer, value[self.under] if self.under else value)

    def read_page(self, data: bytes) -> tuple[list[T], "Call[T] | None"]:
        """Returns a page's rows, and the call for the next page if there is one."""
        page = json.loads(data)
        next_call = None
        if page.get("next") is not None:
            next_call = replace(self, params={**self.params, "cursor": page["next"]})

        rows = [_typed(self.answer, row) for row in page["data"]]
        return rows, next_call

    def read_line(self, line: str) -> T:
        """Reads one line of a stream. An import that has begun to answer reports a failure in its last line."""
        value = line if self.answer is str else json.loads(line)
        if isinstance(value, dict) and "error" in value:
            raise error_of(line.encode(), 503)
        return _typed(self.answer, value)


def memory_headers(**named: object) -> dict[str, str]:
    """Returns a percent-encoded X-Memory- header for each argument that is neither None nor empty."""
    return {f"X-Memory-{name}": quote(str(value), "/,") for name, value in named.items() if value not in (None, "")}


def without_none(**named: Any) -> dict[str, Any]:
    return {name: value for name, value in named.items() if value is not None}


def bearer(provider_key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {provider_key}"} if provider_key else {}


def segment(name: str) -> str:
    """Returns the name as one segment of a path. Left empty, or as dots, it would lead to a route that covers more."""
    if not name.strip("/"):
        raise InvalidRequest("An id or a name is empty.")
    return quote(name, safe="").replace(".", "%2E")


def _typed(kind: type[T], value: Any) -> T:
    """Validates a JSON value as `kind`. A call whose result is None ignores what the server sent."""
    if kind is type(None):
        value = None
    result: T = _adapter(kind).validate_python(value)  # type: ignore[arg-type]
    return result


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
