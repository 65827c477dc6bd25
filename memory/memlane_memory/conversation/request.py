"""A chat request and its reply, as they look in any wire format. This module is light, since parsers import it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Literal, TypeAlias

from memlane_memory.text.tokens import count_tokens
from memlane_memory.values.chats import Recall

Speaker: TypeAlias = Literal["user", "assistant", "system", "tool"]

PER_MESSAGE = 5
"""The tokens that a message takes beside its text."""
HEADS = (300, 0)
"""How many characters a shortened tool result keeps: usually the first number, or the second if that is too much."""

_MOST_COUNTS = 500_000
_counts: dict[int, int] = {}


@dataclass(frozen=True)
class Entry:
    """One message of a request."""

    role: Speaker
    text: str
    place: int
    """Its index in the body's list of messages."""
    name: str | None = None
    attachments: str = ""
    calls: Sequence[str] = ()
    """The ids of its tool calls."""
    reference: str = ""
    """The id of an item that the provider keeps, sent in place of its text."""
    thinks: bool = False
    """Whether it holds thinking that is bound to everything before it."""
    results: Sequence[str] = ()
    """What tools answered, in a format that does not give it as the message's text."""
    lengths: Sequence[int] = ()
    """The lengths of the parts that a user's text was joined from, if there were several."""
    answers: Sequence[str] = ()
    """The ids of the tool calls whose results it has."""

    @property
    def parts(self) -> list[str]:
        ends = accumulate(length + 1 for length in self.lengths)
        parts = [self.text[end - length - 1 : end - 1] for end, length in zip(ends, self.lengths, strict=True)]
        return parts or [self.text]


@dataclass(frozen=True)
class ProviderHistory:
    """The earlier turns of a conversation that the provider keeps, so that the request does not have them."""

    id: str
    """The response or the stored conversation that the request goes on from."""
    last_key: str | None = None
    """The key of the last turn there, if it passed through memory."""
    shown: Recall = field(default_factory=Recall)
    """The blocks there. They can be neither replayed nor dropped."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """A request's messages, with a front end's own text taken out of the user's. A library call has none."""

    entries: Sequence[Entry] = ()
    at: int = 0
    """The index of the entry that has the turn."""
    users: Sequence[int] = ()
    """The indexes of the user's own entries, up to that one."""
    prefill: str = ""
    size: int = 0
    """The characters in the entries."""
    has_tools: bool = False
    is_over: bool = False
    """Whether the turn has had its reply, so that this request is a side call."""
    is_under_way: bool = False
    """Whether a program's message has followed the turn."""
    at_provider: ProviderHistory | None = None

    @property
    def place(self) -> int:
        """The place of the turn's message in the body."""
        return self.entries[self.at].place


@dataclass
class Reply:
    """The first choice of a reply, gathered from a body or from events. Reasoning is left out."""

    parts: list[str] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)
    thinks: bool = False
    stored_ids: list[str] = field(default_factory=list)
    """What the provider keeps of it: the response, then its items."""
    complete: bool = False
    failed: bool = False
    finished: dict[str, bool] = field(default_factory=dict)
    """Whether each choice has ended. Some servers send no closing event, and their stream is whole once all have."""

    @property
    def text(self) -> str:
        return "".join(self.parts)

    @property
    def whole(self) -> bool:
        return self.complete and not self.failed


@dataclass(frozen=True)
class Edit:
    """What memory changes in a request. Messages are named by their places."""

    blocks: Mapping[int, str] = field(default_factory=dict)
    unthink: range = range(0)
    """The messages that lose their thinking."""
    cut: range = range(0)
    """The messages that are left out."""
    shortened: Sequence[int] = ()
    """The messages whose tool results are shortened."""
    head: int = 0
    """How many characters each shortened result keeps."""

    def with_blocks(self, blocks: Mapping[int, str], unthink: range) -> "Edit":
        """Returns the edit with more blocks. They go after any that it has in the same message."""
        joined = {**self.blocks, **blocks}
        for place in blocks.keys() & self.blocks.keys():
            joined[place] = f"{self.blocks[place]}\n\n{blocks[place]}"

        if self.unthink:
            stop = unthink.stop if unthink else 0
            unthink = range(max(self.unthink.stop, stop))
        return replace(self, blocks=joined, unthink=unthink)


@dataclass(frozen=True)
class Sizes:
    """The tokens of a request's messages, by place. The mappings have only the messages that they apply to."""

    prompt: int
    whole: Sequence[int]
    instructions: frozenset[int]
    thinking: dict[int, int]
    shortened: dict[int, dict[int, int]]
    """The tokens of each tool result once it is shortened, for each of `HEADS`."""

    @property
    def total(self) -> int:
        return self.prompt + sum(self.whole)


def tokens_of(text: str) -> int:
    """Returns a text's tokens from a cache. A history comes again on every turn, and counting it is slow."""
    key = hash(text)
    count = _counts.get(key)
    if count is None:
        if len(_counts) >= _MOST_COUNTS:
            _counts.clear()
        count = count_tokens(text)
        _counts[key] = count
    return count
