"""Memory as its owner sees it, and as it is exported. This module is light, since the client imports it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from typing import Any, Literal, TypeAlias, TypedDict, get_args

from memlane_memory.errors import InvalidInput
from memlane_memory.text.dates import zone_named

ItemType: TypeAlias = Literal["attribute", "preference", "event", "rule", "skill", "relationship"]
Day: TypeAlias = date
"""Another name for `date`, for classes that have a field of that name."""
Repeats: TypeAlias = Literal["daily", "weekly", "monthly", "yearly"]
Origin: TypeAlias = Literal["verbatim", "distilled", "merged", "manual"]
ItemStatus: TypeAlias = Literal["current", "superseded", "absorbed", "retired"]
"""An absorbed item lives on in the one that refined or merged it. A retired one was said on an abandoned branch,
or was provisional and not confirmed by the extractor."""
StoredRole: TypeAlias = Literal["user", "assistant", "note", "summary", "tool", "action"]
"""A note is the text of an item that was added by hand. A summary stands for a stretch of its conversation. An action
is a call to a tool, and a message in the role `tool` is a result."""
BY_ASSISTANT: tuple[StoredRole, ...] = ("assistant", "action")
Category: TypeAlias = Literal["health", "money", "religion", "politics", "sexuality", "location"]
Check: TypeAlias = Literal["form", "quote", "quoted", "id", "number", "name", "rule", "speaker", "policy", "settings"]
"""What a finding must pass. docs/learning.md explains each."""


@dataclass(frozen=True)
class Source:
    message: int
    quote: str
    borrowed: bool = False
    """Whether the item only took a word from this message, such as a name."""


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
    private: bool | None = None
    """Whether the user would not want it raised unasked, if the extractor has said."""
    taken_for_private: bool | None = field(default=None, compare=False)
    """In a list of items: whether recall takes it for private, because it is marked so or else by its text."""
    claim: bool = False
    """Whether it contradicts what its speaker cannot change: a pinned item, or for a tool, the user's word."""
    confirmed: bool = False
    """False if only word lists have taken it for a fact."""
    followed: bool = False
    """Whether it is a rule that the model is told to follow."""
    fiction: bool = False
    key: str | None = None
    """The operator's own id for it."""
    locked: bool = False
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)
    speaker: str | None = None
    """Who said it, if their message had a name. The subject `user` then means them."""
    date: str | None = None
    """The day on which it happens, or first happens."""
    until: str | None = None
    """The last day of something that spans several, or of its repeats."""
    repeats: Repeats | None = None
    list: str | None = None
    """The name of the list that it is an entry of."""
    amount: float | None = None
    unit: str | None = None
    amount_unchecked: bool = False
    """Whether the extractor gave an amount that code could not find in the words. Its list then has no total."""
    project: str | None = None
    """The working directory in which alone it holds."""


@dataclass(frozen=True, kw_only=True)
class ItemRecord(ItemView):
    cues: Sequence[str] = ()
    read_for_lists: bool = False


@dataclass(frozen=True, kw_only=True)
class MessageView:
    id: int
    conversation: str
    role: StoredRole
    content: str
    name: str | None
    created_at: str
    retired_at: str | None
    quoted: Sequence[tuple[int, int]] | None = field(default=None, hash=False)
    """Where each stretch that is not the user's own words starts and ends, once the extractor has read the message."""
    project: str | None = None
    """The working directory in which it was said, under a coding policy."""


@dataclass(frozen=True, kw_only=True)
class MessageRecord(MessageView):
    fingerprint: str
    """An id that is the same wherever the message is stored, so that it is imported once."""
    topic: str | None
    summary: str | None = None
    """The summary of its conversation, up to this message."""
    fiction: bool = False


@dataclass(frozen=True, kw_only=True)
class Forgotten:
    """What one request in a chat has hidden."""

    id: int
    at: str
    until: str
    """The time after which it is erased."""
    items: list[str]
    messages: list[str]


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Narrows a list or a search. Times are in seconds since the epoch."""

    type: str | None = None
    since: float = -math.inf
    until: float = math.inf
    days: tuple[date, date] | None = None
    """The first and last day on which things must happen. What names no day goes by the day on which it was said."""
    conversation: str | None = None
    speaker: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Items must have each of these values. A text also matches the number or truth value that it spells."""
    text: str = ""
    """Items must contain this text, ignoring case."""
    pinned: bool | None = None
    """Items must be pinned, or must not be. Locked ones count as pinned."""
    private: bool | None = None
    """Items must be private, or must not be."""
    fiction: bool = True
    """Whether items, and the messages that a search finds, may belong to a story."""
    project: str | None = None
    """Things must belong to this project, or with "" to none."""
    topic: int | None = None
    """Conversations must have this topic."""
    notes: bool = True
    """Whether to list conversations that hold only a note. Each item that was added by hand has one."""


