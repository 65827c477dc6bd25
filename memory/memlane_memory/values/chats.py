"""The values that callers hand to the engine and get back from it."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from itertools import islice, takewhile
from typing import Literal, NamedTuple, TypeAlias

from memlane_memory.errors import InvalidInput
from memlane_memory.priority import SMALL, pause_if_due
from memlane_memory.text.lengths import MAX_ID_LENGTH

_LONGEST_BURST = 100
_LONGEST_NAME = 64
MOST_SHARED = 8
_A_MESSAGE = 100
Role: TypeAlias = Literal["user", "assistant"]


def check_id(what: str, value: str, *, may_be_empty: bool = False) -> None:
    if not value and not may_be_empty:
        raise InvalidInput(f"The {what} is empty.")
    if len(value) > MAX_ID_LENGTH:
        raise InvalidInput(f"The {what} is longer than {MAX_ID_LENGTH} characters.")
    if any(char < " " or char == "\x7f" or "\ud800" <= char <= "\udfff" for char in value):
        raise InvalidInput(f"The {what} holds a control character or invalid Unicode.")


class Digest:
    """A hash of a sequence of texts that can be added to."""

    def __init__(self, *parts: str) -> None:
        self._hasher = hashlib.sha256()
        self.add(*parts)

    def add(self, *parts: str) -> None:
        pause_if_due()
        _update(self._hasher, parts)

    def ending_in(self, *parts: str) -> str:
        """Returns the hash of the texts so far and then these, which are not added."""
        hasher = self._hasher.copy()
        _update(hasher, parts)
        return hasher.hexdigest()[:32]


def digest(*parts: str) -> str:
    pause_if_due()
    hasher = hashlib.sha256()
    _update(hasher, parts)
    return hasher.hexdigest()[:32]


def words_hash(text: str) -> str:
    """Returns the hash by which a message is known in any history, also after it has been erased."""
    return digest(text.strip())


def _update(hasher: "hashlib._Hash", parts: Sequence[str]) -> None:
    for part in parts:
        data = part.encode(errors="surrogatepass")
        hasher.update(len(data).to_bytes(8))
        hasher.update(data)


@dataclass(frozen=True, kw_only=True)
class Scope:
    """Whose memory. All three parts match exactly, case included."""

    user: str
    tenant: str = "default"
    space: str = ""

    def __post_init__(self) -> None:
        check_id("user id", self.user)
        check_id("tenant", self.tenant)
        check_id("space", self.space, may_be_empty=True)

    @staticmethod
    def shared(name: str, *, tenant: str = "default") -> "Scope":
        """One of a tenant's shared memories. It has no user, and its name is its space."""
        return _Shared(user="", tenant=tenant, space=name)

    @property
    def is_shared(self) -> bool:
        return not self.user


@dataclass(frozen=True, kw_only=True)
class _Shared(Scope):
    """A class of its own, so that a user id that is empty by mistake can never mean a shared memory."""

    def __post_init__(self) -> None:
        check_id("tenant", self.tenant)
        check_shared_name(self.space)


def check_shared_name(name: str) -> None:
    if not 0 < len(name) <= _LONGEST_NAME or not name[0].isalnum() or not all(c.isalnum() or c in "._-" for c in name):
        raise InvalidInput("A shared memory's name is 1 to 64 letters, digits, dots, hyphens or underscores.")


def stored_scope(tenant: str, user: str, space: str) -> Scope:
    return Scope(tenant=tenant, user=user, space=space) if user else Scope.shared(space, tenant=tenant)


@dataclass(frozen=True)
class Message:
    role: Role
    content: str
    created_at: datetime | None = None
    name: str | None = None
    abandoned: bool = field(default=False, kw_only=True)
    """On a branch that the user left. It is stored, and never recalled."""


@dataclass(frozen=True)
class Conversation:
    id: str
    messages: Sequence[Message]

    def __post_init__(self) -> None:
        check_id("conversation id", self.id)


