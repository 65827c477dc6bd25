"""The persona: items, their history and sources, and the triples that they hold."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from memlane_memory.courtesy import courteously
from memlane_memory.manage import browsing, editing
from memlane_memory.manage.browsing import Filter
from memlane_memory.manage.erasure import Target
from memlane_memory.manage.views import ItemView, MessageView
from memlane_memory.store import items, messages, policies
from memlane_memory.store.items import USER, Item, ItemType, Status
from memlane_memory.store.scopes import Shelf
from memlane_memory.text.clues import gist
from memlane_proxy.api.dependencies import Acting, Erased, ManagedScope, Using, body_of, read_body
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
async def profile(scope: ManagedScope, using: Using) -> Response:
    """All that holds today: pinned items first, then by importance."""

    def read(shelf: Shelf) -> Response:
        holding = [item for item in items.every(shelf) if item.holds_at(using.manager.now())]
        holding.sort(key=lambda item: (item.pinned, item.importance, item.valid_from), reverse=True)
        return listed(map(ItemView.of, holding), "items", user=scope.user, space=scope.space)

    return await using.manager.read_long(scope, read)


@router.get("/items", response_model=Page[ItemView])
async def list_items(
    scope: ManagedScope, using: Using, wanted: Filtered, window: Paged, status: Status | Literal["any"] = "current"
) -> Response:
    def read(shelf: Shelf) -> Response:
        found = browsing.matching_items(shelf, wanted)
        found = [item for item in found if status in ("any", item.status) and item.id < (window.cursor or item.id + 1)]
        page = page_of(found[: window.limit + 1], window.limit, lambda item: item.id)
        return listed(map(ItemView.of, page.data), next=page.next)

    return await using.manager.read_long(scope, read)


@router.post("/items", status_code=201, openapi_extra=body_of(NewItem))
async def add_item(request: Request, scope: ManagedScope, using: Using, acting: Acting) -> ItemView:
    """Add a fact, or with `type: event` and `happened_at` something that happened outside any chat."""
    return await add(await read_body(request, NewItem), scope, using, acting)


async def add(new: NewItem, scope: ManagedScope, using: Using, acting: Acting) -> ItemView:
    def look(shelf: Shelf) -> tuple[list[int], int]:
        text = editing.cleaned(new.text)
        return [item.id for item in items.every(shelf) if item.text == text], shelf.revision

    def insert(shelf: Shelf) -> Item:
        among = [*items.by_ids(shelf, alike), *(item for item, _ in items.changed(shelf, revision))]
        moment = new.happened_at or _now(shelf, using)
        details = new.model_dump(exclude={"text", "happened_at", "expires_at"})
        expires_at = new.expires_at.timestamp() if new.expires_at else None
        return editing.add(
            shelf,
            new.text,
            moment,
            using.manager.now(),
            using.settings.item_limit,
            among,
            expires_at=expires_at,
            **details,
        )

    alike, revision = await using.manager.read_long(scope, look)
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
    forget = Target(items=[item_id])
    return Erased(erased=await using.manager.erase_within(scope, forget, acting("erase", scope, f"item {item_id}")))


@router.get("/items/{item_id}/history", response_model=Page[ItemView])
async def item_history(item_id: Id, scope: ManagedScope, using: Using) -> Response:
    """The item as it stands today, then all that this replaced or absorbed."""
    return await using.manager.read_long(
        scope, lambda shelf: listed(map(ItemView.of, browsing.history(shelf, item_id)))
    )


@router.get("/items/{item_id}/sources", response_model=Page[MessageView])
async def item_sources(item_id: Id, scope: ManagedScope, using: Using) -> Response:
    def read(shelf: Shelf) -> Response:
        ids = [source.message_id for source in browsing.item(shelf, item_id).evidence]
        return listed(browsing.message_views(shelf, messages.by_ids(shelf, ids, retired_too=True)))

    return await using.manager.read_long(scope, read)


@router.get("/triples", response_model=Page[Triple])
async def triples(scope: ManagedScope, using: Using, subject: str = "", object: str = "") -> Response:
    """Of the items that hold today. The object matches by its words."""

    def read(shelf: Shelf) -> Response:
        words, now = gist(object), using.manager.now()
        return listed(
            Triple(item.subject, item.predicate, item.object, item.sentiment, item.id)
            for item in courteously(browsing.matching_items(shelf, Filter()))
            if item.predicate and item.object and item.holds_at(now)
            if subject.lower() in ("", item.subject.lower()) and words <= gist(item.object)
        )

    return await using.manager.read_long(scope, read)


def _now(shelf: Shelf, using: Using) -> datetime:
    return datetime.fromtimestamp(using.manager.now(), policies.of(shelf).zone)
