"""Puts earlier blocks back where they were, so that the provider sees a prefix that never changes.

The client never sees a block, and resends its history without them. Each is kept under a hash of that history through
its message, and of the reply that followed.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from memlane_memory import Recall, Scope, hosting, support
from memlane_proxy.chat.turns import LocatedTurn
from memlane_proxy.wire.base import Entry, Reply

_ANY_CALL = "a tool call"
"""For clients that give tool calls ids of their own."""


@dataclass(frozen=True)
class Replayed:
    """Places are those of messages in the body."""

    blocks: Mapping[int, Recall] = field(default_factory=dict)
    unthink: range = range(0)
    """The messages whose thinking was bound to a block that is not put back."""
    restarts: bool = False
    """Whether this request is the one that drops the earlier blocks."""

    @property
    def shown(self) -> Recall:
        return sum(self.blocks.values(), Recall())

    def restarted(self, place: int) -> "Replayed":
        first = min([*self.blocks, *self.unthink[:1]], default=place)
        return Replayed({}, range(first, place), restarts=True)


class BlockKeys:
    """A request's history, as keys of blocks."""

    def __init__(self, scope: Scope, located: LocatedTurn) -> None:
        self._located, self.size = located, located.size
        self._through: dict[int, str] = {}
        self.before: dict[int, str] = {}
        """By the place of each of the user's messages, a hash of the history before it."""
        prefix = support.digest(scope.tenant, scope.user, scope.space, located.turn.conversation or "")
        for at, entry in support.with_pauses(enumerate(located.entries[: located.at + 1])):
            if entry.role == "user":
                self.before[entry.place] = prefix
                prefix = support.digest(prefix, entry.text.strip(), entry.attachments + (entry.name or ""))
                self._through[at] = prefix
            elif entry.role == "assistant" and not entry.calls:
                prefix = support.digest(prefix, _text_mark(entry.text))
        self._prefix = prefix

    def since(self, place: int) -> dict[int, list[str]]:
        """By place, the keys that each message's block may be under."""
        entries = self._located.entries
        return {
            entries[at].place: [support.digest(prefix, mark) for mark in _marks_after(entries, at)]
            for at, prefix in support.with_pauses(self._through.items())
            if entries[at].place >= place
        }

    def keys_for(self, reply: Reply, *, has_tools: bool) -> list[str]:
        """However a client may quote this reply later: by its tool call, its text, or a reference to it."""
        marks = [*reply.calls[:1], *reply.stored_ids[1:][-1:]]
        if has_tools and not reply.thinks:
            marks.append(_ANY_CALL)
        if not reply.calls:
            marks.append(_text_mark(self._located.prefill + reply.text))
        return [support.digest(self._prefix, mark) for mark in marks]

    def replayed(self, wanted: Mapping[int, Sequence[str]], stored: Mapping[str, hosting.Block]) -> Replayed:
        found = {place: stored[key] for place, keys in wanted.items() for key in reversed(keys) if key in stored}
        if not found:
            return Replayed()
        start = max((place for place, block in found.items() if block.restarts), default=min(found))
        since = {place: block.recalled for place, block in found.items() if place >= start}
        if None not in since.values():
            return Replayed({place: each for place, each in since.items() if each}, range(min(found), start))
        entries = self._located.entries
        current = entries[self._located.at].place
        # The current turn's own block may be the one that is gone, and then its tool steps lose their thinking too.
        return Replayed({}, range(min(found), entries[-1].place + 1 if current in found else current), restarts=True)


def _marks_after(entries: Sequence[Entry], at: int) -> Iterator[str]:
    following = (entries[place] for place in range(at + 1, len(entries)))
    reply = [
        each
        for each in takewhile(lambda each: each.role not in ("user", "tool"), following)
        if each.role == "assistant"
    ]
    calls = [call for entry in reply for call in entry.calls]
    yield from [calls[0], _ANY_CALL] if calls and not any(entry.thinks for entry in reply) else calls[:1]
    yield from (entry.reference for entry in reply if entry.reference)
    if reply and not calls:
        yield _text_mark("".join(entry.text for entry in reply))


def _text_mark(text: str) -> str:
    """Clients trim replies, and strip their think tags."""
    return "".join("".join(part.split()) for part in support.slices(support.without_reasoning(text)))
