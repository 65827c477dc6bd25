"""Lines a transcript up with the store, and says of each turn whether it is stored, edited, new or barred."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal

from propcache import cached_property
from sqlalchemy import Connection

from memlane_memory.conversation.marks import Marks
from memlane_memory.conversation.placement import Place, Placement
from memlane_memory.conversation.transcript import EarlierTurn, Transcript, reply_hash
from memlane_memory.store import messages, scopes, tombstones, turns
from memlane_memory.store.scope_state import ScopeState
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.store.turns import RESEND_WINDOW, TurnRow
from memlane_memory.text.markup import without_citations
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.reasoning import without_reasoning
from memlane_memory.text.secrets import storable
from memlane_memory.values.chats import Message, Scope, words_hash
from memlane_memory.values.policy import Policy

_DISTINCTIVE_LENGTH = 40
"""The characters that identify a message. A shorter one, such as "yes", may have been said in any conversation."""


@dataclass(frozen=True)
class HistoryMessage:
    """A message of a history, as it would be stored."""

    message: Message
    kept: Sequence[Pattern]
    """What the policy does not take for a secret."""

    @cached_property
    def hash(self) -> str | None:
        content = self.message.content
        return words_hash(content) if self.message.role == "user" else reply_hash(content)

    @cached_property
    def text(self) -> str:
        """The text to store. It is slow to make, and most messages are known by their hash."""
        content = self.message.content
        if self.message.role != "user":
            content = without_reasoning(content)
        return storable(content, self.kept)

    @cached_property
    def wordings(self) -> list[str]:
        """The hashes of the texts that it may be stored as. An import drops citation markup."""
        return [words_hash(text) for text in dict.fromkeys([self.text, without_citations(self.text)])]


@dataclass(frozen=True)
class Match:
    """What the store has of one earlier turn."""

    turn: EarlierTurn
    state: Literal["stored", "edited", "new", "barred"]
    row: TurnRow | None = None
    """The stored turn, if it was stored as this very turn."""
    conversation_id: int | None = None
    """Where it is stored, as far as that can be told."""
    missing: Sequence[HistoryMessage] = ()
    """Those of its messages that are yet to be stored."""
    only_read: bool = False
    """Whether it is barred because it was said in mode `read`."""


def align(connection: Connection, scope: Scope, transcript: Transcript, now: float) -> "Alignment":
    return Alignment(connection, scopes.find(connection, scope), scope, transcript, now)


@dataclass(frozen=True)
class Alignment:
    """A transcript lined up with the store.

    Each part is worked out when it is asked for, since most requests need only the place of their own turn.
    """

    connection: Connection
    tx: ScopeTransaction | None
    """None if the scope does not exist yet."""
    scope: Scope
    transcript: Transcript
    now: float

    @cached_property
    def place(self) -> Place:
        return Placement(self.tx, self.transcript, self.now).place() if self.tx else Place()

    def hidden_messages(self) -> set[int]:
        """Returns what recall must not bring back: the turn's earlier reply, the branches it leaves, what it edits."""
        if not self.tx:
            return set()
        place = self.place
        turn_ids = [*place.abandoned, *place.edits]
        if place.resent:
            turn_ids.append(place.resent.id)
        if place.parent and place.has_older_reply:
            turn_ids.append(place.parent.id)
        hidden = set(messages.ids_of_turns(self.tx, turn_ids))
        if place.resent:
            # What its tools did is not undone by another reply.
            hidden.difference_update(messages.action_ids(self.tx, [place.resent.id]))
        return hidden

    def was_erased(self, ticket: int, *, is_alone: bool) -> bool:
        """Whether the turn's user or conversation was erased after the ticket, or it is an erased turn sent again.

        `is_alone` is whether it came without other messages of a burst.
        """
        scope = self.scope
        transcript = self.transcript
        turn_subject = tombstones.of_turn(scope, transcript.key)
        around = tombstones.covering(scope)
        if transcript.turn.conversation:
            around.append(tombstones.of_conversation(scope, transcript.turn.conversation))
        if transcript.parent_key:
            around.append(tombstones.of_turn(scope, transcript.parent_key))
        erasures = tombstones.find(self.connection, [turn_subject, *around])

        erasure = erasures.get(turn_subject)
        if erasure and (transcript.parent_key or not is_alone or self._may_be_regenerated(erasure.at)):
            return True

        was_overtaken = any(erasures[subject].number > ticket for subject in around if subject in erasures)
        if was_overtaken:
            tombstones.record(self.connection, [turn_subject], 0, self.now)
        return was_overtaken

    def earlier(self, policy: Policy, since: int = 0, pending: Collection[str] = ()) -> Iterator[Match]:
        """Yields a match for each earlier turn, from the client's message with this number on."""
        sent = self.transcript.turn.history if self.transcript.sent is None else self.transcript.sent
        wanted = [turn for turn in self.transcript.earlier if since <= turn.number < len(sent)]
        marks = Marks(self.connection, self.scope, wanted, pending)
        stored = _StoredTurns(self.connection, self.tx, self.scope, wanted, policy.kept)
        edited = set(self.place.edits.values())

        # What came before an erased turn may tell the same thing, or belong to a conversation that was erased whole.
        last_erased = max((index for index, turn in enumerate(wanted) if marks.is_erased(turn)), default=-1)
        for index, turn in enumerate(wanted):
            match = stored.match(turn)
            if turn.text in edited:
                yield replace(match, state="edited", missing=())
            elif index <= last_erased or marks.is_off_the_record(turn):
                yield _without_storing(match, is_erased=marks.is_erased(turn))
            elif marks.was_only_read(turn):
                yield replace(_without_storing(match, is_erased=False), only_read=match.state == "new")
            else:
                yield match

    def _may_be_regenerated(self, erased_at: float) -> bool:
        """Whether an erased opening is being regenerated. That looks like saying it again, so time decides."""
        if self.now - erased_at > RESEND_WINDOW:
            return False
        return bool(self.transcript.turn.conversation) or not (self.tx and turns.any_since(self.tx, erased_at))


