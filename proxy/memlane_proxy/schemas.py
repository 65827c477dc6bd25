"""What the API answers with. The client imports it, so it imports nothing of the server."""

from typing import Generic, TypeVar

from pydantic import BaseModel

from memlane_memory import Hit, ItemType, Status
from memlane_memory import ItemView as Item
from memlane_memory import ReceiptView as Receipt

__all__ = ["Erased", "Hit", "Item", "ItemType", "Page", "Profile", "Receipt", "Status"]

T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    data: list[T]
    next: int | str | None = None
    """The `cursor` of the following page, if there is one."""


class Profile(BaseModel):
    user: str
    space: str
    items: list[Item]


class Erased(BaseModel):
    erased: dict[str, int]
    """How many of each kind of thing."""
