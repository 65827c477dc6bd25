"""What the API answers with. The client imports it, so it imports nothing of the server."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from pydantic import BaseModel, Field

from memlane_memory import Hit, ItemType, Key, KeyRole, Policy, Statistics, Status
from memlane_memory import ItemView as Item
from memlane_memory import ReceiptView as Receipt

__all__ = [
    "Block", "Erased", "Hit", "Identity", "IssuedKey", "Item", "ItemPage", "ItemType", "NamedPolicy", "Page",
    "Profile", "Receipt", "ServerStatistics", "Status",
]  # fmt: skip

T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    data: list[T]
    next: int | str | None = None
    """The `cursor` of the following page, if there is one."""


class ItemPage(Page[Item]):
    private: list[int] = Field(description="Those that recall takes for private: marked so, or else by their text.")


class Profile(BaseModel):
    user: str
    space: str
    items: list[Item]


class Erased(BaseModel):
    erased: dict[str, int]
    """How many of each kind of thing."""


class Block(BaseModel):
    block: str
    """Empty if nothing was worth its tokens."""
    tokens: int
    failed: dict[str, str]


class Identity(BaseModel):
    tenant: str
    user: str | None
    role: KeyRole
    link: bool
    open: bool
    key_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class IssuedKey(Key):
    key: str
    """The secret, which is never shown again."""


class NamedPolicy(Policy):
    name: str


class ServerStatistics(Statistics):
    skipped: dict[str, int] = Field(description="By reason, since this server started. Only for its operator.")
