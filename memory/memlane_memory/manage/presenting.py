"""Turns stored items and messages into their views."""

from memlane_memory.priority import pause_if_due
from memlane_memory.store.items import Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.views import ItemView, MessageView, Source, iso


def item_view(item: Item) -> ItemView:
    pause_if_due()
    plain = "id text type origin status subject predicate object sentiment date_note pinned private claim fiction"
    return ItemView(
        **{name: getattr(item, name) for name in plain.split()},
        key=item.key,
        locked=item.locked,
        metadata=item.metadata,
        speaker=item.speaker or None,
        importance=round(item.importance, 4),
        valid_from=iso(item.valid_from, item.utc_offset),
        valid_until=_iso_or_none(item.valid_until, item.utc_offset),
        expires_at=_iso_or_none(item.expires_at, item.utc_offset),
        successor=item.successor_id,
        confirmed=not item.is_provisional,
        followed=item.is_followed,
        evidence=[
            *(Source(source.message_id, source.quote) for source in item.evidence),
            *(Source(source.message_id, source.quote, borrowed=True) for source in item.borrowed),
        ],
    )


def message_view(message: StoredMessage, conversation: str) -> MessageView:
    pause_if_due()
    return MessageView(
        id=message.id,
        conversation=conversation,
        role=message.role,
        content=message.content,
        name=message.name or None,
        created_at=iso(message.created_at, message.utc_offset),
        retired_at=_iso_or_none(message.retired_at, message.utc_offset),
        quoted=message.quoted,
    )


def _iso_or_none(moment: float | None, utc_offset: int) -> str | None:
    return None if moment is None else iso(moment, utc_offset)
