"""A typed client for the memory API. This module is public.

with Client("ann", key="mlk_...") as memory:
    memory.remember("Prefers window seats.")
    hits = memory.search("flights")
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter

from memlane_memory import ImportProgress, MemlaneError
from memlane_proxy.schemas import Hit, Item, ItemType, Receipt, Status

__all__ = ["Client", "ClientError", "Hit", "Item", "Receipt"]

T = TypeVar("T")


class ClientError(MemlaneError):
    """`status` is None if the server did not answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """One user's memory. `url` is the same as the chatbot's OPENAI_BASE_URL."""

    def __init__(
        self, user: str, *, url: str = "http://127.0.0.1:8484/v1", key: str | None = None, space: str = ""
    ) -> None:
        named = {"X-Memory-User": quote(user), "X-Memory-Space": quote(space), "X-Memory-Key": key}
        headers = {name: value for name, value in named.items() if value}
        self._http = httpx.Client(
            base_url=f"{url.rstrip('/')}/memory", headers=headers, timeout=httpx.Timeout(600, connect=10)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def profile(self) -> list[Item]:
        return _typed(list[Item], self._json("GET", "/profile")["items"])

    def search(self, text: str, *, limit: int = 20) -> list[Hit]:
        return _typed(list[Hit], self._json("GET", "/search", params={"q": text, "limit": limit})["data"])

    def item(self, item_id: int) -> Item:
        return _typed(Item, self._json("GET", f"/items/{item_id}"))

    def remember(
        self, text: str, *, type: ItemType = "attribute", happened_at: datetime | None = None, pinned: bool = False
    ) -> Item:
        body = {"text": text, "type": type, "pinned": pinned, "happened_at": happened_at and happened_at.isoformat()}
        return _typed(Item, self._json("POST", "/items", json=body))

    def edit(self, item_id: int, *, text: str | None = None, pinned: bool | None = None) -> Item:
        return _typed(Item, self._json("PATCH", f"/items/{item_id}", json={"text": text, "pinned": pinned}))

    def forget(self, item_id: int) -> dict[str, int]:
        return self._erase(f"/items/{item_id}")

    def erase_message(self, message_id: int) -> dict[str, int]:
        return self._erase(f"/messages/{message_id}")

    def erase_conversation(self, conversation: str) -> dict[str, int]:
        if not conversation.strip("/"):
            raise ClientError("The conversation's id is empty.")
        return self._erase(f"/conversations/{quote(conversation, safe='').replace('.', '%2E')}")

    def erase(self) -> dict[str, int]:
        """The space if the client has one, or else the whole user."""
        return self._erase("")

    def receipt(self, receipt_id: str) -> Receipt:
        return _typed(Receipt, self._json("GET", f"/receipts/{quote(receipt_id, safe='')}"))

    def rate(self, receipt_id: str, rating: float) -> None:
        self._json("POST", f"/receipts/{quote(receipt_id, safe='')}/rating", json={"rating": rating})

    def link(self, *, minutes: int = 30) -> str:
        return str(self._json("POST", "/links", params={"minutes": minutes})["url"])

    def flush(self) -> Status:
        return _typed(Status, self._json("POST", "/flush"))

    def export(self) -> Iterator[str]:
        """JSON Lines, without their line ends."""
        with self._response("GET", "/export") as response:
            yield from response.iter_lines()

    def import_file(
        self,
        data: Iterable[bytes],
        *,
        dry_run: bool = False,
        skip_bad: bool = False,
        distil: bool = False,
        model: str | None = None,
        provider_key: str | None = None,
        person: str | None = None,
    ) -> Iterator[dict[str, Any]]:
        """Yields `found`, progress, and `imported`. Nothing happens until it is iterated."""
        params = {"dry_run": dry_run, "skip_bad": skip_bad, "distil": distil}
        named = {name: value for name, value in (("model", model), ("person", person)) if value}
        headers = {"Authorization": f"Bearer {provider_key}"} if provider_key else {}
        with self._response("POST", "/import", content=data, params=params | named, headers=headers) as response:
            for event in map(json.loads, response.iter_lines()):
                if "error" in event:
                    raise ClientError(event["error"]["message"], 503)
                yield event

    def import_progress(self) -> ImportProgress:
        return _typed(ImportProgress, self._json("GET", "/import/progress"))

    def _erase(self, path: str) -> dict[str, int]:
        return _typed(dict[str, int], self._json("DELETE", path)["erased"])

    def _json(self, method: str, path: str, **arguments: Any) -> Any:
        with self._response(method, path, **arguments) as response:
            return json.loads(response.read())

    @contextmanager
    def _response(self, method: str, path: str, **arguments: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **arguments) as response:
                if not response.is_success:
                    raise ClientError(_message_of(response), response.status_code)
                yield response
        except httpx.HTTPError as error:
            raise ClientError(f"Memlane did not answer at {self._http.base_url}: {type(error).__name__}.") from error


def _message_of(response: httpx.Response) -> str:
    with suppress(ValueError, RecursionError, LookupError, TypeError):
        if message := json.loads(response.read())["error"]["message"]:
            return str(message)
    return f"The server answered {response.status_code}."


def _typed(kind: type[T], value: Any) -> T:
    return TypeAdapter(kind).validate_python(value)
