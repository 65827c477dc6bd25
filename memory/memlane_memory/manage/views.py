"""Items and messages as the API and exports show them."""

from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from memlane_memory.store.items import Item, ItemStatus, ItemType, Origin
from memlane_memory.store.messages import StoredMessage, StoredRole


@dataclass(frozen=True)
class Source:
    message: int
    quote: str


@dataclass(frozen=True, kw_only=True)
class ItemView:
    id: int
    text: str
    type: ItemType
    origin: Origin
    status: ItemStatus
    subject: str
    predicate: str
    object: str
    sentiment: str
    date_note: str
    importance: float
    pinned: bool
    valid_from: str
    valid_until: str | None
    expires_at: str | None
    successor: int | None
    evidence: list[Source]

    @classmethod
    def of(cls, item: Item) -> "ItemView":
        plain = "id text type origin status subject predicate object sentiment date_note pinned"
        return cls(
            **{name: getattr(item, name) for name in plain.split()},
            importance=round(item.importance, 4),
            valid_from=iso(item.valid_from, item.utc_offset),
            valid_until=_iso_or_none(item.valid_until, item.utc_offset),
            expires_at=_iso_or_none(item.expires_at, item.utc_offset),
            successor=item.successor_id,
            evidence=[Source(source.message_id, source.quote) for source in item.evidence],
        )


@dataclass(frozen=True, kw_only=True)
class MessageView:
    id: int
    conversation: str
    role: StoredRole
    content: str
    name: str | None
    created_at: str
    retired_at: str | None

    @classmethod
    def of(cls, message: StoredMessage, conversation: str) -> "MessageView":
        return cls(
            id=message.id,
            conversation=conversation,
            role=message.role,
            content=message.content,
            name=message.name or None,
            created_at=iso(message.created_at, message.utc_offset),
            retired_at=_iso_or_none(message.retired_at, message.utc_offset),
        )


def iso(moment: float, utc_offset: int = 0) -> str:
    return datetime.fromtimestamp(moment, timezone(timedelta(minutes=utc_offset))).isoformat()


def _iso_or_none(moment: float | None, utc_offset: int) -> str | None:
    return None if moment is None else iso(moment, utc_offset)
