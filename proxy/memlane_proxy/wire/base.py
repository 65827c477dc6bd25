"""What every wire format is read into."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

from memlane_memory.model import digest
from memlane_proxy.errors import ApiError

Json: TypeAlias = dict[str, Any]
Speaker: TypeAlias = Literal["user", "assistant", "system", "tool"]


@dataclass(frozen=True)
class Entry:
    """One message of a request."""

    role: Speaker
    text: str
    place: int
    """In the body's list of messages."""
    name: str | None = None
    attachments: str = ""
    calls_tools: bool = False


@dataclass
class Reply:
    """The first choice of a reply, gathered from a body or from events. Reasoning is left out."""

    parts: list[str] = field(default_factory=list)
    calls_tools: bool = False
    complete: bool = False
    failed: bool = False
    finished: dict[str, bool] = field(default_factory=dict)
    """By choice. Some servers send no closing event, and their stream is whole once every choice has ended."""

    @property
    def text(self) -> str:
        return "".join(self.parts)


class WireFormat(Protocol):
    def entries(self, body: Json) -> list[Entry] | None:
        """None if the body cannot be understood."""

    def with_block(self, body: Json, place: int, block: str) -> Json:
        """A copy with the block before the user's words in that message."""

    def read_body(self, body: Any) -> Reply: ...

    def read_event(self, data: bytes, reply: Reply) -> bool:
        """Add one event to the reply. True if clients take it for the last."""

    def error_event(self, error: ApiError) -> bytes: ...


def dicts(value: Any) -> list[Json]:
    """The objects in what should be a list of them."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def text_of(content: Any, kinds: Sequence[str] = ("text",)) -> str:
    if isinstance(content, str):
        return content
    texts = (part.get("text") for part in dicts(content) if part.get("type") in kinds)
    return "\n".join(text for text in texts if isinstance(text, str))


def attachments_of(content: Any, kinds: Sequence[str] = ("text",)) -> str:
    others = [part for part in dicts(content) if part.get("type") not in kinds]
    return (
        digest(*(repr({key: part[key] for key in part if key != "cache_control"}) for part in others)) if others else ""
    )


def prefixed(content: Any, block: str, kind: str = "text") -> Any:
    return f"{block}\n\n{content}" if isinstance(content, str) else [{"type": kind, "text": f"{block}\n\n"}, *content]


def replaced(values: list[Any], place: int, value: Any) -> list[Any]:
    return [*values[:place], value, *values[place + 1 :]]
