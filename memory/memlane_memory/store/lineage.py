"""Where a turn stands among those already stored: a resend, the next one, or the start of another branch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from memlane_memory.model import MAX_ID_LENGTH, Turn, digest
from memlane_memory.store import messages, turns
from memlane_memory.store.history import MOST_COMPARED, Alignment, Said, last_said, likeness, said_digest
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.store.turns import TurnRow
from memlane_memory.text.reasoning import without_reasoning
from memlane_memory.text.speakers import may_be_same

RESEND_WINDOW = 600
_AN_EDIT = 0.75


@dataclass(frozen=True)
class Lineage:
    """What tells a turn's place."""

    key: str
    said: str
    """A hash of its words."""
    speaker: str
    conversation: str | None
    parent_key: str | None
    parent_exchange: str | None
    earlier: Sequence[Said]
    has_history: bool
    has_attachments: bool
    is_tool_step: bool

    @classmethod
    def of(cls, turn: Turn) -> "Lineage":
        history, parent_key = turn.history, turn.follows
        place = next((place for place in reversed(range(len(history))) if history[place].role == "user"), None)
        if place is not None and not parent_key:
            parent_key = Turn(
                history[place].content, history[:place], conversation=turn.conversation, name=history[place].name
            ).key
        earlier = last_said(history)
        return cls(
            key=turn.key,
            said=said_digest(turn.text),
            speaker=(turn.name or "")[:MAX_ID_LENGTH],
            conversation=turn.conversation,
            parent_key=parent_key,
            parent_exchange=exchange_digest(earlier[-1].text, earlier[-1].reply) if earlier else None,
            earlier=earlier,
            has_history=bool(history),
            has_attachments=bool(turn.attachments),
            is_tool_step=bool(turn.tool_results),
        )


@dataclass(frozen=True)
class Place:
    resent: TurnRow | None = None
    parent_id: int | None = None
    conversation_id: int | None = None
    abandoned: list[int] = field(default_factory=list)
    """The turns on the branches that this one leaves."""
    resumed: list[int] = field(default_factory=list)
    """The retired turns that it goes on from."""
    edits: Mapping[int, str] = field(default_factory=dict)
    """By earlier turn, the words that its message has in this history."""
    swiped: TurnRow | None = None
    """The parent, if this history has a reply that it had before its current one."""


def exchange_digest(said: str, reply: str) -> str:
    return digest(said.strip(), without_reasoning(reply))


def place_of(tx: ScopeTransaction, lineage: Lineage, text: str, now: float) -> Place:
    if (seen := turns.with_key(tx, lineage.key)) and _is_resend(seen, lineage, now):
        return _resent(tx, seen)
    conversation_id = messages.conversation_id(tx, lineage.conversation) if lineage.conversation else None
    if lineage.conversation and conversation_id is None:
        return Place()
    if not lineage.parent_key:
        return _opening(tx, lineage, conversation_id, text, now)
    parent, edits, is_exact = _parent(tx, lineage, conversation_id)
    if not parent:
        return Place(conversation_id=conversation_id)
    if not is_exact and (again := turns.following(tx, parent, lineage.said)) and _is_same(tx, again, lineage, now):
        return replace(_resent(tx, again), edits=edits)
    reply = lineage.earlier[-1].reply_digest if lineage.earlier else None
    swiped = parent if reply in (parent.replies or ())[:-1] else None
    # Two unnamed chats can begin alike, so one is never taken for a branch of the other.
    abandoned, resumed = _branches(tx, conversation_id, parent.id) if conversation_id else ([], [])
    return Place(None, parent.id, parent.conversation_id, _left_behind(tx, abandoned, lineage), resumed, edits, swiped)


def hidden_messages(tx: ScopeTransaction, lineage: Lineage, text: str, now: float) -> set[int]:
    """What recall must not bring back: this turn's earlier reply, the branches that it leaves, and what it revises."""
    place = place_of(tx, lineage, text, now)
    changed = [turn.id for turn in (place.resent, place.swiped) if turn]
    return set(messages.ids_of_turns(tx, [*place.abandoned, *place.edits, *changed]))


def _is_resend(seen: TurnRow, lineage: Lineage, now: float) -> bool:
    """Within a named conversation or a tool loop, the same history is the same turn however late it comes again."""
    in_conversation = bool(lineage.conversation and lineage.parent_key)
    return now - seen.seen_at <= RESEND_WINDOW or in_conversation or lineage.is_tool_step


def _is_same(tx: ScopeTransaction, seen: TurnRow, lineage: Lineage, now: float) -> bool:
    """The same, for a turn that comes again with less of its history. The same words may go with another picture."""
    same_words = seen.said == lineage.said and not lineage.has_attachments
    return same_words and _is_resend(seen, lineage, now) and _is_theirs(tx, seen.id, lineage)


def _is_theirs(tx: ScopeTransaction, turn_id: int, lineage: Lineage) -> bool:
    said = messages.of_turn(tx, turn_id) if lineage.speaker else ()
    return all(may_be_same(each.name, lineage.speaker) for each in said if each.role == "user")


def _left_behind(tx: ScopeTransaction, abandoned: list[int], lineage: Lineage) -> list[int]:
    """In a group, two people may write at the same moment, and neither has edited the other."""
    return abandoned if not abandoned or _is_theirs(tx, min(abandoned), lineage) else []


def _resent(tx: ScopeTransaction, seen: TurnRow) -> Place:
    branches = _branches(tx, seen.conversation_id, seen.id) if seen.retired else ([], [])
    return Place(seen, None, seen.conversation_id, *branches)


def _opening(tx: ScopeTransaction, lineage: Lineage, conversation_id: int | None, text: str, now: float) -> Place:
    """It has no earlier message of the user's, but a client may have dropped them all."""
    if conversation_id or lineage.has_history:
        for newest in turns.recent(tx, conversation_id, 1).values():
            if _is_same(tx, newest, lineage, now):
                return _resent(tx, newest)
    abandoned = _edited_opening(tx, conversation_id, text) if conversation_id else []
    return Place(None, None, conversation_id, _left_behind(tx, abandoned, lineage))


def _parent(
    tx: ScopeTransaction, lineage: Lineage, conversation_id: int | None
) -> tuple[TurnRow | None, Mapping[int, str], bool]:
    """With the edits that the history makes, and whether it is exactly the history that the parent had."""

    def own(turn: TurnRow | None) -> TurnRow | None:
        return turn if turn and conversation_id in (None, turn.conversation_id) else None

    exact = own(turns.with_key(tx, lineage.parent_key or ""))
    if not lineage.earlier or (exact and (exact.replies or not lineage.earlier[-1].reply)):
        return exact, {}, True
    last, parent = lineage.earlier[-1], exact
    if not parent and last.reply:
        parent = own(turns.with_exchange(tx, lineage.parent_exchange or ""))
    recent = turns.recent(tx, parent.conversation_id if parent else conversation_id, MOST_COMPARED)
    alignment = Alignment(tx, lineage.earlier, recent, named=conversation_id is not None)
    if not (parent := parent or alignment.parent()):
        return None, {}, False
    return alignment.answering(parent) or parent, {} if exact else alignment.edits(parent), bool(exact)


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
    if said and _AN_EDIT <= likeness(said[0], text) < 1:
        return [turn_id for turn_id, turn in turns.of_conversation(tx, conversation_id).items() if not turn.retired]
    return []
