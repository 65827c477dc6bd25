"""Stores a live exchange and its jobs in one transaction: only the new turn, and only once."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from typing import Any

from sqlalchemy import Connection

from memlane_memory.conversation import actions, revisions
from memlane_memory.conversation.actions import Answer, Step
from memlane_memory.conversation.alignment import Alignment
from memlane_memory.conversation.marks import BarredWords, Marks, asks_off_the_record, off_the_record
from memlane_memory.conversation.placement import Place
from memlane_memory.conversation.transcript import Transcript, exchange_hash, reply_hash
from memlane_memory.erasure import removal
from memlane_memory.memories.persona.extraction import LONGEST_SHOWN
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Assignment
from memlane_memory.store import blocks, forgettings, messages, schema, scopes, tombstones, turns
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.store.turns import TurnRow
from memlane_memory.text.dates import utc_offset
from memlane_memory.text.language import language_of
from memlane_memory.text.lengths import clipped
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.reasoning import without_reasoning
from memlane_memory.text.secrets import storable
from memlane_memory.text.sentences import answered_question, sentences_of
from memlane_memory.values.chats import Recall, Scope
from memlane_memory.values.options import Options
from memlane_memory.values.policy import Policy
from memlane_memory.values.views import StoredRole

_ENDS = 2000
"""A longer message is clipped to this many characters before it is searched for a rule or a request to forget."""
_MOST_TOOL_RESULTS = 8
_LONGEST_STEP = 3600
"""The seconds after which the actions of a loop that has not ended are distilled."""


@dataclass(frozen=True, kw_only=True)
class Exchange:
    """A turn and its reply as they may be stored."""

    transcript: Transcript
    hash: str
    reply_hash: str | None
    question: StoredMessage | None
    """The assistant's question, if the message is too short to make sense without it."""
    said: StoredMessage
    tool_results: Sequence[StoredMessage]
    steps: Sequence[Step]
    interrupted: Sequence[Step]
    """The last steps of the turn before, if the model never saw their results in that turn."""
    goes_on: bool
    """Whether the reply was a call, so that the turn is not over."""
    reply: StoredMessage | None
    recalled: Recall
    ticket: int
    may_ask_to_forget: bool
    may_give_a_rule: bool
    """Word lists guess these two, so that such a turn does not wait for a batch. The extractor decides."""
    is_off_the_record: bool
    kept: Sequence[Pattern]
    """What the policy does not take for a secret."""
    sources: Collection[str] = ("user",)
    """The roles of the messages that the extractor may learn from."""

    @property
    def now(self) -> float:
        return self.said.created_at

    def in_zone(self, zone: tzinfo) -> "Exchange":
        return self._with(utc_offset=utc_offset(datetime.fromtimestamp(self.now, zone)))

    def under(self, name: str | None, policy: Policy) -> "Exchange":
        project = policy.project_for(self.transcript.turn.project)
        exchange = self._with(policy=name, fiction=policy.fiction, project=project)
        return replace(exchange, sources=policy.sources, steps=self.steps if policy.keep_actions else ())

    def sent_to(self, extractor: str) -> "Exchange":
        return self._with(extractor=extractor)

    def _with(self, **values: Any) -> "Exchange":
        return replace(
            self,
            question=self.question and replace(self.question, **values),
            said=replace(self.said, **values),
            reply=self.reply and replace(self.reply, **values),
            tool_results=[replace(result, **values) for result in self.tool_results],
        )


def exchanges_of(
    transcript: Transcript, answer: Answer, recalled: Recall, received_at: float, ticket: int, policy: Policy
) -> list[Exchange]:
    """Returns an exchange for each message of a burst. Only the last has the reply."""
    *unanswered, last = transcript.under(policy).one_by_one()
    before = [_exchange_of(each, Answer(), Recall(), received_at, ticket, policy) for each in unanswered]
    return [*before, _exchange_of(last, answer, recalled, received_at, ticket, policy)]


