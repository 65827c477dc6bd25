"""Typed clients for the memory API. This module is public.

with Client("ann", key="mlk_...") as memory:
    memory.remember("Prefers window seats.")
    hits = memory.search("flights")

Each route is described once, as a function that makes its request. `Client` and `AsyncClient` send them.
"""

import inspect
import json
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from typing import Any, Concatenate, Generic, Literal, NotRequired, ParamSpec, Self, TypedDict, TypeVar, Unpack
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from memlane_memory import (
    AuditEntry,
    Category,
    ConversationView,
    Due,
    Forgotten,
    Imported,
    ImportProgress,
    ItemStatus,
    Key,
    KeyRole,
    MemlaneError,
    MessageView,
    Policy,
    QueueView,
    SharedView,
    SpeakerView,
    Synced,
    TenantView,
    TopicView,
    Triple,
    UserSettings,
    UserView,
)
from memlane_proxy.schemas import (
    Block,
    Hit,
    Identity,
    IssuedKey,
    Item,
    ItemType,
    NamedPolicy,
    Receipt,
    ServerStatistics,
    Status,
)

__all__ = [
    "AsyncClient", "Block", "Client", "ClientError", "Conflict", "Forbidden", "Hit", "InvalidRequest", "Item",
    "NotFound", "RateLimited", "Receipt", "Unauthorized", "Unavailable",
]  # fmt: skip

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
Counts = dict[str, int]

_URL = "http://127.0.0.1:8484/v1"
_TIMEOUT = httpx.Timeout(600, connect=10)
_PAGE = 200