@dataclass(frozen=True)
class Change:
    """An event, or a fact with what held before it, newest first."""

    item: ItemView
    earlier: list[ItemView]
    date: str
    """The day on which it happened or changed."""


@dataclass(frozen=True, kw_only=True)
class ErasedMessage(MessageView):
    left: str
    """What stays of it, if anything."""


@dataclass(frozen=True, kw_only=True)
class ErasurePreview:
    """All that an erasure would take."""

    messages: list[ErasedMessage]
    """When a conversation is erased, this lists only the messages outside it."""
    items: list[ItemView]
    summaries: list[str]
    topics: list[str]
    forgotten: list[str]
    """Texts that are hidden, and could no longer be brought back."""


@dataclass(frozen=True)
class Learnt:
    text: str
    type: ItemType
    quote: str
    speaker: str | None
    private: bool | None


@dataclass(frozen=True)
class DroppedFinding:
    text: str
    quote: str
    check: Check


@dataclass(frozen=True)
class PolicyTrial:
    items: list[Learnt]
    rejected: int
    dropped: list[DroppedFinding]
    messages: list[str]
    """The messages as they would be stored."""
    used_model: bool


@dataclass(frozen=True)
class Synced:
    created: int
    changed: int
    unchanged: int


@dataclass(frozen=True)
class SharedView:
    name: str
    items: int


@dataclass(frozen=True)
class SpeakerView:
    name: str
    messages: int


@dataclass(frozen=True)
class ProjectView:
    name: str
    """The working directory."""
    messages: int
    items: int
    last_at: str


@dataclass(frozen=True)
class ConversationView:
    id: str
    messages: int
    first_at: str
    last_at: str
    summary: str | None
    cursor: int
    opening: str = ""
    """The start of the user's first message."""
    topics: Sequence[str] = field(default_factory=list, hash=False)


@dataclass(frozen=True)
class TopicView:
    id: int
    name: str
    messages: list[int]


@dataclass(frozen=True)
class UserView:
    id: str
    spaces: list[str]
    messages: int
    items: int


@dataclass(frozen=True)
class Triple:
    subject: str
    predicate: str
    object: str
    sentiment: str
    item: int


@dataclass(frozen=True)
class Hit:
    kind: Literal["item", "message"]
    id: int
    text: str
    type: str
    """An item's type, or a message's role."""
    at: str
    score: float
    key: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)
    speaker: str | None = None
    conversation: str | None = None
    """The conversation's id, if the hit is a message."""
    date: str | None = None
    """The day on which an item happens, if it names one."""
    project: str | None = None


@dataclass(frozen=True, kw_only=True)
class UserSettings:
    paused: bool = False
    timezone: str | None = None
    retention_days: Mapping[str, float] = field(default_factory=dict)
    """The days for which things are kept. A key is a type of item, `message`, or `all`."""
    undistilled: Sequence[Category] = field(default_factory=list)

    @property
    def zone(self) -> tzinfo:
        return zone_named(self.timezone) if self.timezone else UTC


@dataclass(frozen=True)
class Due:
    items: list[int]
    """The items that are past their retention."""
    messages: list[int]
    """The messages that are past their retention. One that an item rests on is cut down to the quoted words."""
    to_summarise: list[int]
    """The conversations that need a summary."""
    to_collapse: list[int]
    """The conversations to collapse, whose summary is committed."""


class ItemFields(TypedDict, total=False):
    type: ItemType
    importance: float
    pinned: bool
    expires_at: datetime | None
    private: bool
    confirmed: bool
    object: str
    date: Day | None
    until: Day | None
    repeats: Repeats | None
    list: str | None
    amount: float | None
    unit: str | None


class ItemChanges(ItemFields, total=False):
    done: bool


class ItemDetails(ItemFields, total=False):
    subject: str
    predicate: str
    fiction: bool


class SettingsChanges(TypedDict, total=False):
    paused: bool
    timezone: str | None
    retention_days: Mapping[str, float]
    undistilled: Sequence[Category]


def iso(moment: float, utc_offset: int = 0) -> str:
    """Returns a time in seconds since the epoch as ISO 8601. The offset is in minutes."""
    zone = timezone(timedelta(minutes=utc_offset))
    return datetime.fromtimestamp(moment, zone).isoformat()


def check_retention(days: Mapping[str, float]) -> None:
    kinds = ("all", "message", *get_args(ItemType))
    if not all(kind in kinds and count > 0 for kind, count in days.items()):
        raise InvalidInput(f"Retention is in days above 0, for any of {', '.join(kinds)}.")
