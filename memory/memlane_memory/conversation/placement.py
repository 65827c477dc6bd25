"""Finds where a request's turn stands among the stored ones: a resend, the next turn, a branch or a fork.

A retry, a regenerated reply and a tool step are all resends. They are told apart only when the reply has come, by
`_answer_again` in `intake.py`. Hashes decide what has changed. Stored text cannot, since secrets and erased words have
been cut out of it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from rapidfuzz.distance import Indel

from memlane_memory.conversation.transcript import MOST_COMPARED, EarlierTurn, Transcript
from memlane_memory.store import messages, turns
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.store.turns import RESEND_WINDOW, TurnRow
from memlane_memory.values.speakers import may_be_same

_AN_EDITED_OPENING = 0.75
"""How alike a turn with no earlier turns must be to the stored opening, to be taken for an edit of it."""
_AN_EDIT = 0.5
"""How alike a message must be to the stored one, to be taken for an edit of it."""
_MOST_EDITS = 3
"""If more messages differ, it is the client that rewrites them."""
_MOST_TRIED = 3
"""How many stored turns with the history's last reply are tried as the turn that was edited."""
_READ = 1000
"""How many characters of two messages are compared."""


@dataclass(frozen=True, kw_only=True)
class Place:
    resent: TurnRow | None = None
    """The stored turn, if the request is that turn again."""
    parent: TurnRow | None = None
    conversation_id: int | None = None
    """None if the turn starts a conversation. A fork does so too, although it has a parent."""
    abandoned: list[int] = field(default_factory=list)
    """The turns on the branches that this one leaves."""
    resumed: list[int] = field(default_factory=list)
    """The retired turns that it goes on from."""
    edits: Mapping[int, str] = field(default_factory=dict)
    """By earlier turn, the words that its message has in this history."""
    has_older_reply: bool = False
    """Whether the history has a reply that the parent had before its current one."""