class ClientError(MemlaneError):
    """`status` is None if the server did not answer. `code` names the cause, and `param` the field or place."""

    def __init__(
        self, message: str, status: int | None = None, *, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param
        self.retry_after: float | None = None


class InvalidRequest(ClientError):
    """Nothing was changed."""


class Unauthorized(ClientError):
    """The key is missing, unknown or revoked."""


class Forbidden(ClientError):
    """The key may not do this, or the item is locked."""


class NotFound(ClientError):
    """Or it is someone else's."""


class Conflict(ClientError):
    """The limit on items is reached, or the memory was erased meanwhile."""


class RateLimited(ClientError):
    """Try again after `retry_after` seconds."""


class Unavailable(ClientError):
    """The server did not answer, or cannot reach its store."""


_ERRORS = {
    400: InvalidRequest, 401: Unauthorized, 403: Forbidden, 404: NotFound, 409: Conflict, 413: InvalidRequest,
    429: RateLimited,
}  # fmt: skip


class _Where(TypedDict, total=False):
    type: ItemType | Literal["message"]
    since: datetime
    until: datetime
    conversation: str
    speaker: str
    metadata: Mapping[str, Any]


class _Keyed(TypedDict, total=False):
    importance: float
    expires_at: datetime | None
    subject: str
    predicate: str
    object: str
    type: ItemType
    pinned: bool
    locked: bool
    happened_at: datetime | None
    metadata: Mapping[str, Any]


class _Record(_Keyed):
    key: str
    text: str
    user: NotRequired[str]


class _Settings(TypedDict, total=False):
    paused: bool
    timezone: str | None
    retention_days: Mapping[str, float]
    undistilled: Sequence[Category]


@dataclass(frozen=True)
class _Call(Generic[T]):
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

    def read_page(self, data: bytes) -> tuple[list[T], "_Call[T] | None"]:
        page = json.loads(data)
        more = None if page.get("next") is None else replace(self, params={**self.params, "cursor": page["next"]})
        return [_typed(self.answer, row) for row in page["data"]], more


# A memory


def _recall(
    messages: str | Sequence[Mapping[str, Any]],
    *,
    budget: int | None = None,
    shared: Sequence[str] = (),
    policy: str | None = None,
    conversation: str | None = None,
    timezone: str | None = None,
) -> _Call[Block]:
    """The block that a chat with this text, or these messages, would get. Nothing is learnt."""
    said = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    named = {"Budget": budget, "Policy": policy, "Conversation": conversation, "Timezone": timezone}
    headers = _headers(Shared=",".join([shared] if isinstance(shared, str) else shared), **named)
    return _Call(Block, "POST", "/recall", body={"messages": said}, headers=headers)


def _profile() -> _Call[list[Item]]:
    return _Call(list[Item], "GET", "/profile", under="items")


def _search(
    text: str,
    *,
    limit: int = 20,
    type: ItemType | Literal["message"] | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    conversation: str | None = None,
    speaker: str | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> _Call[list[Hit]]:
    params = {"q": text, "limit": limit, "type": type, "since": since, "until": until, "conversation": conversation}
    return _Call(list[Hit], "GET", "/search", params | {"speaker": speaker, "metadata": metadata}, under="data")


def _items(*, status: ItemStatus | Literal["any"] = "current", **where: Unpack[_Where]) -> _Call[Item]:
    return _Call(Item, "GET", "/items", {"status": status, "limit": _PAGE, **where})


def _item(item_id: int) -> _Call[Item]:
    return _Call(Item, "GET", f"/items/{item_id}")


def _history(item_id: int) -> _Call[list[Item]]:
    return _Call(list[Item], "GET", f"/items/{item_id}/history", under="data")


def _sources(item_id: int) -> _Call[list[MessageView]]:
    return _Call(list[MessageView], "GET", f"/items/{item_id}/sources", under="data")


def _remember(
    text: str,
    *,
    type: ItemType = "attribute",
    happened_at: datetime | None = None,
    pinned: bool = False,
    importance: float | None = None,
    expires_at: datetime | None = None,
    subject: str | None = None,
    predicate: str | None = None,
    object: str | None = None,
) -> _Call[Item]:
    body = {"text": text, "type": type, "pinned": pinned, "happened_at": happened_at, "expires_at": expires_at}
    details = _given(importance=importance, subject=subject, predicate=predicate, object=object)
    return _Call(Item, "POST", "/items", body=body | details)


def _edit(
    item_id: int,
    *,
    text: str | None = None,
    pinned: bool | None = None,
    type: ItemType | None = None,
    importance: float | None = None,
    expires_at: datetime | Literal["never"] | None = None,
) -> _Call[Item]:
    body = _given(text=text, pinned=pinned, type=type, importance=importance, expires_at=expires_at)
    return _Call(
        Item, "PATCH", f"/items/{item_id}", body=body | ({"expires_at": None} if expires_at == "never" else {})
    )


def _put(key: str, text: str, **details: Unpack[_Keyed]) -> _Call[Item]:
    """Creates or replaces the item with this key. It is locked unless you say otherwise."""
    return _Call(Item, "PUT", f"/items/by-key/{_segment(key)}", body={"text": text, **details})


def _put_all(items: Sequence[_Record]) -> _Call[Synced]:
    """Up to 1,000, all or nothing. Each has a `key` and a `text`, and may name its own `user`."""
    return _Call(Synced, "POST", "/items/batch", body={"items": items})


def _item_by_key(key: str) -> _Call[Item]:
    return _Call(Item, "GET", f"/items/by-key/{_segment(key)}")


def _messages(**where: Unpack[_Where]) -> _Call[MessageView]:
    return _Call(MessageView, "GET", "/messages", {"limit": _PAGE, **where})


def _conversations(**where: Unpack[_Where]) -> _Call[ConversationView]:
    return _Call(ConversationView, "GET", "/conversations", {"limit": _PAGE, **where})


def _speakers() -> _Call[list[SpeakerView]]:
    return _Call(list[SpeakerView], "GET", "/speakers", under="data")


def _topics() -> _Call[list[TopicView]]:
    return _Call(list[TopicView], "GET", "/topics", under="data")


def _triples(*, subject: str = "", object: str = "") -> _Call[list[Triple]]:
    return _Call(list[Triple], "GET", "/triples", {"subject": subject, "object": object}, under="data")


def _settings() -> _Call[UserSettings]:
    return _Call(UserSettings, "GET", "/settings")


def _change_settings(**changes: Unpack[_Settings]) -> _Call[UserSettings]:
    return _Call(UserSettings, "PATCH", "/settings", body=changes)


def _forgotten() -> _Call[list[Forgotten]]:
    return _Call(list[Forgotten], "GET", "/forgotten", under="data")


def _undo_forgetting(forgotten_id: int) -> _Call[Counts]:
    return _Call(Counts, "POST", f"/forgotten/{forgotten_id}/undo", under="restored")


def _erasing(path: str) -> _Call[Counts]:
    return _Call(Counts, "DELETE", path, under="erased")


def _forget(item_id: int) -> _Call[Counts]:
    return _erasing(f"/items/{item_id}")


def _forget_by_key(key: str) -> _Call[Counts]:
    return _erasing(f"/items/by-key/{_segment(key)}")


def _erase_message(message_id: int) -> _Call[Counts]:
    return _erasing(f"/messages/{message_id}")


def _erase_conversation(conversation: str) -> _Call[Counts]:
    return _erasing(f"/conversations/{_segment(conversation)}")


def _erase_speaker(name: str) -> _Call[Counts]:
    return _erasing(f"/speakers/{_segment(name)}")


def _erase_forgotten(forgotten_id: int) -> _Call[Counts]:
    return _erasing(f"/forgotten/{forgotten_id}")


def _erase() -> _Call[Counts]:
    """The shared memory or the space, if the client has one, or else the whole user."""
    return _erasing("")


def _tend(*, dry_run: bool = False, model: str | None = None, provider_key: str | None = None) -> _Call[Due]:
    return _Call(Due, "POST", "/tend", {"dry_run": dry_run, "model": model}, headers=_bearer(provider_key))


def _receipt(receipt_id: str) -> _Call[Receipt]:
    return _Call(Receipt, "GET", f"/receipts/{_segment(receipt_id)}")


def _rate(receipt_id: str, rating: float) -> _Call[None]:
    return _Call(type(None), "POST", f"/receipts/{_segment(receipt_id)}/rating", body={"rating": rating})


def _link(*, minutes: int = 30) -> _Call[str]:
    return _Call(str, "POST", "/links", {"minutes": minutes}, under="url")


def _flush() -> _Call[Status]:
    return _Call(Status, "POST", "/flush")


def _export() -> _Call[str]:
    """JSON Lines, without their line ends."""
    return _Call(str, "GET", "/export")


def _import_conversations(
    conversations: Sequence[Mapping[str, Any]],
    *,
    distil: bool = False,
    model: str | None = None,
    provider_key: str | None = None,
    policy: str | None = None,
) -> _Call[Imported]:
    params, headers = {"distil": distil, "model": model}, _bearer(provider_key) | _headers(Policy=policy)
    return _Call(Imported, "POST", "/conversations", params, {"conversations": conversations}, headers=headers)


def _import_file(
    data: Iterable[bytes] | AsyncIterable[bytes],
    *,
    dry_run: bool = False,
    skip_bad: bool = False,
    distil: bool = False,
    model: str | None = None,
    provider_key: str | None = None,
    person: str | None = None,
    policy: str | None = None,
) -> _Call[dict[str, Any]]:
    """Yields `found`, progress, and `imported`. Nothing happens until it is iterated."""
    params = {"dry_run": dry_run, "skip_bad": skip_bad, "distil": distil, "model": model, "person": person}
    headers = _bearer(provider_key) | _headers(Policy=policy)
    return _Call(dict[str, Any], "POST", "/import", params, headers=headers, content=data)


def _import_progress() -> _Call[ImportProgress]:
    return _Call(ImportProgress, "GET", "/import/progress")


# A tenant


def _caller() -> _Call[Identity]:
    return _Call(Identity, "GET", "/caller", of_tenant=True)


def _users() -> _Call[UserView]:
    return _Call(UserView, "GET", "/users", {"limit": _PAGE}, of_tenant=True)


def _shared_memories() -> _Call[list[SharedView]]:
    return _Call(list[SharedView], "GET", "/shared", under="data", of_tenant=True)


def _policies() -> _Call[list[NamedPolicy]]:
    return _Call(list[NamedPolicy], "GET", "/policies", under="data", of_tenant=True)


def _policy(name: str) -> _Call[Policy]:
    return _Call(Policy, "GET", f"/policies/{_segment(name)}", of_tenant=True)


def _put_policy(name: str, policy: Policy) -> _Call[Policy]:
    return _Call(Policy, "PUT", f"/policies/{_segment(name)}", body=policy, of_tenant=True)


def _delete_policy(name: str) -> _Call[None]:
    return _Call(type(None), "DELETE", f"/policies/{_segment(name)}", of_tenant=True)


def _keys() -> _Call[list[Key]]:
    return _Call(list[Key], "GET", "/keys", under="data", of_tenant=True)


def _create_key(
    *,
    tenant: str | None = None,
    user: str | None = None,
    role: KeyRole = "manage",
    policy: str | None = None,
    shared: Sequence[str] = (),
) -> _Call[IssuedKey]:
    body = {"tenant": tenant, "user": user, "role": role, "policy": policy, "shared": shared}
    return _Call(IssuedKey, "POST", "/keys", body=body, of_tenant=True)


def _revoke_key(key_id: str) -> _Call[Key]:
    return _Call(Key, "DELETE", f"/keys/{_segment(key_id)}", of_tenant=True)


def _tenants() -> _Call[list[TenantView]]:
    return _Call(list[TenantView], "GET", "/tenants", under="data", of_tenant=True)


def _set_retention(tenant: str, days: Mapping[str, float]) -> _Call[None]:
    return _Call(type(None), "PATCH", f"/tenants/{_segment(tenant)}", body={"retention_days": days}, of_tenant=True)


def _erase_tenant(tenant: str) -> _Call[Counts]:
    return replace(_erasing(f"/tenants/{_segment(tenant)}"), of_tenant=True)


def _queue() -> _Call[QueueView]:
    return _Call(QueueView, "GET", "/queue", of_tenant=True)


def _retry(job_id: int) -> _Call[None]:
    return _Call(type(None), "POST", f"/queue/{job_id}/retry", of_tenant=True)


def _audit(*, user: str | None = None) -> _Call[AuditEntry]:
    return _Call(AuditEntry, "GET", "/audit", {"user": user, "limit": _PAGE}, of_tenant=True)


def _statistics(*, hours: int = 24) -> _Call[ServerStatistics]:
    return _Call(ServerStatistics, "GET", "/statistics", {"hours": hours}, of_tenant=True)


# Sending them


def _once(route: Callable[P, _Call[T]]) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *given: P.args, **named: P.kwargs) -> T:
        with self._response(call := route(*given, **named)) as response:
            return call.read(response.read())

    return _described(method, route)


def _paged(route: Callable[P, _Call[T]]) -> Callable[Concatenate["Client", P], Iterator[T]]:
    def method(self: "Client", /, *given: P.args, **named: P.kwargs) -> Iterator[T]:
        call: _Call[T] | None = route(*given, **named)
        while call:
            with self._response(call) as response:
                rows, call = call.read_page(response.read())
            yield from rows

    return _described(method, route)


def _by_line(route: Callable[P, _Call[T]]) -> Callable[Concatenate["Client", P], Iterator[T]]:
    def method(self: "Client", /, *given: P.args, **named: P.kwargs) -> Iterator[T]:
        with self._response(call := route(*given, **named)) as response:
            yield from (_line(call, line) for line in response.iter_lines())

    return _described(method, route)


def _async_once(route: Callable[P, _Call[T]]) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *given: P.args, **named: P.kwargs) -> T:
        async with self._response(call := route(*given, **named)) as response:
            return call.read(await response.aread())

    return _described(method, route)