def _exchange_of(
    transcript: Transcript, answer: Answer, recalled: Recall, received_at: float, ticket: int, policy: Policy
) -> Exchange:
    turn = transcript.turn
    kept = policy.kept
    offset = utc_offset(datetime.fromtimestamp(received_at, turn.timezone or UTC))

    def stored(role: StoredRole, text: str, name: str = "") -> StoredMessage:
        return StoredMessage(
            role=role, content=storable(text, kept), name=name, created_at=received_at, utc_offset=offset
        )

    last_reply = ""
    if turn.history and turn.history[-1].role == "assistant":
        last_reply = turn.history[-1].content
    question = answered_question(turn.text, without_reasoning(last_reply))
    reply = stored("assistant", without_reasoning(answer.text))
    said = turn.text
    if turn.attachments and not said.strip():
        said = f"[Sent {turn.media or 'a file'}]"
    results = turn.tool_results[-_MOST_TOOL_RESULTS:] if "tool" in policy.learn_from else ()
    of_tools = [stored("tool", text) for text in dict.fromkeys(results) if text.strip()]

    ends = clipped(turn.text, _ENDS)
    language = language_of(ends)
    is_off_the_record = not policy.fiction and asks_off_the_record(turn.text)
    # "Off the record" is one way of asking to forget. Any other needs the extractor, which knows what is meant.
    rest = language.pattern("off_the_record").sub(" ", ends) if is_off_the_record else ends
    # The history is hashed here, since this runs outside the transaction.
    _ = transcript.key, transcript.recent
    return Exchange(
        transcript=transcript,
        hash=exchange_hash(turn.text, answer.text),
        reply_hash=reply_hash(answer.text),
        question=stored("assistant", question) if question else None,
        said=stored("user", said, transcript.speaker),
        tool_results=[replace(result, content=clipped(result.content, LONGEST_SHOWN)) for result in of_tools],
        steps=actions.steps_of(turn.actions, transcript.request.newest_calls, answer, policy),
        interrupted=actions.interrupted_steps(transcript.request, policy),
        goes_on=bool(answer.calls),
        reply=reply if reply.content else None,
        recalled=Recall(passage_ids=recalled.passage_ids, item_ids=recalled.item_ids),
        ticket=ticket,
        may_ask_to_forget=language.has("forget", rest),
        may_give_a_rule=any(language.has("rule", sentence) for sentence in sentences_of(ends)),
        is_off_the_record=is_off_the_record,
        kept=kept,
    )


