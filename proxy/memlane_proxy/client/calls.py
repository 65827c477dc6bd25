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
    """Of the whole, of what stands `under` a name, or of each row of a page."""
    method: str
    path: str
    params: Mapping[str, Any] = field(default_factory=dict)
    body: Any = None
    under: str | None = None
    headers: Mapping[str, Any] = field(default_factory=dict)
    of_tenant: bool = False
    """If so, it is the same route for the client of a shared memory."""
    content: Iterable[bytes] | AsyncIterable[bytes] | None = None

    def read(self, data: bytes) -> T:
        value = json.loads(data)
        return _typed(self.answer, value[self.under] if self.under else value)

    def read_page(self, data: bytes) -> tuple[list[T], "Call[T] | None"]:
        page = json.loads(data)
        more = None if page.get("next") is None else replace(self, params={**self.params, "cursor": page["next"]})
        return [_typed(self.answer, row) for row in page["data"]], more

    def read_line(self, line: str) -> T:
        """An import that has begun to answer reports a failure in its last line."""
        value = line if self.answer is str else json.loads(line)
        if isinstance(value, dict) and "error" in value:
            raise error_of(line.encode(), 503)
        return _typed(self.answer, value)


def memory_headers(**named: object) -> dict[str, str]:
    return {f"X-Memory-{name}": quote(str(value), "/,") for name, value in named.items() if value not in (None, "")}


def without_none(**named: Any) -> dict[str, Any]:
    return {name: value for name, value in named.items() if value is not None}


def bearer(provider_key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {provider_key}"} if provider_key else {}


def segment(name: str) -> str:
    """Left empty, or as dots, it would lead to a route that covers more."""
    if not name.strip("/"):
        raise InvalidRequest("An id or a name is empty.")
    return quote(name, safe="").replace(".", "%2E")


def _typed(kind: type[T], value: Any) -> T:
    found: T = _adapter(kind).validate_python(None if kind is type(None) else value)  # type: ignore[arg-type]
    return found


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