def _async_paged(route: Callable[P, _Call[T]]) -> Callable[Concatenate["AsyncClient", P], AsyncIterator[T]]:
    async def method(self: "AsyncClient", /, *given: P.args, **named: P.kwargs) -> AsyncIterator[T]:
        call: _Call[T] | None = route(*given, **named)
        while call:
            async with self._response(call) as response:
                rows, call = call.read_page(await response.aread())
            for row in rows:
                yield row

    return _described(method, route)


def _async_by_line(route: Callable[P, _Call[T]]) -> Callable[Concatenate["AsyncClient", P], AsyncIterator[T]]:
    async def method(self: "AsyncClient", /, *given: P.args, **named: P.kwargs) -> AsyncIterator[T]:
        async with self._response(call := route(*given, **named)) as response:
            async for line in response.aiter_lines():
                yield _line(call, line)

    return _described(method, route)


def _described(method: F, route: Callable[..., Any]) -> F:
    """So that `help` shows the route's own parameters."""
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    signature = inspect.Signature([own, *inspect.signature(route).parameters.values()])
    method.__name__, method.__doc__ = route.__name__.lstrip("_"), route.__doc__
    vars(method)["__signature__"] = signature
    return method


class _Addressed:
    _root = ""
    _http: httpx.Client | httpx.AsyncClient

    def shared(self, name: str) -> Self:
        """A client for one of the tenant's shared memories, on the same connections."""
        other = copy(self)
        other._root = f"/shared/{_segment(name)}"
        return other

    def _request(self, call: _Call[Any], content: Any) -> httpx.Request:
        given = to_jsonable_python(_given(**call.params))
        return self._http.build_request(
            call.method,
            call.path if call.of_tenant else self._root + call.path,
            params={name: json.dumps(value) if isinstance(value, dict) else value for name, value in given.items()},
            json=to_jsonable_python(call.body),
            content=content,
            headers=call.headers,
        )

    def _silence(self, error: httpx.HTTPError) -> Unavailable:
        return Unavailable(f"Memlane did not answer at {self._http.base_url}: {type(error).__name__}.")