@dataclass
class Intake:
    """One transaction that stores exchanges of one scope."""

    connection: Connection
    scope: Scope
    options: Options
    to: Assignment
    pending_marks: Collection[str]

    def __post_init__(self) -> None:
        self.tx = tombstones.lock_out(self.connection, self.scope)

    def store(self, burst: Sequence[Exchange]) -> bool:
        """Returns False if it leaves so long a branch that it has to be tried again, in another transaction."""
        for exchange in self._new_ones(burst):
            if self._aligned(exchange).was_erased(exchange.ticket, is_alone=len(burst) == 1):
                continue
            self.tx = self.tx or scopes.find_or_create(self.connection, self.scope)
            if not self._accept(self.tx, exchange.sent_to(self.to.extractor)):
                return False
        return True

    def _aligned(self, exchange: Exchange) -> Alignment:
        return Alignment(self.connection, self.tx, self.scope, exchange.transcript, exchange.now)

    def _new_ones(self, burst: Sequence[Exchange]) -> Sequence[Exchange]:
        """Returns the messages of a burst that are neither stored nor barred.

        Some clients send each message as it is typed, and some keep no replies in their history.
        """
        if len(burst) == 1:
            return burst
        for index in reversed(range(1, len(burst))):
            place = self._aligned(burst[index]).place
            if place.resent or place.parent:
                burst = burst[index:]
                break
        *unanswered, last = burst
        earlier = last.transcript.recent
        marks = Marks(self.connection, self.scope, earlier, self.pending_marks)
        barred = {turn.said for turn in earlier if marks.is_off_the_record(turn) or marks.was_only_read(turn)}
        return [*(each for each in unanswered if each.transcript.said not in barred), last]

    def _accept(self, tx: ScopeTransaction, exchange: Exchange) -> bool:
        place = self._aligned(exchange).place
        assignment = self.to if self.options.extraction else None
        if not revisions.switch_branch(tx, place, exchange.now, assignment):
            return False

        exchange = self._without_barred_words(tx, exchange, place)
        revised = self._revise(tx, exchange, place)
        if place.resent:
            turn_id = place.resent.id
            conversation_id = place.resent.conversation_id
            new_steps, answered_ids = self._steps_again(tx, place.resent, exchange)
            opening: list[StoredMessage] = []
            closing = _answer_again(tx, place.resent, exchange)
        else:
            turn_id, conversation_id, opening = _add_turn(tx, exchange, place)
            new_steps = [step for step in exchange.steps if step.written.call]
            answered_ids = []
            closing = [*exchange.tool_results, *filter(None, [exchange.reply])]

        new_messages = [*opening, *(step.message(exchange.said) for step in new_steps), *closing]
        ids = messages.add(tx, new_messages, conversation_id, turn_id)
        added = dict(zip(ids, new_messages, strict=True))
        if exchange.is_off_the_record and self.options.chat_forget != "off":
            self._keep_out_of_recall(tx, exchange, ids)
        else:
            answered_ids += self._answer_interrupted(tx, exchange, place)
            if ids or answered_ids:
                jobs.add(tx, "index", exchange.now, [*answered_ids, *ids])
            # The user's messages are always read, since they may ask to forget.
            roles = ("user", *exchange.sources)
            to_distil = [message_id for message_id, message in added.items() if message.role in roles]
            if place.resent and exchange.steps and not exchange.goes_on and (ids or answered_ids):
                to_distil += self._own_actions(tx, turn_id)
            self._queue_distilling(tx, exchange, sorted({*revised, *to_distil}), place.resent)
        _note_block(tx, turn_id, exchange.recalled)
        return True

    def _steps_again(self, tx: ScopeTransaction, seen: TurnRow, exchange: Exchange) -> tuple[list[Step], list[int]]:
        """Returns the steps that a stored turn lacks, and the ids of its actions that have now got their outcome."""
        new_steps, answered_ids = actions.new_and_answered(tx, seen.id, exchange.steps, exchange.said)
        if not all(step.is_new for step in new_steps):
            # A step of the history may be missing because it was erased.
            erasures = tombstones.find(self.connection, [tombstones.of_any_part(tx.id, seen.conversation_id)])
            if any(erasure.at >= seen.seen_at for erasure in erasures.values()):
                new_steps = [step for step in new_steps if step.is_new]
        return new_steps, answered_ids

    def _answer_interrupted(self, tx: ScopeTransaction, exchange: Exchange, place: Place) -> list[int]:
        """Gives the last calls of the turn before their outcomes, and returns the ids of those that changed."""
        if not place.parent:
            return []
        _, answered_ids = actions.new_and_answered(tx, place.parent.id, exchange.interrupted, exchange.said)
        return answered_ids

    def _own_actions(self, tx: ScopeTransaction, turn_id: int) -> list[int]:
        """Returns the ids of a turn's actions that this request's extractor may read."""
        return [action.id for action in messages.actions_of(tx, turn_id) if action.extractor == self.to.extractor]

    def _without_barred_words(self, tx: ScopeTransaction, exchange: Exchange, place: Place) -> Exchange:
        """Returns the exchange without what may repeat something that was erased, or said off the record."""
        history = [tombstones.of_any_part(tx.id, place.conversation_id)] if place.conversation_id else []
        if not blocks.stands(tx, exchange.recalled) or tombstones.since(self.connection, exchange.ticket, history):
            # Something was erased while the reply was being written.
            exchange = replace(exchange, reply=None, recalled=Recall(), tool_results=(), steps=())

        transcript = exchange.transcript
        if exchange.question and transcript.earlier:
            last = transcript.earlier[-1]
            if Marks(self.connection, self.scope, [last], self.pending_marks).bar(last):
                exchange = replace(exchange, question=None)
        if not exchange.reply and not exchange.steps:
            return exchange

        barred = BarredWords.of(tx, self.scope, transcript, self.pending_marks)
        if exchange.reply:
            content = barred.taken_out_of(exchange.reply.content)
            exchange = replace(exchange, reply=replace(exchange.reply, content=content) if content else None)
        return replace(exchange, steps=[step for step in exchange.steps if not barred.are_in(step.written.own_words)])

    def _revise(self, tx: ScopeTransaction, exchange: Exchange, place: Place) -> list[int]:
        """Stores what the history changes in earlier turns, and returns the messages to distil."""
        ids = []
        if place.parent and place.has_older_reply and not _forks_at_the_opening(exchange, place):
            last = exchange.transcript.earlier[-1]
            chosen = revisions.choose_reply(tx, place.parent, last, exchange.kept, exchange.now)
            if "assistant" in exchange.sources:
                ids += chosen
        for turn_id, text in sorted(place.edits.items()):
            ids += revisions.edit_message(tx, self.scope, turn_id, text, exchange.kept, exchange.now)
        tx.update(schema.messages, ids, extractor=self.to.extractor)
        return ids

    def _keep_out_of_recall(self, tx: ScopeTransaction, exchange: Exchange, ids: list[int]) -> None:
        """Has the messages forgotten without indexing them. Only a request to forget more waits for the extractor."""
        tombstones.record(self.connection, off_the_record(self.scope, [exchange.transcript.turn.text]), 0, exchange.now)
        if exchange.may_ask_to_forget and self.to.extractor:
            self._queue_distilling(tx, exchange, ids[:1])
        elif ids:
            forgettings.add(tx, [], ids, exchange.now)
            jobs.add_once(tx, "forget", exchange.now)

    def _queue_distilling(
        self, tx: ScopeTransaction, exchange: Exchange, ids: list[int], resent: TurnRow | None = None
    ) -> None:
        """Queues the messages for the extractor. Those of a `resent` turn join its job, if that still waits."""
        options = self.options
        # Past the limit a turn is still stored and recalled, and only the LLM does not read it.
        if not ids or not options.extraction or jobs.waiting(tx, "distil") >= options.queue_limit:
            return

        is_mid_loop = bool(resent) and exchange.goes_on
        if not resent or not jobs.join_distil(tx, self.to.extractor, resent.id, ids):
            # A loop's actions wait for its end, however slow its steps are, unless it is abandoned.
            due_at = exchange.now + _LONGEST_STEP if is_mid_loop else exchange.now
            jobs.add(tx, "distil", exchange.now, ids, self.to, due_at=due_at)
        if not is_mid_loop:
            is_urgent = exchange.may_ask_to_forget or exchange.may_give_a_rule
            batch = 0 if is_urgent else options.turns_before_a_call
            jobs.schedule_distils(tx, self.to.extractor, exchange.now, batch, options.extraction_idle)


