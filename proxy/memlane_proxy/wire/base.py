"""What every wire format is read into."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeAlias

from memlane_memory.for_proxy.helpers import Entry, Reply, digest
from memlane_proxy.http.errors import ApiError

Json: TypeAlias = dict[str, Any]

_MOST_PARTS = 200


class WireFormat(ABC):
    name: ClassVar[Literal["chat", "responses", "messages"]]
    _list: ClassVar[str] = "messages"
    prompt: ClassVar[str] = ""
    """The field for a system prompt, if that is not among the messages."""

    @abstractmethod
    def entries(self, body: Json) -> list[Entry] | None:
        """None if the body cannot be understood."""

    @abstractmethod
    def read_body(self, body: Any) -> Reply: ...

    @abstractmethod
    def read_event(self, data: bytes, reply: Reply) -> bool:
        """Add one event to the reply. True if clients take it for the last."""

    @abstractmethod
    def error_event(self, error: ApiError) -> bytes: ...

    def messages(self, body: Json) -> list[Json]:
        """Of a body that has entries."""
        found: list[Json] = body[self._list]
        return found

    def is_instruction(self, message: Json) -> bool:
        """Whether it is no part of any turn, and so is never cut."""
        return message.get("role") in ("system", "developer")

    @abstractmethod
    def shortened(self, message: Json, head: int) -> Json:
        """With no more than the start of each tool result. The very same object, if it has none."""

    def with_shortened(self, body: Json, places: Sequence[int], head: int) -> Json:
        messages = list(body[self._list])
        for place in places:
            messages[place] = self.shortened(messages[place], head)
        return body | {self._list: messages}

    def without(self, body: Json, places: range) -> Json:
        """A copy in which only the instructions are left of these messages."""
        messages = body[self._list]
        staying = filter(self.is_instruction, messages[places.start : places.stop])
        return body | {self._list: [*messages[: places.start], *staying, *messages[places.stop :]]}

    def edited(self, body: Json, blocks: Mapping[int, str], unthink: range = range(0)) -> Json:
        """A copy with each block before the user's words in that message, and without the thinking in a range."""
        messages = [self.without_thinking(each) if at in unthink else each for at, each in enumerate(body[self._list])]
        for place, block in blocks.items():
            messages[place] = messages[place] | {"content": self._with_block(messages[place]["content"], block)}
        return body | {self._list: messages}

    def _with_block(self, content: Any, block: str) -> Any:
        return prefixed(content, block)

    def without_thinking(self, message: Json) -> Json:
        return message


def all_dicts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def dicts(value: Any) -> list[Json]:
    """The objects in what should be a list of them."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def text_of(content: Any, kinds: Sequence[str] = ("text",)) -> str:
    return content if isinstance(content, str) else "\n".join(_texts(content, kinds))


def lengths_of(content: Any, kinds: Sequence[str] = ("text",)) -> Sequence[int]:
    is_several = isinstance(content, list) and 1 < len(content) <= _MOST_PARTS
    return list(map(len, _texts(content, kinds))) if is_several else ()


def _texts(content: Any, kinds: Sequence[str]) -> list[str]:
    texts = (part.get("text") for part in dicts(content) if part.get("type") in kinds)
    return [text for text in texts if isinstance(text, str)]


def attachments_of(content: Any, kinds: Sequence[str] = ("text",)) -> str:
    others = [part for part in dicts(content) if part.get("type") not in kinds]
    return (
        digest(*(repr({key: part[key] for key in part if key != "cache_control"}) for part in others)) if others else ""
    )


def prefixed(content: Any, block: str, kind: str = "text") -> Any:
    return f"{block}\n\n{content}" if isinstance(content, str) else [{"type": kind, "text": f"{block}\n\n"}, *content]


def short_result(content: Any, head: int, kinds: Sequence[str] = ("text",)) -> Any:
    """Its start, and a mark. Pictures go too. One that would be no shorter stays as it is."""
    text = text_of(content, kinds)
    short = f"{text[:head]}\n[shortened: {max(len(text) - head, 0)} characters left out]".lstrip()
    return short if len(short) < len(text) or any(part.get("type") not in kinds for part in dicts(content)) else content
