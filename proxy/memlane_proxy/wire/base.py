"""The interface of a wire format, and the helpers for message content that all formats share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, TypeAlias

from memlane_memory.for_proxy.helpers import LONGEST_ARGUMENTS, Edit, Entry, Reply, digest
from memlane_proxy.http.body import dump
from memlane_proxy.http.errors import ApiError

Json: TypeAlias = dict[str, Any]

_MOST_PARTS = 200
"""A message with more parts than this is read as one text."""
_MEDIA = {"image": "a picture", "audio": "a sound recording", "video": "a video"}
"""What an attachment is called, by a word in the type of its part. Any other is a file."""


class WireFormat(ABC):
    name: ClassVar[Literal["chat", "responses", "messages"]]
    _list: ClassVar[str] = "messages"
    """The field that holds the messages."""
    prompt: ClassVar[str] = ""
    """The field for a system prompt, if that is not among the messages."""

    @abstractmethod
    def entries(self, body: Json) -> list[Entry] | None:
        """Returns the body's messages as entries, or None if the body cannot be understood."""

    @abstractmethod
    def read_body(self, body: Any) -> Reply: ...

    @abstractmethod
    def read_event(self, data: bytes, reply: Reply) -> bool:
        """Adds one event to the reply. Returns True if clients take it for the last."""

    @abstractmethod
    def is_opening(self, event: Json) -> bool:
        """Returns whether the event only opens a stream or keeps it alive, so that a refusal may still follow."""

    @abstractmethod
    def error_event(self, error: ApiError) -> bytes: ...

    def messages(self, body: Json) -> list[Json]:
        """Returns the messages of a body that has entries."""
        messages: list[Json] = body[self._list]
        return messages

    def is_instruction(self, message: Json) -> bool:
        """Returns whether the message is no part of any turn, and so is never cut."""
        return message.get("role") in ("system", "developer")

    @abstractmethod
    def shortened(self, message: Json, head: int) -> Json:
        """Returns the message with only the start of each tool result, or the very same object if it has none."""

    def with_shortened(self, body: Json, places: Sequence[int], head: int) -> Json:
        messages = list(body[self._list])
        for place in places:
            messages[place] = self.shortened(messages[place], head)
        return body | {self._list: messages}

    def without(self, body: Json, places: range) -> Json:
        """Returns a copy of the body without the messages at these places. Instructions among them stay."""
        messages = body[self._list]
        instructions = filter(self.is_instruction, messages[places.start : places.stop])
        kept = [*messages[: places.start], *instructions, *messages[places.stop :]]
        return body | {self._list: kept}

    def edited(self, body: Json, edit: Edit) -> Json:
        """Returns a copy of the body with the edit's blocks, and without the thinking that it drops."""
        messages = [
            self.without_thinking(message) if place in edit.unthink else message
            for place, message in enumerate(body[self._list])
        ]
        for place, block in edit.blocks.items():
            message = messages[place]
            if place in edit.in_results:
                messages[place] = self._with_block_in_result(message, edit.in_results[place], block)
            else:
                messages[place] = message | {"content": self._with_block(message["content"], block)}
        return body | {self._list: messages}

    @abstractmethod
    def _with_block_in_result(self, message: Json, call_id: str, block: str) -> Json:
        """Returns the message with the block at the end of this call's result."""

    def _with_block(self, content: Any, block: str) -> Any:
        return prefixed(content, block)

    def without_thinking(self, message: Json) -> Json:
        return message


def all_dicts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def dicts(value: Any) -> list[Json]:
    """Returns the objects in what should be a list of them, and ignores anything else."""
    if not isinstance(value, list):
        return []
    return [item for item in value if isinstance(item, dict)]


def text_of(content: Any, kinds: Sequence[str] = ("text",)) -> str:
    return content if isinstance(content, str) else "\n".join(_texts(content, kinds))


def lengths_of(content: Any, kinds: Sequence[str] = ("text",)) -> Sequence[int]:
    """Returns the length of each text part, if the content has several parts."""
    if isinstance(content, list) and 1 < len(content) <= _MOST_PARTS:
        return [len(text) for text in _texts(content, kinds)]
    return ()


def _texts(content: Any, kinds: Sequence[str]) -> list[str]:
    texts = (part.get("text") for part in dicts(content) if part.get("type") in kinds)
    return [text for text in texts if isinstance(text, str)]


def attachments_of(content: Any, kinds: Sequence[str] = ("text",)) -> str:
    """Returns a digest of the parts that are not of these kinds, or "" if there are none."""
    attachments = [part for part in dicts(content) if part.get("type") not in kinds]
    if not attachments:
        return ""
    return digest(*(repr(_without_cache_marker(part)) for part in attachments))


def media_of(content: Any, kinds: Sequence[str] = ("text",)) -> str:
    """Returns what the parts that are not of these kinds are, such as "a picture and a file"."""
    names = []
    for part in dicts(content):
        if part.get("type") not in kinds:
            kind = str(part.get("type"))
            names.append(next((name for word, name in _MEDIA.items() if word in kind), "a file"))
    return " and ".join(dict.fromkeys(names))


def arguments_of(value: Any) -> str:
    """Returns the start of a call's arguments as text, whether they came as text or as an object."""
    if not value:
        return ""
    text = value if isinstance(value, str) else dump(value).decode(errors="replace")
    return text[:LONGEST_ARGUMENTS]


def _without_cache_marker(part: Json) -> Json:
    return {name: value for name, value in part.items() if name != "cache_control"}


def prefixed(content: Any, block: str, kind: str = "text") -> Any:
    if isinstance(content, str):
        return f"{block}\n\n{content}"
    return [{"type": kind, "text": f"{block}\n\n"}, *content]


def suffixed(content: Any, block: str, kind: str = "text") -> Any:
    if isinstance(content, list):
        return [*content, {"type": kind, "text": block}]
    return f"{content}\n\n{block}" if isinstance(content, str) else content


def short_result(content: Any, head: int, kinds: Sequence[str] = ("text",)) -> Any:
    """Returns the start of a tool result, with a note of how much is left out. Pictures are dropped too.

    A result that would be no shorter is returned as it is.
    """
    text = text_of(content, kinds)
    left_out = max(len(text) - head, 0)
    short = f"{text[:head]}\n[shortened: {left_out} characters left out]".lstrip()
    if len(short) < len(text):
        return short
    has_attachments = any(part.get("type") not in kinds for part in dicts(content))
    return short if has_attachments else content