@dataclass(frozen=True)
class Placement:
    tx: ScopeTransaction
    transcript: Transcript
    now: float

    def place(self) -> Place:
        transcript = self.transcript
        seen = turns.with_key(self.tx, transcript.key)
        if seen and self._is_resend(seen):
            return self._resent(seen)
        name = transcript.turn.conversation
        conversation_id = messages.conversation_id(self.tx, name) if name else None
        if name and conversation_id is None:
            return Place()
        if not transcript.parent_key:
            return self._opening(conversation_id)
        return self._continuation(conversation_id)

    def _is_resend(self, seen: TurnRow) -> bool:
        """Whether a stored turn with the same history is this one, and not the same thing said again."""
        turn = self.transcript.turn
        has_parent = bool(self.transcript.parent_key)
        if turn.tool_results or (turn.conversation and has_parent):
            return True
        if self.now - seen.seen_at > RESEND_WINDOW:
            return False
        # Once a chat without an id has gone on, the same greeting opens another chat.
        return bool(turn.conversation) or has_parent or not turns.is_followed(self.tx, seen)

    def _is_resend_with_less_history(self, seen: TurnRow) -> bool:
        """Whether it is a resend from a client that dropped messages. The same words may go with another picture."""
        same_words = seen.said == self.transcript.said and not self.transcript.turn.attachments
        return same_words and self._is_resend(seen) and self._is_by_the_same_speaker(seen.id)

    def _is_by_the_same_speaker(self, turn_id: int) -> bool:
        speaker = self.transcript.speaker
        stored = messages.of_turn(self.tx, turn_id) if speaker else ()
        return all(may_be_same(message.name, speaker) for message in stored if message.role == "user")

    def _left_behind(self, abandoned: list[int]) -> list[int]:
        """Returns the turns, unless another member of a group wrote at the same moment, which is not an edit."""
        if abandoned and not self._is_by_the_same_speaker(min(abandoned)):
            return []
        return abandoned

    def _resent(self, seen: TurnRow) -> Place:
        place = Place(resent=seen, conversation_id=seen.conversation_id)
        if not seen.retired:
            return place
        abandoned, resumed = _branches(self.tx, seen.conversation_id, seen.id)
        return replace(place, abandoned=abandoned, resumed=resumed)

    def _opening(self, conversation_id: int | None) -> Place:
        """Places a turn with no earlier message of the user's. A client may have dropped them all."""
        if conversation_id or self.transcript.turn.history:
            for newest in turns.recent(self.tx, conversation_id, 1).values():
                if self._is_resend_with_less_history(newest):
                    return self._resent(newest)
        if not conversation_id:
            return Place()
        abandoned = _replaced_by_opening(self.tx, conversation_id, self.transcript.turn.text)
        return Place(conversation_id=conversation_id, abandoned=self._left_behind(abandoned))

    def _continuation(self, conversation_id: int | None) -> Place:
        parent, edits, is_exact = self._parent(conversation_id)
        if not parent:
            return Place(conversation_id=conversation_id)
        again = None if is_exact else turns.following(self.tx, parent, self.transcript.said)
        if again and self._is_resend_with_less_history(again):
            return replace(self._resent(again), edits=edits)

        earlier = self.transcript.earlier
        has_older_reply = bool(earlier) and earlier[-1].reply_hash in (parent.replies or ())[:-1]
        place = Place(parent=parent, edits=edits, has_older_reply=has_older_reply)
        if conversation_id:
            abandoned, resumed = _branches(self.tx, conversation_id, parent.id)
            return replace(
                place, conversation_id=conversation_id, abandoned=self._left_behind(abandoned), resumed=resumed
            )
        # Two chats without ids can begin alike, so one is never taken for a branch of the other, or for part of it.
        if turns.is_followed(self.tx, parent):
            return place
        return replace(place, conversation_id=parent.conversation_id)

    def _parent(self, conversation_id: int | None) -> tuple[TurnRow | None, Mapping[int, str], bool]:
        """Returns the turn before, the edits that the history makes, and whether it is exactly that turn's history."""

        def if_own(turn: TurnRow | None) -> TurnRow | None:
            return turn if turn and conversation_id in (None, turn.conversation_id) else None

        earlier = self.transcript.recent
        exact = if_own(self._with_parent_key())
        if not earlier or (exact and (exact.replies or not earlier[-1].reply)):
            return exact, {}, True

        parent = exact
        if not parent and earlier[-1].reply:
            parent = if_own(turns.with_exchange(self.tx, earlier[-1].exchange))
        recent = turns.recent(self.tx, parent.conversation_id if parent else conversation_id, MOST_COMPARED)
        changed = _ChangedHistory(self.tx, earlier, recent, is_named=conversation_id is not None)
        parent = parent or changed.parent()
        if not parent:
            return None, {}, False
        edits = {} if exact else changed.edits(parent)
        return changed.answering(parent) or parent, edits, bool(exact)

    def _with_parent_key(self) -> TurnRow | None:
        """Returns the turn with the parent's key. Of chats that opened alike, it takes the one with the same reply."""
        key = self.transcript.parent_key or ""
        earlier = self.transcript.earlier
        newest = turns.with_key(self.tx, key)
        if newest and len(earlier) == 1 and earlier[0].reply_hash not in (newest.replies or ())[-1:]:
            return turns.with_key_and_exchange(self.tx, key, earlier[0].exchange) or newest
        return newest