def _add_turn(tx: ScopeTransaction, exchange: Exchange, place: Place) -> tuple[int, int, list[StoredMessage]]:
    """Adds the turn's row. Returns its id, its conversation's id, and the messages that open it."""
    transcript = exchange.transcript
    conversation_id = place.conversation_id or messages.conversation_named(tx, transcript.turn.conversation)
    parent_id = place.parent.id if place.parent else None
    if _forks_at_the_opening(exchange, place):
        parent_id = _copy_opening(tx, exchange, conversation_id)
    turn_id = turns.add(
        tx,
        conversation_id=conversation_id,
        parent_id=parent_id,
        key=transcript.key,
        said=transcript.said,
        exchange=exchange.hash,
        replies=[exchange.reply_hash],
        seen_at=exchange.now,
    )
    new_messages = []
    # A bare "yes" means nothing without its question, which may be one that this conversation does not have.
    if exchange.question and not (place.parent and place.conversation_id):
        new_messages.append(exchange.question)
    if exchange.said.content or not parent_id:
        new_messages.append(exchange.said)
    return turn_id, conversation_id, new_messages


def _forks_at_the_opening(exchange: Exchange, place: Place) -> bool:
    """Whether a second chat has opened with the same words, and was taken for a regeneration until now."""
    earlier = exchange.transcript.earlier
    return place.has_older_reply and not place.conversation_id and len(earlier) == 1


def _copy_opening(tx: ScopeTransaction, exchange: Exchange, conversation_id: int) -> int:
    """Gives a chat its own opening turn, with the reply that it got. Returns the turn's id."""
    (opening,) = exchange.transcript.earlier
    turn_id = turns.add(
        tx,
        conversation_id=conversation_id,
        parent_id=None,
        key=opening.key,
        said=opening.said,
        exchange=opening.exchange,
        replies=[opening.reply_hash],
        seen_at=exchange.now,
    )
    # If anything has been erased, these words may be part of it.
    if not tombstones.find(tx.connection, [tombstones.of_any_part(tx.id)]):
        asked = replace(exchange.said, role="user", content=storable(opening.text, exchange.kept))
        reply = storable(without_reasoning(opening.reply), exchange.kept)
        answered = replace(exchange.said, role="assistant", content=reply, name="")
        message_ids = messages.add(tx, [asked, answered], conversation_id, turn_id)
        jobs.add(tx, "index", exchange.now, message_ids)
    return turn_id


def _answer_again(tx: ScopeTransaction, seen: TurnRow, exchange: Exchange) -> list[StoredMessage]:
    """Removes the stored reply if a regenerated one, or the end of a tool loop, replaces it. Returns what is new."""
    if not exchange.reply and not exchange.tool_results:
        return []
    stored = messages.of_turn(tx, seen.id)
    replies = seen.reply_among(stored)
    results = {message.content for message in stored if message.role == "tool"}
    new_messages = [result for result in exchange.tool_results if result.content not in results]
    if exchange.reply and all(message.content != exchange.reply.content for message in replies):
        removal.discard(tx, [message.id for message in replies])
        tx.update(schema.turns, [seen.id], exchange=exchange.hash, replies=seen.with_reply(exchange.reply_hash))
        new_messages.append(exchange.reply)
    return new_messages


def _note_block(tx: ScopeTransaction, turn_id: int, recalled: Recall) -> None:
    """Notes what the model was shown, so that its reply is not learnt as new and is found by an erasure."""
    shown = list(recalled.passage_ids), list(recalled.item_ids)
    if any(shown) and shown != turns.injected(tx, turn_id):
        tx.insert(schema.injections, turn_id=turn_id, passage_ids=recalled.passage_ids, item_ids=recalled.item_ids)
