"""Where a turn stands among those already stored: a resend, the next one, or the start of another branch."""

from dataclasses import dataclass, field

from rapidfuzz.distance import Indel

from memlane_memory.model import Turn, digest
from memlane_memory.store import messages, turns
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.markup import without_reasoning

RESEND_WINDOW = 600
_AN_EDIT = 0.75
_COMPARED = 1000


@dataclass(frozen=True)
class Lineage:
    """A turn with its history reduced to hashes."""

    key: str
    conversation: str | None
    parent_key: str | None
    parent_digest: str | None

    @classmethod
    def of(cls, turn: Turn) -> "Lineage":
        history = list(turn.history)
        place = next((place for place in reversed(range(len(history))) if history[place].role == "user"), None)
        if place is None:
            return cls(turn.key, turn.conversation, turn.follows, None)
        parent = Turn(history[place].content, history[:place], conversation=turn.conversation)
        reply = history[-1].content if history[-1].role == "assistant" else ""
        return cls(turn.key, turn.conversation, turn.follows or parent.key, exchange_digest(parent.text, reply))


@dataclass(frozen=True)
class Place:
    resent: turns.TurnRow | None = None
    parent_id: int | None = None
    conversation_id: int | None = None
    abandoned: list[int] = field(default_factory=list)
    """The turns on the branches that this one leaves."""
    resumed: list[int] = field(default_factory=list)
    """The retired turns that it goes on from."""


def exchange_digest(said: str, reply: str) -> str:
    return digest(said.strip(), without_reasoning(reply))


def place_of(tx: ScopeTransaction, lineage: Lineage, text: str, now: float) -> Place:
    seen = turns.with_key(tx, lineage.key)
    # Within a named conversation, the same history is the same turn however late it comes again.
    if seen and (now - seen.seen_at <= RESEND_WINDOW or (lineage.conversation and lineage.parent_key)):
        return Place(
            seen,
            None,
            seen.conversation_id,
            *(_branches(tx, seen.conversation_id, seen.id) if seen.retired else ([], [])),
        )
    parent = turns.with_key(tx, lineage.parent_key) if lineage.parent_key else None
    if not parent and lineage.parent_digest:
        # The digest of the last exchange still matches when a client trims its history.
        parent = turns.with_exchange(tx, lineage.parent_digest)
    if not lineage.conversation:
        # Two unnamed chats can begin alike, so one is never taken for an edit of the other.
        return Place(None, parent.id, parent.conversation_id) if parent else Place()
    conversation_id = messages.conversation_id(tx, lineage.conversation)
    if conversation_id is None:
        return Place()
    if parent and parent.conversation_id == conversation_id:
        return Place(None, parent.id, conversation_id, *_branches(tx, conversation_id, parent.id))
    return Place(None, None, conversation_id, [] if lineage.parent_key else _edited_opening(tx, conversation_id, text))


def hidden_messages(tx: ScopeTransaction, lineage: Lineage, text: str, now: float) -> set[int]:
    """What recall must not bring back: this turn's earlier reply, and the branches that it leaves."""
    place = place_of(tx, lineage, text, now)
    return set(messages.ids_of_turns(tx, [*place.abandoned, *([place.resent.id] if place.resent else [])]))


def _branches(tx: ScopeTransaction, conversation_id: int, tip: int) -> tuple[list[int], list[int]]:
    if (newest := turns.newest_in(tx, conversation_id)) and newest.id == tip and not newest.retired:
        return [], []
    tree = turns.of_conversation(tx, conversation_id)
    line = [tip]
    while (parent := tree[line[-1]].parent_id) in tree:
        line.append(parent)
    on_line, related = set(line), {line[-1]}
    for turn_id, turn in tree.items():
        if turn.parent_id in related:
            related.add(turn_id)
    abandoned = [turn_id for turn_id in related - on_line if not tree[turn_id].retired]
    return abandoned, [turn_id for turn_id in line if tree[turn_id].retired]


def _edited_opening(tx: ScopeTransaction, conversation_id: int, text: str) -> list[int]:
    """Some apps send no history, so a new first message is an edit only if it is much like the one other."""
    roots = turns.openings(tx, conversation_id, 2)
    said = [each.content for each in messages.of_turn(tx, roots[0]) if each.role == "user"] if len(roots) == 1 else []
    if said and _AN_EDIT <= Indel.normalized_similarity(said[0][:_COMPARED], text[:_COMPARED]) < 1:
        return [turn_id for turn_id, turn in turns.of_conversation(tx, conversation_id).items() if not turn.retired]
    return []
