"""Typed clients for the memory API. What this module exports is public.

    with Client("ann", key="mlk_...") as memory:
        memory.remember("Prefers window seats.")
        hits = memory.search("flights")

`routes` describes each request as a `Call`, which `calls` defines. This module turns the routes into the methods of
`Client` and `AsyncClient`. `errors` holds what they raise.
"""

import inspect
import json
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from copy import copy
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import httpx
from pydantic_core import to_jsonable_python

from memlane_memory import Hit, ItemView, ReceiptView
from memlane_proxy.client import routes
from memlane_proxy.client.calls import Call, memory_headers, segment, without_none
from memlane_proxy.client.errors import (
    ClientError,
    Conflict,
    Forbidden,
    InvalidRequest,
    NotFound,
    RateLimited,
    Unauthorized,
    Unavailable,
    error_of,
)
from memlane_proxy.hosts import is_this_machine
from memlane_proxy.schemas import Block

__all__ = [
    "AsyncClient", "Block", "Client", "ClientError", "Conflict", "Forbidden", "Hit", "InvalidRequest", "ItemView",
    "NotFound", "RateLimited", "ReceiptView", "Unauthorized", "Unavailable",
]  # fmt: skip

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")

_URL = "http://127.0.0.1:8484/v1"
_TIMEOUT = httpx.Timeout(600, connect=10)


def _once(route: Callable[P, Call[T]]) -> Callable[Concatenate["Client", P], T]:
    """Returns a method that makes the route's request and returns its result."""

    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        call = route(*args, **kwargs)
        with self._response(call) as response:
            return call.read(response.read())

    return _described(method, route)


def _paged(route: Callable[P, Call[T]]) -> Callable[Concatenate["Client", P], Iterator[T]]:
    """Returns a method that yields the route's rows, and fetches each page when it is needed."""

    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        call: Call[T] | None = route(*args, **kwargs)
        while call:
            with self._response(call) as response:
                rows, call = call.read_page(response.read())
            yield from rows

    return _described(method, route)


def _by_line(route: Callable[P, Call[T]]) -> Callable[Concatenate["Client", P], Iterator[T]]:
    """Returns a method that yields each line of the route's streamed response."""

    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        call = route(*args, **kwargs)
        with self._response(call) as response:
            for line in response.iter_lines():
                yield call.read_line(line)

    return _described(method, route)


def _async_once(route: Callable[P, Call[T]]) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        call = route(*args, **kwargs)
        async with self._response(call) as response:
            return call.read(await response.aread())

    return _described(method, route)