class Client(_Addressed):
    """One user's memory, and what the key may do in its tenant. `url` is the same as the chatbot's OPENAI_BASE_URL.

    The user may be None for the tenant's routes and its shared memories, or with a key that is bound to one.
    """

    _http: httpx.Client

    def __init__(self, user: str | None, *, url: str = _URL, key: str | None = None, space: str = "") -> None:
        self._http = httpx.Client(**_connection(user, url, key, space))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    recall = _once(_recall)
    profile = _once(_profile)
    search = _once(_search)
    items = _paged(_items)
    item = _once(_item)
    history = _once(_history)
    sources = _once(_sources)
    remember = _once(_remember)
    edit = _once(_edit)
    put = _once(_put)
    put_all = _once(_put_all)
    item_by_key = _once(_item_by_key)
    messages = _paged(_messages)
    conversations = _paged(_conversations)
    speakers = _once(_speakers)
    topics = _once(_topics)
    triples = _once(_triples)
    settings = _once(_settings)
    change_settings = _once(_change_settings)
    forgotten = _once(_forgotten)
    undo_forgetting = _once(_undo_forgetting)
    forget = _once(_forget)
    forget_by_key = _once(_forget_by_key)
    erase_message = _once(_erase_message)
    erase_conversation = _once(_erase_conversation)
    erase_speaker = _once(_erase_speaker)
    erase_forgotten = _once(_erase_forgotten)
    erase = _once(_erase)
    tend = _once(_tend)
    receipt = _once(_receipt)
    rate = _once(_rate)
    link = _once(_link)
    flush = _once(_flush)
    export = _by_line(_export)
    import_conversations = _once(_import_conversations)
    import_file = _by_line(_import_file)
    import_progress = _once(_import_progress)
    caller = _once(_caller)
    users = _paged(_users)
    shared_memories = _once(_shared_memories)
    policies = _once(_policies)
    policy = _once(_policy)
    put_policy = _once(_put_policy)
    delete_policy = _once(_delete_policy)
    keys = _once(_keys)
    create_key = _once(_create_key)
    revoke_key = _once(_revoke_key)
    tenants = _once(_tenants)
    set_retention = _once(_set_retention)
    erase_tenant = _once(_erase_tenant)
    queue = _once(_queue)
    retry = _once(_retry)
    audit = _paged(_audit)
    statistics = _once(_statistics)

    @contextmanager
    def _response(self, call: _Call[Any]) -> Iterator[httpx.Response]:
        try:
            response = self._http.send(self._request(call, call.content), stream=True)
            try:
                if not response.is_success:
                    raise _error(response.read(), response.status_code, response.headers.get("retry-after"))
                yield response
            finally:
                response.close()
        except httpx.HTTPError as error:
            raise self._silence(error) from error