@dataclass(frozen=True)
class Turn:
    """The user's newest message, with what the model can already see."""

    text: str
    history: Sequence[Message] = ()
    conversation: str | None = field(default=None, kw_only=True)
    timezone: tzinfo | None = field(default=None, kw_only=True)
    """By default the user's setting, or else UTC."""
    name: str | None = field(default=None, kw_only=True)
    context: str = field(default="", kw_only=True)
    """Other text in the request, such as the system prompt. Never learnt, and not repeated in the block."""
    steered: bool = field(default=False, kw_only=True)
    """Whether the app says how to answer, by a system prompt, tools or a schema. The block then adds no advice."""
    attachments: str = field(default="", kw_only=True)
    """Tells apart turns that have the same words but other images or files."""
    id: str | None = field(default=None, kw_only=True)
    follows: str | None = field(default=None, kw_only=True)
    """For callers that do not have the whole history: an id for this turn, and that of the turn before."""
    policy: str | None = field(default=None, kw_only=True)
    """The name of one of the tenant's policies. By default, or if it is unknown, the one called `default` holds."""
    tool_results: Sequence[str] = field(default=(), kw_only=True)
    """Those that have followed this message. They are stored only under a policy that learns from tools."""
    burst: int = field(default=0, kw_only=True)
    """How many of the user's messages at the end of `history` came with this one, to be recalled for and learnt."""
    shared: Sequence[str] = field(default=(), kw_only=True)
    """Up to eight of the tenant's shared memories to recall from as well."""

    def __post_init__(self) -> None:
        if self.conversation is not None:
            check_id("conversation id", self.conversation)


def burst_of(turn: Turn) -> Sequence[Message]:
    last = islice(reversed(turn.history), max(0, min(turn.burst, _LONGEST_BURST)))
    return list(takewhile(lambda message: message.role == "user", last))[::-1]


def size_of(turn: Turn) -> int:
    """In characters, as far as it takes to tell a small turn from a large one."""
    size = len(turn.text) + len(turn.context) + _A_MESSAGE * len(turn.history)
    return size if size > SMALL else size + sum(len(message.content) for message in turn.history)


class Reason(NamedTuple):
    """Why something is in a block, or how near it came."""

    kind: Literal["item", "passage"]
    id: int
    score: float
    components: str
    """The memories that offered it, separated by spaces."""
    shown: bool
    why: str = ""
    """A key of `reports.WHY`."""


@dataclass(frozen=True, kw_only=True)
class Recall:
    """What was recalled for one turn. `block` is empty if nothing was worth its tokens."""

    block: str = ""
    tokens: int = 0
    failed: Mapping[str, str] = field(default_factory=dict)
    """Each part that did not contribute, and why: `timeout`, `error`, `overloaded`, `loading` and so on."""
    timings: Mapping[str, float] = field(default_factory=dict)
    """Milliseconds from the start of recall until each part was done."""
    paused: bool = False
    """Whether the user has paused their memory."""
    passage_ids: tuple[int, ...] = ()
    item_ids: tuple[int, ...] = ()
    reasons: Sequence[Reason] = ()
    ticket: int | None = field(default=None, compare=False, repr=False)
    """Tells `remember` which erasures came after this recall."""

    def __add__(self, other: "Recall") -> "Recall":
        """All that two blocks show, without their text."""
        return Recall(
            tokens=self.tokens + other.tokens,
            passage_ids=self.passage_ids + other.passage_ids,
            item_ids=self.item_ids + other.item_ids,
            ticket=min((each.ticket for each in (self, other) if each.ticket is not None), default=None),
        )


@dataclass(frozen=True)
class Imported:
    conversations: int
    messages: int
    already_stored: int


@dataclass(frozen=True)
class ImportProgress:
    to_index: int = 0
    """Jobs, of up to 48 messages each. What they hold cannot be recalled yet."""
    to_embed: int = 0
    """Passages that are as yet found only by their words."""


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What extraction has done and cost."""

    turns: int = 0
    calls: int = 0
    tokens: int = 0
    failures: int = 0
    rejected: int = 0
    """Findings that failed a check, or that a policy or the user's settings exclude."""


@dataclass(frozen=True, kw_only=True)
class Status:
    pending: int
    """Jobs that will finish by themselves: not the failed ones, nor those that wait for a key or for tomorrow."""
    failed: int = 0
    extraction: Usage = Usage()
