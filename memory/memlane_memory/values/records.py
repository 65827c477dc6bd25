"""What an import can hold, beside conversations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated, Any

import orjson
from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter

from memlane_memory.text.lengths import MAX_ID_LENGTH
from memlane_memory.values.chats import check_id, digest
from memlane_memory.values.entries import EntryFields
from memlane_memory.values.views import Forgotten, ItemRecord, ItemType, ItemView, MessageRecord, UserSettings

EXPORT_VERSION = 1
_LARGEST_METADATA = 4096
"""The limit on an item's metadata, in bytes of JSON."""
_KINDS: dict[str, TypeAdapter[Any]] = {
    "message": TypeAdapter(MessageRecord),
    "item": TypeAdapter(ItemRecord),
    "settings": TypeAdapter(UserSettings),
    "forgotten": TypeAdapter(Forgotten),
}


@dataclass(frozen=True)
class Fact:
    """A statement about the user, as other memory layers keep them."""

    text: str
    moment: datetime | None = None
    type: ItemType = "attribute"


def _key(key: str) -> str:
    if not key.isprintable() or key != key.strip().strip("/"):
        raise ValueError("a key has no control characters, and no space or slash at either end")
    return key


def _metadata(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns the metadata after a round trip through JSON.

    It must come back from the store as it was given, or an item would seem to change each time.
    """
    try:
        written = orjson.dumps(given)
    except TypeError:
        raise ValueError("not plain JSON, with valid Unicode and integers of at most 64 bits") from None
    if len(written) > _LARGEST_METADATA:
        raise ValueError(f"larger than {_LARGEST_METADATA:,} bytes as JSON")
    read: Mapping[str, Any] = orjson.loads(written)
    return read


class KeyedItem(EntryFields):
    """A fact under the operator's own id. A time without a zone is in UTC."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, use_attribute_docstrings=True)

    key: Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH), AfterValidator(_key)]
    text: Annotated[str, Field(min_length=1, max_length=2000, strict=True)]
    type: ItemType = "attribute"
    importance: Annotated[float, Field(ge=0, le=1)] = 0.6
    pinned: bool = False
    locked: bool = True
    """Neither a chat nor the user can change it. In a user's memory, it is in every block."""
    happened_at: datetime | None = None
    expires_at: datetime | None = None
    subject: Annotated[str, Field(max_length=200)] = "user"
    predicate: Annotated[str, Field(max_length=200)] = ""
    object: Annotated[str, Field(max_length=200)] = ""
    metadata: Annotated[dict[str, Any], AfterValidator(_metadata)] = Field(default_factory=dict)
    """Returned and filtered by, and never shown to a model."""


@dataclass(frozen=True)
class ExportRecord:
    """A line of Memlane's export."""

    space: str
    value: MessageRecord | ItemView | UserSettings | Forgotten

    @classmethod
    def read(cls, line: Mapping[str, Any]) -> "ExportRecord":
        """Validates a line and returns its record. Raises ValueError, or InvalidInput, with the reason."""
        if line.get("version") != EXPORT_VERSION or str(line.get("record")) not in _KINDS:
            raise ValueError(
                f"not a record of version {EXPORT_VERSION} of Memlane's export; a newer Memlane may read it"
            )

        value = _KINDS[line["record"]].validate_python(line)
        if isinstance(value, MessageRecord):
            value = _checked_message(value)
        elif isinstance(value, ItemView):
            value = _checked_item(value)
        elif isinstance(value, UserSettings):
            _ = value.zone  # An unknown time zone raises ValueError.

        if isinstance(value, MessageRecord | ItemView):
            check_id("project", value.project or "", may_be_empty=True)

        space = str(line.get("space") or "")
        check_id("space", space, may_be_empty=True)
        return cls(space, value)


def _checked_message(message: MessageRecord) -> MessageRecord:
    """Validates a message. A fingerprint that is too long or not printable is replaced by its hash."""
    check_id("conversation id", message.conversation)
    if not all(0 <= start < end <= len(message.content) for start, end in message.quoted or ()):
        raise ValueError("quoted: not a stretch of the content")
    if len(message.fingerprint) > MAX_ID_LENGTH or not message.fingerprint.isprintable():
        return replace(message, fingerprint=digest(message.fingerprint))
    return message


def _checked_item(item: ItemView) -> ItemView:
    """Validates an item. A key that is too long is cut short."""
    if not 0 <= item.importance <= 1:
        raise ValueError("importance: not a number from 0 to 1")
    if all(source.borrowed for source in item.evidence):
        raise ValueError("evidence: no message tells this item")
    EntryFields.model_validate({name: getattr(item, name) for name in EntryFields.model_fields})
    key = _key(item.key[:MAX_ID_LENGTH]) if item.key else item.key
    return replace(item, key=key, metadata=_metadata(item.metadata))
