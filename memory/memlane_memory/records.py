"""What an import can hold, beside conversations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter

from memlane_memory.model import MAX_ID_LENGTH, check_id, digest
from memlane_memory.views import Forgotten, ItemRecord, ItemView, MessageRecord, UserSettings

EXPORT_VERSION = 1


@dataclass(frozen=True)
class Fact:
    """A statement about the user, as other memory layers keep them."""

    text: str
    moment: datetime | None = None


@dataclass(frozen=True)
class ExportRecord:
    """A line of Memlane's export."""

    space: str
    value: MessageRecord | ItemView | UserSettings | Forgotten

    @classmethod
    def read(cls, line: Mapping[str, Any]) -> "ExportRecord":
        """Raises ValueError, or InvalidInput, with the reason."""
        if line.get("version") != EXPORT_VERSION or str(line.get("record")) not in _KINDS:
            raise ValueError(
                f"not a record of version {EXPORT_VERSION} of Memlane's export; a newer Memlane may read it"
            )
        value = _KINDS[line["record"]].validate_python(line)
        if isinstance(value, MessageRecord):
            check_id("conversation id", value.conversation)
            if len(value.fingerprint) > MAX_ID_LENGTH or not value.fingerprint.isprintable():
                value = replace(value, fingerprint=digest(value.fingerprint))
        elif isinstance(value, ItemView) and not 0 <= value.importance <= 1:
            raise ValueError("importance: not a number from 0 to 1")
        elif isinstance(value, UserSettings):
            _ = value.zone
        check_id("space", space := str(line.get("space") or ""), may_be_empty=True)
        return cls(space, value)


_KINDS: dict[str, TypeAdapter[Any]] = {
    "message": TypeAdapter(MessageRecord), "item": TypeAdapter(ItemRecord), "settings": TypeAdapter(UserSettings),
    "forgotten": TypeAdapter(Forgotten),
}  # fmt: skip