@dataclass(frozen=True)
class Position:
    """What recall asks of a request's place in its conversation."""

    scope: Scope
    transcript: Transcript

    @property
    def key(self) -> str:
        return self.transcript.key

    @property
    def parent_key(self) -> str | None:
        return self.transcript.parent_key

    def hidden_messages(self, connection: Connection, state: ScopeState, now: float) -> set[int]:
        earlier = self.transcript.earlier
        goes_straight_on = not earlier or state.parent_exchange == earlier[-1].exchange
        if goes_straight_on and not state.knows_turn and not self.transcript.turn.conversation:
            return set()
        return align(connection, self.scope, self.transcript, now).hidden_messages()


def _without_storing(match: Match, *, is_erased: bool) -> Match:
    state = "barred" if is_erased or match.state == "new" else match.state
    return replace(match, state=state, missing=())


@dataclass(frozen=True)
class _StoredTurns:
    """Finds earlier turns in the store: by their keys, by their exchanges, or else by their words."""

    connection: Connection
    tx: ScopeTransaction | None
    scope: Scope
    earlier: Sequence[EarlierTurn]
    kept: Sequence[Pattern]

    def match(self, turn: EarlierTurn) -> Match:
        greeting = self._with_words(turn.greeting)
        replies = self._with_words(turn.replies)
        row = self._row(turn, replies)
        known = row or self._by_exchange.get(turn.exchange)
        if not known:
            return self._match_by_words(turn, greeting, replies)

        others = [reply for reply in replies if reply.hash not in (known.replies or ())]
        # A reply in other words than the stored one may repeat what has been erased since.
        missing = self._unknown([*greeting, *others]) if known.seen_at > self._erased_at else []
        size = len(turn.text) + sum(len(reply.message.content) for reply in replies)
        conversation_id = known.conversation_id if row or size >= _DISTINCTIVE_LENGTH else None
        return Match(turn, "stored", row, conversation_id, missing)

    def _with_words(self, sent: Sequence[Message]) -> list[HistoryMessage]:
        candidates = (HistoryMessage(message, self.kept) for message in sent)
        return [message for message in candidates if message.hash]

    def _row(self, turn: EarlierTurn, replies: Sequence[HistoryMessage]) -> TurnRow | None:
        """Returns the turn with the same key, unless it is the opening of another chat that began the same way."""
        row = self._by_key.get(turn.key)
        if not row or turn.parent_key or not row.replies or any(reply.hash in row.replies for reply in replies):
            return row

        later_rows = (self._by_key.get(later.key) for later in self.earlier if later.parent_key)
        goes_on_there = any(later and later.conversation_id == row.conversation_id for later in later_rows)
        return row if goes_on_there else None

    def _match_by_words(
        self, turn: EarlierTurn, greeting: Sequence[HistoryMessage], replies: Sequence[HistoryMessage]
    ) -> Match:
        asked = HistoryMessage(turn.message, self.kept)
        all_messages = [*greeting, asked, *replies]
        missing = self._unknown(all_messages)
        stored_in = self._conversation_of(asked)
        if not stored_in and asked.text and asked not in missing:
            # It was erased, and its reply may repeat it.
            return Match(turn, "barred")
        if not stored_in:
            return Match(turn, "new", missing=missing)
        if len(asked.text) >= _DISTINCTIVE_LENGTH:
            return Match(turn, "stored", None, stored_in, missing)

        # The user's message is too short to identify the turn, so the other messages decide.
        if missing:
            to_store = [message for message in all_messages if message is asked or message in missing]
            return Match(turn, "new", missing=to_store)
        conversations = (self._conversation_of(reply) for reply in replies if len(reply.text) >= _DISTINCTIVE_LENGTH)
        return Match(turn, "stored", None, next(conversations, None))

    def _unknown(self, candidates: Sequence[HistoryMessage]) -> list[HistoryMessage]:
        """Returns the messages that are neither stored nor erased."""
        absent = [message for message in candidates if message.text and not self._conversation_of(message)]
        subjects_by_message = [self._subjects_of(message) for message in absent]
        erased = tombstones.find(self.connection, list(chain.from_iterable(subjects_by_message)))
        pairs = zip(absent, subjects_by_message, strict=True)
        return [message for message, subjects in pairs if erased.keys().isdisjoint(subjects)]

    def _subjects_of(self, message: HistoryMessage) -> list[str]:
        return [tombstones.of_words(self.scope, wording) for wording in message.wordings]

    def _conversation_of(self, message: HistoryMessage) -> int | None:
        """Returns the id of a conversation in which the message's text is stored, if there is one."""
        for wording in message.wordings:
            conversation_id = self._by_words.get(wording)
            if conversation_id:
                return conversation_id
        return None

    @cached_property
    def _erased_at(self) -> float:
        """When any part of the scope was last erased, or 0."""
        subjects = [tombstones.of_any_part(self.tx.id)] if self.tx else []
        erasures = tombstones.find(self.connection, subjects)
        return max((erasure.at for erasure in erasures.values()), default=0)

    @cached_property
    def _by_key(self) -> Mapping[str, TurnRow]:
        if not self.tx:
            return {}
        return turns.having(self.tx, "key", [turn.key for turn in self.earlier])

    @cached_property
    def _by_exchange(self) -> Mapping[str, TurnRow]:
        """The stored turns by exchange, for a history that the client changed further up, or gave another id."""
        if not self.tx:
            return {}
        return turns.having(self.tx, "exchange", [turn.exchange for turn in self.earlier])

    @cached_property
    def _by_words(self) -> Mapping[str, int]:
        """The conversation of each stored text. It reads them all, and only imports and unseen turns need it."""
        stored = messages.texts(self.tx, ["user", "assistant"]) if self.tx else ()
        return {words_hash(text): conversation_id for _, conversation_id, text in stored}