def _async_paged(route: Callable[P, Call[T]]) -> Callable[Concatenate["AsyncClient", P], AsyncIterator[T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        call: Call[T] | None = route(*args, **kwargs)
        while call:
            async with self._response(call) as response:
                rows, call = call.read_page(await response.aread())
            for row in rows:
                yield row

    return _described(method, route)


def _async_by_line(route: Callable[P, Call[T]]) -> Callable[Concatenate["AsyncClient", P], AsyncIterator[T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        call = route(*args, **kwargs)
        async with self._response(call) as response:
            async for line in response.aiter_lines():
                yield call.read_line(line)

    return _described(method, route)


def _described(method: F, route: Callable[..., Any]) -> F:
    """Gives the method the route's name, docstring and parameters, so that `help` shows them."""
    self_parameter = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    route_parameters = inspect.signature(route).parameters.values()
    method.__name__ = route.__name__
    method.__doc__ = route.__doc__
    vars(method)["__signature__"] = inspect.Signature([self_parameter, *route_parameters])
    return method


class _Addressed:
    """What both clients share: which memory they address, and how they build a request."""

    _root = ""
    """The path of the shared memory, or empty for a user's."""
    _http: httpx.Client | httpx.AsyncClient

    def shared(self, name: str) -> Self:
        """Returns a client for one of the tenant's shared memories, on the same connections."""
        other = copy(self)
        other._root = f"/shared/{segment(name)}"
        return other

    def _request(self, call: Call[Any], content: Any) -> httpx.Request:
        path = call.path if call.of_tenant else self._root + call.path
        values = to_jsonable_python(without_none(**call.params))
        params = {name: json.dumps(value) if isinstance(value, dict) else value for name, value in values.items()}
        return self._http.build_request(
            call.method,
            path,
            params=params,
            json=to_jsonable_python(call.body),
            content=content,
            headers=call.headers,
        )

    def _no_answer(self, error: httpx.HTTPError) -> Unavailable:
        return Unavailable(f"Memlane did not answer at {self._http.base_url}: {type(error).__name__}.")


class Client(_Addressed):
    """One user's memory, and what the key may do in its tenant. `url` is the same as the chatbot's OPENAI_BASE_URL.

    The user may be None for the tenant's routes and its shared memories, or with a key that is bound to one.
    """

    _http: httpx.Client

    def __init__(self, user: str | None, *, url: str = _URL, key: str | None = None, space: str = "") -> None:
        self._http = httpx.Client(**_connection(user, url, key, space, httpx.HTTPTransport))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    recall = _once(routes.recall)
    profile = _once(routes.profile)
    search = _once(routes.search)
    items = _paged(routes.items)
    item = _once(routes.item)
    item_counts = _once(routes.item_counts)
    timeline = _paged(routes.timeline)
    lists = _once(routes.lists)
    list_entries = _once(routes.list_entries)
    rename_list = _once(routes.rename_list)
    agenda = _once(routes.agenda)
    reread = _once(routes.reread)
    history = _once(routes.history)
    sources = _once(routes.sources)
    remember = _once(routes.remember)
    edit = _once(routes.edit)
    put = _once(routes.put)
    put_all = _once(routes.put_all)
    item_by_key = _once(routes.item_by_key)
    message = _once(routes.message)
    messages = _paged(routes.messages)
    conversations = _paged(routes.conversations)
    speakers = _once(routes.speakers)
    projects = _once(routes.projects)
    topics = _once(routes.topics)
    triples = _once(routes.triples)
    settings = _once(routes.settings)
    change_settings = _once(routes.change_settings)
    forgotten = _once(routes.forgotten)
    undo_forgetting = _once(routes.undo_forgetting)
    preview_erasure = _once(routes.preview_erasure)
    forget = _once(routes.forget)
    forget_by_key = _once(routes.forget_by_key)
    erase_message = _once(routes.erase_message)
    erase_conversation = _once(routes.erase_conversation)
    erase_speaker = _once(routes.erase_speaker)
    erase_project = _once(routes.erase_project)
    erase_forgotten = _once(routes.erase_forgotten)
    erase = _once(routes.erase)
    tend = _once(routes.tend)
    receipt = _once(routes.receipt)
    receipts = _paged(routes.receipts)
    rate = _once(routes.rate)
    link = _once(routes.link)
    flush = _once(routes.flush)
    export = _by_line(routes.export)
    import_conversations = _once(routes.import_conversations)
    import_file = _by_line(routes.import_file)
    import_progress = _once(routes.import_progress)
    caller = _once(routes.caller)
    users = _paged(routes.users)
    shared_memories = _once(routes.shared_memories)
    policies = _once(routes.policies)
    policy = _once(routes.policy)
    put_policy = _once(routes.put_policy)
    try_policy = _once(routes.try_policy)
    delete_policy = _once(routes.delete_policy)
    keys = _once(routes.keys)
    create_key = _once(routes.create_key)
    revoke_key = _once(routes.revoke_key)
    tenants = _once(routes.tenants)
    set_retention = _once(routes.set_retention)
    set_cap = _once(routes.set_cap)
    erase_tenant = _once(routes.erase_tenant)
    queue = _once(routes.queue)
    retry = _once(routes.retry)
    retry_all = _once(routes.retry_all)
    audit = _paged(routes.audit)
    statistics = _once(routes.statistics)
    costs = _once(routes.costs)

    @contextmanager
    def _response(self, call: Call[Any]) -> Iterator[httpx.Response]:
        try:
            response = self._http.send(self._request(call, call.content), stream=True)
            try:
                if not response.is_success:
                    raise error_of(response.read(), response.status_code, response.headers.get("retry-after"))
                yield response
            finally:
                response.close()
        except httpx.HTTPError as error:
            raise self._no_answer(error) from error


class AsyncClient(_Addressed):
    """The asynchronous form of `Client`. What `Client` gives as an iterator is read with `async for`."""

    _http: httpx.AsyncClient

    def __init__(self, user: str | None, *, url: str = _URL, key: str | None = None, space: str = "") -> None:
        self._http = httpx.AsyncClient(**_connection(user, url, key, space, httpx.AsyncHTTPTransport))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    recall = _async_once(routes.recall)
    profile = _async_once(routes.profile)
    search = _async_once(routes.search)
    items = _async_paged(routes.items)
    item = _async_once(routes.item)
    item_counts = _async_once(routes.item_counts)
    timeline = _async_paged(routes.timeline)
    lists = _async_once(routes.lists)
    list_entries = _async_once(routes.list_entries)
    rename_list = _async_once(routes.rename_list)
    agenda = _async_once(routes.agenda)
    reread = _async_once(routes.reread)
    history = _async_once(routes.history)
    sources = _async_once(routes.sources)
    remember = _async_once(routes.remember)
    edit = _async_once(routes.edit)
    put = _async_once(routes.put)
    put_all = _async_once(routes.put_all)
    item_by_key = _async_once(routes.item_by_key)
    message = _async_once(routes.message)
    messages = _async_paged(routes.messages)
    conversations = _async_paged(routes.conversations)
    speakers = _async_once(routes.speakers)
    projects = _async_once(routes.projects)
    topics = _async_once(routes.topics)
    triples = _async_once(routes.triples)
    settings = _async_once(routes.settings)
    change_settings = _async_once(routes.change_settings)
    forgotten = _async_once(routes.forgotten)
    undo_forgetting = _async_once(routes.undo_forgetting)
    preview_erasure = _async_once(routes.preview_erasure)
    forget = _async_once(routes.forget)
    forget_by_key = _async_once(routes.forget_by_key)
    erase_message = _async_once(routes.erase_message)
    erase_conversation = _async_once(routes.erase_conversation)
    erase_speaker = _async_once(routes.erase_speaker)
    erase_project = _async_once(routes.erase_project)
    erase_forgotten = _async_once(routes.erase_forgotten)
    erase = _async_once(routes.erase)
    tend = _async_once(routes.tend)
    receipt = _async_once(routes.receipt)
    receipts = _async_paged(routes.receipts)
    rate = _async_once(routes.rate)
    link = _async_once(routes.link)
    flush = _async_once(routes.flush)
    export = _async_by_line(routes.export)
    import_conversations = _async_once(routes.import_conversations)
    import_file = _async_by_line(routes.import_file)
    import_progress = _async_once(routes.import_progress)
    caller = _async_once(routes.caller)
    users = _async_paged(routes.users)
    shared_memories = _async_once(routes.shared_memories)
    policies = _async_once(routes.policies)
    policy = _async_once(routes.policy)
    put_policy = _async_once(routes.put_policy)
    try_policy = _async_once(routes.try_policy)
    delete_policy = _async_once(routes.delete_policy)
    keys = _async_once(routes.keys)
    create_key = _async_once(routes.create_key)
    revoke_key = _async_once(routes.revoke_key)
    tenants = _async_once(routes.tenants)
    set_retention = _async_once(routes.set_retention)
    set_cap = _async_once(routes.set_cap)
    erase_tenant = _async_once(routes.erase_tenant)
    queue = _async_once(routes.queue)
    retry = _async_once(routes.retry)
    retry_all = _async_once(routes.retry_all)
    audit = _async_paged(routes.audit)
    statistics = _async_once(routes.statistics)
    costs = _async_once(routes.costs)

    @asynccontextmanager
    async def _response(self, call: Call[Any]) -> AsyncIterator[httpx.Response]:
        async def chunks(data: Iterable[bytes]) -> AsyncIterator[bytes]:
            for chunk in data:
                yield chunk

        # httpx's asynchronous client cannot stream a synchronous iterable.
        content = call.content
        if isinstance(content, Iterable) and not isinstance(content, bytes):
            content = chunks(content)

        try:
            response = await self._http.send(self._request(call, content), stream=True)
            try:
                if not response.is_success:
                    raise error_of(await response.aread(), response.status_code, response.headers.get("retry-after"))
                yield response
            finally:
                await response.aclose()
        except httpx.HTTPError as error:
            raise self._no_answer(error) from error


def _connection(
    user: str | None, url: str, key: str | None, space: str, direct: Callable[[], object]
) -> dict[str, Any]:
    """Returns the arguments for an httpx client."""
    headers = memory_headers(User=user, Space=space)
    if key:
        headers["X-Memory-Key"] = key
    # A client that is given a transport ignores the environment's proxies.
    transport = direct() if is_this_machine(url) else None
    return {"base_url": f"{url.rstrip('/')}/memory", "headers": headers, "timeout": _TIMEOUT, "transport": transport}