class AsyncClient(_Addressed):
    """The same, for `await`. What `Client` gives as an iterator is read with `async for`."""

    _http: httpx.AsyncClient

    def __init__(self, user: str | None, *, url: str = _URL, key: str | None = None, space: str = "") -> None:
        self._http = httpx.AsyncClient(**_connection(user, url, key, space))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    recall = _async_once(_recall)
    profile = _async_once(_profile)
    search = _async_once(_search)
    items = _async_paged(_items)
    item = _async_once(_item)
    history = _async_once(_history)
    sources = _async_once(_sources)
    remember = _async_once(_remember)
    edit = _async_once(_edit)
    put = _async_once(_put)
    put_all = _async_once(_put_all)
    item_by_key = _async_once(_item_by_key)
    messages = _async_paged(_messages)
    conversations = _async_paged(_conversations)
    speakers = _async_once(_speakers)
    topics = _async_once(_topics)
    triples = _async_once(_triples)
    settings = _async_once(_settings)
    change_settings = _async_once(_change_settings)
    forgotten = _async_once(_forgotten)
    undo_forgetting = _async_once(_undo_forgetting)
    forget = _async_once(_forget)
    forget_by_key = _async_once(_forget_by_key)
    erase_message = _async_once(_erase_message)
    erase_conversation = _async_once(_erase_conversation)
    erase_speaker = _async_once(_erase_speaker)
    erase_forgotten = _async_once(_erase_forgotten)
    erase = _async_once(_erase)
    tend = _async_once(_tend)
    receipt = _async_once(_receipt)
    rate = _async_once(_rate)
    link = _async_once(_link)
    flush = _async_once(_flush)
    export = _async_by_line(_export)
    import_conversations = _async_once(_import_conversations)
    import_file = _async_by_line(_import_file)
    import_progress = _async_once(_import_progress)
    caller = _async_once(_caller)
    users = _async_paged(_users)
    shared_memories = _async_once(_shared_memories)
    policies = _async_once(_policies)
    policy = _async_once(_policy)
    put_policy = _async_once(_put_policy)
    delete_policy = _async_once(_delete_policy)
    keys = _async_once(_keys)
    create_key = _async_once(_create_key)
    revoke_key = _async_once(_revoke_key)
    tenants = _async_once(_tenants)
    set_retention = _async_once(_set_retention)
    erase_tenant = _async_once(_erase_tenant)
    queue = _async_once(_queue)
    retry = _async_once(_retry)
    audit = _async_paged(_audit)
    statistics = _async_once(_statistics)

    @asynccontextmanager
    async def _response(self, call: _Call[Any]) -> AsyncIterator[httpx.Response]:
        async def chunks(data: Iterable[bytes]) -> AsyncIterator[bytes]:
            for chunk in data:
                yield chunk

        given = call.content
        content = chunks(given) if isinstance(given, Iterable) and not isinstance(given, bytes) else given
        try:
            response = await self._http.send(self._request(call, content), stream=True)
            try:
                if not response.is_success:
                    raise _error(await response.aread(), response.status_code, response.headers.get("retry-after"))
                yield response
            finally:
                await response.aclose()
        except httpx.HTTPError as error:
            raise self._silence(error) from error


