"""The persona: items, their history and sources, and the triples that they hold."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from memlane_memory.manage import browsing, editing
from memlane_memory.manage.browsing import Filter
from memlane_memory.manage.erasure import Target
from memlane_memory.manage.views import ItemView, MessageView
from memlane_memory.priority import with_pauses
from memlane_memory.store import items, messages, user_settings
from memlane_memory.store.items import USER, Item, ItemStatus, ItemType
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.clues import stem_prefixes
from memlane_proxy.api.dependencies import ActorDep, Erased, ManagedScope, ServicesDep, body_of, read_body
from memlane_proxy.api.paging import Filtered, Id, Moment, Page, Paged, listed, page_of

router = APIRouter(prefix="/v1/memory", tags=["items"])

Text = Annotated[str, Field(min_length=1, max_length=2000)]
Word = Annotated[str, Field(max_length=200)]
Importance = Annotated[
    float, Field(ge=0, le=1, description="From 0.7 on, an item is shown whatever the request's words.")
]


class NewItem(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: Text
    type: ItemType = "attribute"
    importance: Importance = 0.6
    pinned: bool = False
    happened_at: Moment | None = None
    expires_at: Moment | None = None
    subject: Word = USER
    predicate: Word = ""
    object: Word = ""


class Changes(BaseModel):
    """What is left out stays. `expires_at` is cleared by null."""

    model_config = ConfigDict(extra="forbid")

    text: Text | None = None
    type: ItemType | None = None
    importance: Importance | None = None
    pinned: bool | None = None
    expires_at: Moment | None = None


class Profile(BaseModel):
    user: str
    space: str
    items: list[ItemView]


@dataclass(frozen=True)
class Triple:
    subject: str
    predicate: str
    object: str
    sentiment: str
    item: int


@router.get("/profile", response_model=Profile)
async def profile(scope: ManagedScope, services: ServicesDep) -> Response:
    """All that holds today: pinned items first, then by importance."""

    def read(tx: ScopeTransaction) -> Response:
        holding = [item for item in items.every(tx) if item.holds_at(services.manager.now())]
        holding.sort(key=lambda item: (item.pinned, item.importance, item.valid_from), reverse=True)
        return listed(map(ItemView.of, holding), "items", user=scope.user, space=scope.space)

    return await services.manager.read_long(scope, read)


@router.get("/items", response_model=Page[ItemView])
async def list_items(
    scope: ManagedScope,
    services: ServicesDep,
    wanted: Filtered,
    window: Paged,
    status: ItemStatus | Literal["any"] = "current",
) -> Response:
    def read(tx: ScopeTransaction) -> Response:
        found = browsing.matching_items(tx, wanted)
        found = [item for item in found if status in ("any", item.status) and item.id < (window.cursor or item.id + 1)]
        page = page_of(found[: window.limit + 1], window.limit, lambda item: item.id)
        return listed(map(ItemView.of, page.data), next=page.next)

    return await services.manager.read_long(scope, read)


@router.post("/items", status_code=201, openapi_extra=body_of(NewItem))
async def add_item(request: Request, scope: ManagedScope, services: ServicesDep, actor: ActorDep) -> ItemView:
    """Add a fact, or with `type: event` and `happened_at` something that happened outside any chat."""
    return await add(await read_body(request, NewItem), scope, services, actor)


async def add(new: NewItem, scope: ManagedScope, services: ServicesDep, actor: ActorDep) -> ItemView:
    def look(tx: ScopeTransaction) -> tuple[list[int], int]:
        text = editing.cleaned(new.text)
        return [item.id for item in items.every(tx) if item.text == text], tx.revision

    def insert(tx: ScopeTransaction) -> Item:
        among = [*items.by_ids(tx, alike), *(item for item, _ in items.changed(tx, revision))]
        moment = new.happened_at or _now(tx, services)
        details = new.model_dump(exclude={"text", "happened_at", "expires_at"})
        expires_at = new.expires_at.timestamp() if new.expires_at else None
        return editing.add(
            tx,
            new.text,
            moment,
            services.manager.now(),
            services.settings.item_limit,
            among,
            expires_at=expires_at,
            **details,
        )

    alike, revision = await services.manager.read_long(scope, look)
    return ItemView.of(
        await services.manager.write(scope, insert, lambda item: actor("create", scope, f"item {item.id}"))
    )


@router.get("/items/{item_id}")
async def get_item(item_id: Id, scope: ManagedScope, services: ServicesDep) -> ItemView:
    return ItemView.of(await services.manager.read(scope, partial(browsing.item, item_id=item_id)))


@router.patch("/items/{item_id}", openapi_extra=body_of(Changes))
async def edit_item(
    item_id: Id, request: Request, scope: ManagedScope, services: ServicesDep, actor: ActorDep
) -> ItemView:
    """Edit or pin an item. Its old text stays in its history."""

    def edit(tx: ScopeTransaction) -> Item:
        return editing.edit(tx, item_id, _now(tx, services), changes.text, **columns)

    changes = await read_body(request, Changes)
    columns: dict[str, Any] = changes.model_dump(exclude={"text"}, exclude_none=True)
    if "expires_at" in changes.model_fields_set:
        columns["expires_at"] = changes.expires_at.timestamp() if changes.expires_at else None
    return ItemView.of(await services.manager.write(scope, edit, lambda _: actor("change", scope, f"item {item_id}")))


@router.delete("/items/{item_id}")
async def forget_item(item_id: Id, scope: ManagedScope, services: ServicesDep, actor: ActorDep) -> Erased:
    """Forget an item, the words that it came from, and the replies that repeated it."""
    forget = Target(items=[item_id])
    return Erased(erased=await services.manager.erase_within(scope, forget, actor("erase", scope, f"item {item_id}")))


@router.get("/items/{item_id}/history", response_model=Page[ItemView])
async def item_history(item_id: Id, scope: ManagedScope, services: ServicesDep) -> Response:
    """The item as it stands today, then all that this replaced or absorbed."""
    return await services.manager.read_long(scope, lambda tx: listed(map(ItemView.of, browsing.history(tx, item_id))))


@router.get("/items/{item_id}/sources", response_model=Page[MessageView])
async def item_sources(item_id: Id, scope: ManagedScope, services: ServicesDep) -> Response:
    def read(tx: ScopeTransaction) -> Response:
        ids = [source.message_id for source in browsing.item(tx, item_id).evidence]
        return listed(browsing.message_views(tx, messages.by_ids(tx, ids, retired_too=True)))

    return await services.manager.read_long(scope, read)


@router.get("/triples", response_model=Page[Triple])
async def triples(scope: ManagedScope, services: ServicesDep, subject: str = "", object: str = "") -> Response:
    """Of the items that hold today. The object matches by its words."""

    def read(tx: ScopeTransaction) -> Response:
        words, now = stem_prefixes(object), services.manager.now()
        return listed(
            Triple(item.subject, item.predicate, item.object, item.sentiment, item.id)
            for item in with_pauses(browsing.matching_items(tx, Filter()))
            if item.predicate and item.object and item.holds_at(now)
            if subject.lower() in ("", item.subject.lower()) and words <= stem_prefixes(item.object)
        )

    return await services.manager.read_long(scope, read)


def _now(tx: ScopeTransaction, services: ServicesDep) -> datetime:
    return datetime.fromtimestamp(services.manager.now(), user_settings.of(tx).zone)