@dataclass(frozen=True)
class _ChangedHistory:
    """Lines a history up with the stored turns, when it is not the history that they had."""

    tx: ScopeTransaction
    earlier: Sequence[EarlierTurn]
    stored: Mapping[int, TurnRow]
    """Newest first."""
    is_named: bool
    """Whether the stored turns are all of the request's own conversation."""

    def parent(self) -> TurnRow | None:
        """Returns the turn that the history ends in, though its reply has since been replaced or its message edited."""
        last = self.earlier[-1]
        for turn in self.stored.values():
            if turn.said != last.said:
                continue
            if self.answering(turn) if last.reply_hash else self._follows_alike(turn):
                return turn
        answered = (turn for turn in self.stored.values() if last.reply_hash in (turn.replies or ()))
        return next((turn for turn in islice(answered, _MOST_TRIED) if turn.id in self.edits(turn)), None)

    def answering(self, turn: TurnRow) -> TurnRow | None:
        """Returns the turn that has the history's last reply: this one, or a later one of its burst."""
        for later in self.stored.values():
            if self.earlier[-1].reply_hash in (later.replies or ()) and self._is_in_burst_of(turn, later):
                return later
        return None

    def edits(self, parent: TurnRow) -> dict[int, str]:
        """Returns the new text of each turn whose message was edited, between messages and replies that were kept."""
        pairs = self._paired(parent)
        still_there = {said.said for said in self.earlier}
        is_same = [turn.said == said.said for turn, said in pairs]
        changed = [index for index, (turn, _) in enumerate(pairs) if turn.said not in still_there]
        if len(changed) > _MOST_EDITS:
            return {}
        edits = {}
        for index in changed:
            turn, said = pairs[index]
            if self._is_edit(turn, said, kept_before=any(is_same[index + 1 :]), kept_after=any(is_same[:index])):
                edits[turn.id] = said.text
        return edits

    def _is_edit(self, turn: TurnRow, said: EarlierTurn, *, kept_before: bool, kept_after: bool) -> bool:
        stored = [message.content for message in messages.of_turn(self.tx, turn.id) if message.role == "user"]
        if not stored or not said.text.strip() or _is_only_shortened(stored[0], said.text):
            return False
        is_alike = _likeness(stored[0], said.text) >= _AN_EDIT
        if not self.is_named:
            # Chats without ids can begin alike.
            return is_alike and (kept_before or kept_after)
        # A summary may stand where a client has dropped the oldest messages.
        is_opening = turn.parent_id is None and said is self.earlier[0]
        return is_alike or kept_before or (kept_after and is_opening)

    def _paired(self, parent: TurnRow) -> list[tuple[TurnRow, EarlierTurn]]:
        """Pairs stored turns with the history's, newest first, while either the message or the reply is the same."""
        pairs = []
        turn: TurnRow | None = parent
        for said in reversed(self.earlier):
            if not turn or not turn.said:
                break
            has_same_reply = said.reply_hash in turn.replies if turn.replies else not said.reply
            if turn.said != said.said and not has_same_reply:
                break
            pairs.append((turn, said))
            turn = self._before(turn)
        return pairs

    def _is_in_burst_of(self, turn: TurnRow, answered: TurnRow) -> bool:
        step = answered
        while step.id != turn.id:
            before = self._before(step)
            if not before or before.replies:
                return False
            step = before
        return True

    def _follows_alike(self, turn: TurnRow) -> bool:
        """Whether the message before matches too, as it must since one with no reply may be as common as "ok"."""
        if len(self.earlier) == 1:
            return turn.id == next(iter(self.stored))
        before = self._before(turn)
        return bool(before and before.said == self.earlier[-2].said)

    def _before(self, turn: TurnRow) -> TurnRow | None:
        return self.stored.get(turn.parent_id or 0)


def _likeness(one: str, other: str) -> float:
    return Indel.normalized_similarity(one[:_READ], other[:_READ])


def _is_only_shortened(stored: str, text: str) -> bool:
    """Whether a client has cut a long message in its history, or left out lines that it had added to the newest."""
    text = text.strip().rstrip(".…")
    lines = "\n".join(line.rstrip(".…") for line in stored.splitlines())
    is_cut = text in stored and len(text) < len(stored) / 2
    return is_cut or (text != lines and f"\n{text}\n" in f"\n{lines}\n")


def _branches(tx: ScopeTransaction, conversation_id: int, tip: int) -> tuple[list[int], list[int]]:
    """Returns the turns that going on from `tip` abandons, and the retired ones that it resumes."""
    newest = turns.newest_in(tx, conversation_id)
    if newest and newest.id == tip and not newest.retired:
        return [], []
    tree = turns.of_conversation(tx, conversation_id)
    line = [tip]
    while (parent := tree[line[-1]].parent_id) in tree:
        line.append(parent)
    related = {line[-1]}
    for turn_id, turn in tree.items():
        if turn.parent_id in related:
            related.add(turn_id)
    abandoned = [turn_id for turn_id in related.difference(line) if not tree[turn_id].retired]
    return abandoned, [turn_id for turn_id in line if tree[turn_id].retired]


def _replaced_by_opening(tx: ScopeTransaction, conversation_id: int, text: str) -> list[int]:
    """Returns all the turns if the text is an edit of the only opening. Some apps send every turn as an opening."""
    roots = turns.openings(tx, conversation_id, 2)
    if len(roots) != 1:
        return []
    stored = [message.content for message in messages.of_turn(tx, roots[0]) if message.role == "user"]
    if not stored or not _AN_EDITED_OPENING <= _likeness(stored[0], text) < 1:
        return []
    return [turn_id for turn_id, turn in turns.of_conversation(tx, conversation_id).items() if not turn.retired]