def _connection(user: str | None, url: str, key: str | None, space: str) -> dict[str, Any]:
    headers = _headers(User=user, Space=space) | ({"X-Memory-Key": key} if key else {})
    return {"base_url": f"{url.rstrip('/')}/memory", "headers": headers, "timeout": _TIMEOUT}


def _headers(**named: object) -> dict[str, str]:
    return {f"X-Memory-{name}": quote(str(value), "/,") for name, value in named.items() if value not in (None, "")}


def _given(**named: Any) -> dict[str, Any]:
    return {name: value for name, value in named.items() if value is not None}


def _bearer(provider_key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {provider_key}"} if provider_key else {}


def _segment(name: str) -> str:
    """Left empty, or as dots, it would lead to a route that covers more."""
    if not name.strip("/"):
        raise InvalidRequest("An id or a name is empty.")
    return quote(name, safe="").replace(".", "%2E")


def _line(call: _Call[T], line: str) -> T:
    """An import that has begun to answer reports a failure in its last line."""
    value = line if call.answer is str else json.loads(line)
    if isinstance(value, dict) and "error" in value:
        raise _error(line.encode(), 503)
    return _typed(call.answer, value)


def _error(data: bytes, status: int, retry_after: str | None = None) -> ClientError:
    kind = _ERRORS.get(status, Unavailable if status >= 500 else ClientError)
    error = kind(f"The server answered {status}.", status)
    with suppress(ValueError, RecursionError, LookupError, TypeError, AttributeError):
        said = json.loads(data)["error"]
        error = kind(str(said["message"] or error), status, code=said.get("code"), param=said.get("param"))
    error.retry_after = float(retry_after) if retry_after and retry_after.isdecimal() else None
    return error


def _typed(kind: type[T], value: Any) -> T:
    found: T = _adapter(kind).validate_python(None if kind is type(None) else value)  # type: ignore[arg-type]
    return found


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
