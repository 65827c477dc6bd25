"""The persona: items, their history and sources, and the triples that they hold."""

from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict, Field

from memlane_memory.manage import browsing, editing, erasure
from memlane_memory.manage.browsing import Filter
from memlane_memory.manage.views import ItemView, MessageView
from memlane_memory.store import items, messages, policies
from memlane_memory.store.items import USER, Item, ItemType, Status
from memlane_memory.store.scopes import Shelf
from memlane_memory.text.clues import gist
from memlane_proxy.api.dependencies import Acting, Erased, ManagedScope, Using, body_of, read_body
from memlane_proxy.api.paging import Filtered, Id, Moment, Page, Paged, page_of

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


class Triple(BaseModel):
    subject: str
    predicate: str
    object: str
    sentiment: str
    item: int


@router.get("/profile")
async def profile(scope: ManagedScope, using: Using) -> Profile:
    """All that holds today: pinned items first, then by importance."""
    holding = [item for item in await using.manager.read(scope, items.every) if item.holds_at(using.manager.now())]
    holding.sort(key=lambda item: (item.pinned, item.importance, item.valid_from), reverse=True)
    return Profile(user=scope.user, space=scope.space, items=list(map(ItemView.of, holding)))


@router.get("/items")
async def list_items(
    scope: ManagedScope, using: Using, wanted: Filtered, window: Paged, status: Status | Literal["any"] = "current"
) -> Page[ItemView]:
    found = await using.manager.read(scope, partial(browsing.matching_items, wanted=wanted))
    found = [item for item in found if status in ("any", item.status) and item.id < (window.cursor or item.id + 1)]
    return page_of([ItemView.of(item) for item in found[: window.limit + 1]], window.limit, lambda item: item.id)


@router.post("/items", status_code=201, openapi_extra=body_of(NewItem))
async def add_item(request: Request, scope: ManagedScope, using: Using, acting: Acting) -> ItemView:
    """Add a fact, or with `type: event` and `happened_at` something that happened outside any chat."""
    return await add(await read_body(request, NewItem), scope, using, acting)


async def add(new: NewItem, scope: ManagedScope, using: Using, acting: Acting) -> ItemView:
    def insert(shelf: Shelf) -> Item:
        moment = new.happened_at or _now(shelf, using)
        details = new.model_dump(exclude={"text", "happened_at", "expires_at"})
        expires_at = new.expires_at.timestamp() if new.expires_at else None
        return editing.add(
            shelf, new.text, moment, using.manager.now(), using.settings.item_limit, expires_at=expires_at, **details
        )

    return ItemView.of(
        await using.manager.write(scope, insert, lambda item: acting("create", scope, f"item {item.id}"))
    )


@router.get("/items/{item_id}")
async def get_item(item_id: Id, scope: ManagedScope, using: Using) -> ItemView:
    return ItemView.of(await using.manager.read(scope, partial(browsing.item, item_id=item_id)))


@router.patch("/items/{item_id}", openapi_extra=body_of(Changes))
async def edit_item(item_id: Id, request: Request, scope: ManagedScope, using: Using, acting: Acting) -> ItemView:
    """Edit or pin an item. Its old text stays in its history."""

    def edit(shelf: Shelf) -> Item:
        return editing.edit(shelf, item_id, _now(shelf, using), changes.text, **columns)

    changes = await read_body(request, Changes)
    columns: dict[str, Any] = changes.model_dump(exclude={"text"}, exclude_none=True)
    if "expires_at" in changes.model_fields_set:
        columns["expires_at"] = changes.expires_at.timestamp() if changes.expires_at else None
    return ItemView.of(await using.manager.write(scope, edit, lambda _: acting("change", scope, f"item {item_id}")))


@router.delete("/items/{item_id}")
async def forget_item(item_id: Id, scope: ManagedScope, using: Using, acting: Acting) -> Erased:
    """Forget an item, the words that it came from, and the replies that repeated it."""
    forget = partial(erasure.forget_items, item_ids=[item_id], now=using.manager.now())
    return Erased(erased=await using.manager.erase_within(scope, forget, acting("erase", scope, f"item {item_id}")))


@router.get("/items/{item_id}/history")
async def item_history(item_id: Id, scope: ManagedScope, using: Using) -> Page[ItemView]:
    """The item as it stands today, then all that this replaced or absorbed."""
    family = await using.manager.read(scope, partial(browsing.history, item_id=item_id))
    return Page(data=list(map(ItemView.of, family)))


@router.get("/items/{item_id}/sources")
async def item_sources(item_id: Id, scope: ManagedScope, using: Using) -> Page[MessageView]:
    def read(shelf: Shelf) -> list[MessageView]:
        ids = [source.message_id for source in browsing.item(shelf, item_id).evidence]
        return browsing.message_views(shelf, messages.by_ids(shelf, ids, retired_too=True))

    return Page(data=await using.manager.read(scope, read))


@router.get("/triples")
async def triples(scope: ManagedScope, using: Using, subject: str = "", object: str = "") -> Page[Triple]:
    """Of the items that hold today. The object matches by its words."""
    found = [
        Triple(
            subject=item.subject, predicate=item.predicate, object=item.object, sentiment=item.sentiment, item=item.id
        )
        for item in await using.manager.read(scope, partial(browsing.matching_items, wanted=Filter()))
        if item.predicate and item.object and item.holds_at(using.manager.now())
    ]
    return Page(
        data=[
            each
            for each in found
            if subject.lower() in ("", each.subject.lower()) and gist(object) <= gist(each.object)
        ]
    )


def _now(shelf: Shelf, using: Using) -> datetime:
    return datetime.fromtimestamp(using.manager.now(), policies.of(shelf).zone)
