"""The earlier turns of a request's history."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from propcache import cached_property

from memlane_memory.model import Message, Turn, keys_in_history
from memlane_memory.policy import Policy
from memlane_memory.priority import with_pauses
from memlane_memory.store.history import reply_digest, said_digest
from memlane_memory.store.lineage import exchange_digest
from memlane_memory.text.markup import without_citations
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.reasoning import without_reasoning
from memlane_memory.text.speakers import by_speaker
from memlane_memory.text.storing import storable


@dataclass(frozen=True)
class PastMessage:
    message: Message
    kept: Sequence[Pattern]
    """What the policy does not take for a secret."""

    @cached_property
    def digest(self) -> str | None:
        """As a live turn has it. None for a reply that has no words."""
        return (said_digest if self.message.role == "user" else reply_digest)(self.message.content)

    @cached_property
    def text(self) -> str:
        """As it is stored. It is slow to make, and most messages are known by their digest."""
        content = self.message.content
        return storable(content if self.message.role == "user" else without_reasoning(content), self.kept)

    @cached_property
    def wordings(self) -> list[str]:
        """The hashes of the texts that it may be stored as. An import drops citation markup."""
        return [said_digest(text) for text in dict.fromkeys([self.text, without_citations(self.text)])]


@dataclass(frozen=True)
class PastTurn:
    number: int
    """Of the user's message that it is from. Under `speaker_prefixes` that may hold several turns."""
    whole: str
    """The hash of that message."""
    key: str
    parent_key: str | None
    greeting: Sequence[PastMessage]
    """What the assistant said before the conversation's first turn."""
    said: PastMessage
    replies: Sequence[PastMessage]

    @cached_property
    def exchange(self) -> str:
        return exchange_digest(self.said.message.content, self.replies[-1].message.content if self.replies else "")


def past_turns(turn: Turn, policy: Policy, since: int) -> list[PastTurn]:
    """From the turn of this number on."""

    def past(messages: Sequence[Message]) -> list[PastMessage]:
        return [each for message in messages if (each := PastMessage(message, kept)).digest]

    history, origins, kept = list[Message](), list[tuple[int, Message]](), policy.kept
    number = -1
    for message in with_pauses(turn.history):
        number += message.role == "user"
        for part in by_speaker(message) if policy.speaker_prefixes else [message]:
            history.append(part)
            origins.append((number, message))
    keys, found = list(keys_in_history(replace(turn, history=history))), []
    for place, (at, key) in with_pauses(enumerate(keys)):
        if (number := origins[at][0]) >= since:
            end = keys[place + 1][0] if place + 1 < len(keys) else len(history)
            found.append(
                PastTurn(
                    number=number,
                    whole=said_digest(origins[at][1].content),
                    key=key,
                    parent_key=keys[place - 1][1] if place else None,
                    greeting=[] if place else past(history[:at]),
                    said=PastMessage(history[at], kept),
                    replies=past(history[at + 1 : end]),
                )
            )
    return found
