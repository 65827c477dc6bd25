"""Lines up the history that a request carries with the stored turns, when it is not the history that they had.

Hashes decide what has changed. Stored text cannot: secrets and erased words have been cut out of it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from propcache import cached_property
from rapidfuzz.distance import Indel

from memlane_memory.model import Message, digest
from memlane_memory.store import messages
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.store.turns import TurnRow
from memlane_memory.text.reasoning import without_reasoning

MOST_COMPARED = 200
"""Turns, from the end."""

_MOST_EDITS = 3
"""If more messages differ, it is the client that rewrites them."""
_MOST_TRIED = 3
_ALIKE = 0.5
_READ = 1000


@dataclass(frozen=True)
class Said:
    """A user's message in a history, and the reply that follows it there."""

    text: str
    reply: str

    @cached_property
    def digest(self) -> str:
        return said_digest(self.text)

    @cached_property
    def reply_digest(self) -> str | None:
        return reply_digest(self.reply)


def said_digest(text: str) -> str:
    return digest(text.strip())


def reply_digest(reply: str) -> str | None:
    return digest(text) if (text := without_reasoning(reply)) else None


def likeness(one: str, other: str) -> float:
    return Indel.normalized_similarity(one[:_READ], other[:_READ])


def last_said(history: Sequence[Message]) -> list[Said]:
    def newest_first() -> Iterator[Said]:
        reply = ""
        for message in reversed(history):
            if message.role == "user":
                yield Said(message.content, reply)
            reply = "" if message.role == "user" else reply or message.content

    return list(islice(newest_first(), MOST_COMPARED))[::-1]


@dataclass(frozen=True)
class Alignment:
    tx: ScopeTransaction
    earlier: Sequence[Said]
    recent: Mapping[int, TurnRow]
    """Newest first."""
    named: bool
    """Whether they are all of the request's own conversation."""

    def parent(self) -> TurnRow | None:
        """The turn that the history ends in, though its reply has since been replaced or its message edited."""
        last = self.earlier[-1]
        for turn in self.recent.values():
            if turn.said == last.digest and (self.answering(turn) if last.reply_digest else self._follows_alike(turn)):
                return turn
        answered = (turn for turn in self.recent.values() if last.reply_digest in (turn.replies or ()))
        return next((turn for turn in islice(answered, _MOST_TRIED) if turn.id in self.edits(turn)), None)

    def answering(self, turn: TurnRow) -> TurnRow | None:
        """The turn that has the history's last reply: this one, or a later one of its burst that the client dropped."""
        for later in self.recent.values():
            if self.earlier[-1].reply_digest in (later.replies or ()):
                step = later
                while step.id != turn.id and (before := self._before(step)) and not before.replies:
                    step = before
                if step.id == turn.id:
                    return later
        return None

    def edits(self, parent: TurnRow) -> dict[int, str]:
        """By turn, the words that stand in place of its message, between messages and replies that were kept."""
        pairs, still_there = self._paired(parent), {said.digest for said in self.earlier}
        same = [turn.said == said.digest for turn, said in pairs]
        changed = [at for at, (turn, _) in enumerate(pairs) if turn.said not in still_there]
        edits = {}
        for at in changed if len(changed) <= _MOST_EDITS else ():
            turn, said = pairs[at]
            stored = [each.content for each in messages.of_turn(self.tx, turn.id) if each.role == "user"]
            if not stored or not said.text.strip() or _only_shortened(stored[0], said.text):
                continue
            alike, before, after = likeness(stored[0], said.text) >= _ALIKE, any(same[at + 1 :]), any(same[:at])
            opens = turn.parent_id is None and said is self.earlier[0]
            # Unnamed chats can begin alike, and a summary may stand where a client has dropped the oldest messages.
            if (alike or before or (after and opens)) if self.named else (alike and (before or after)):
                edits[turn.id] = said.text
        return edits

    def _paired(self, parent: TurnRow) -> list[tuple[TurnRow, Said]]:
        """Newest first, for as long as either the message or the reply is the same."""
        pairs = []
        turn: TurnRow | None = parent
        for said in reversed(self.earlier):
            if not turn or not turn.said:
                break
            if turn.said != said.digest and not (said.reply_digest in turn.replies if turn.replies else not said.reply):
                break
            pairs.append((turn, said))
            turn = self._before(turn)
        return pairs

    def _follows_alike(self, turn: TurnRow) -> bool:
        """A message with no reply may be as common as "ok", so the one before it has to match too."""
        if len(self.earlier) == 1:
            return turn.id == next(iter(self.recent))
        before = self._before(turn)
        return bool(before and before.said == self.earlier[-2].digest)

    def _before(self, turn: TurnRow) -> TurnRow | None:
        return self.recent.get(turn.parent_id or 0)


def _only_shortened(stored: str, text: str) -> bool:
    """Clients cut long messages in their history, and leave out the lines that they had added to the newest."""
    text = text.strip().rstrip(".…")
    lines = "\n".join(line.rstrip(".…") for line in stored.splitlines())
    return (text in stored and len(text) < len(stored) / 2) or (text != lines and f"\n{text}\n" in f"\n{lines}\n")
