"""Stores a live exchange and its jobs in one transaction: only the new turn, and only once."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from typing import Any

from sqlalchemy import Connection

from memlane_memory.learn import branches, revising
from memlane_memory.memories.persona.transcript import LONGEST_SHOWN
from memlane_memory.model import MAX_ID_LENGTH, Recall, Scope, Turn, one_by_one
from memlane_memory.options import Options
from memlane_memory.policy import Policy
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Assignment
from memlane_memory.store import blocks, erasures, items, messages, passages, schema, turns
from memlane_memory.store.history import reply_digest
from memlane_memory.store.lineage import RESEND_WINDOW, Lineage, Place, exchange_digest, place_of
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.dates import utc_offset
from memlane_memory.text.language import language_of
from memlane_memory.text.lengths import clipped
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.reasoning import without_reasoning
from memlane_memory.text.sentences import answered_question, sentences_of
from memlane_memory.text.speakers import with_speakers
from memlane_memory.text.storing import storable
from memlane_memory.views import StoredRole

_ENDS = 2000
_MOST_TOOL_RESULTS = 8


@dataclass(frozen=True)
class Exchange:
    """A turn and its reply as they may be stored."""

    lineage: Lineage
    digest: str
    reply_digest: str | None
    question: StoredMessage | None
    said: StoredMessage
    reply: StoredMessage | None
    recalled: Recall
    ticket: int
    tool_results: Sequence[StoredMessage]
    urgent: bool
    """Whether it looks like a rule or a request to forget, which should not wait for a batch."""
    kept: Sequence[Pattern]
    """What the policy does not take for a secret."""
    learn_from: Collection[str] = ("user",)

    def in_zone(self, zone: tzinfo) -> "Exchange":
        return self._with(utc_offset=utc_offset(datetime.fromtimestamp(self.said.created_at, zone)))

    def under(self, name: str | None, policy: Policy) -> "Exchange":
        return replace(self._with(policy=name, fiction=policy.fiction), learn_from=policy.learn_from)

    def sent_to(self, extractor: str) -> "Exchange":
        return self._with(extractor=extractor)

    def _with(self, **values: Any) -> "Exchange":
        return replace(
            self,
            question=self.question and replace(self.question, **values),
            said=replace(self.said, **values),
            reply=self.reply and replace(self.reply, **values),
            tool_results=[replace(each, **values) for each in self.tool_results],
        )


def exchanges_of(
    turn: Turn, reply: str, recalled: Recall, received_at: float, ticket: int, policy: Policy
) -> list[Exchange]:
    """One for each message of a burst. Only the last has the reply."""
    *unanswered, last = one_by_one(with_speakers(turn) if policy.speaker_prefixes else turn)
    before = [_exchange_of(each, "", Recall(), received_at, ticket, policy) for each in unanswered]
    return [*before, _exchange_of(last, reply, recalled, received_at, ticket, policy)]


def not_yet_stored(tx: ScopeTransaction | None, burst: Sequence[Exchange]) -> Sequence[Exchange]:
    """Some clients send each message as it is typed, and some keep no replies in their history."""
    for at in reversed(range(1, len(burst))):
        said = burst[at].said
        if tx and ((place := place_of(tx, burst[at].lineage, said.content, said.created_at)).resent or place.parent_id):
            return burst[at:]
    return burst


def _exchange_of(turn: Turn, reply: str, recalled: Recall, received_at: float, ticket: int, policy: Policy) -> Exchange:
    def said(role: StoredRole, text: str, name: str = "") -> StoredMessage:
        offset = utc_offset(datetime.fromtimestamp(received_at, turn.timezone or UTC))
        return StoredMessage(
            role=role, content=storable(text, kept), name=name, created_at=received_at, utc_offset=offset
        )

    kept = policy.kept
    results = turn.tool_results[-_MOST_TOOL_RESULTS:] if "tool" in policy.learn_from else ()
    last = turn.history[-1].content if turn.history and turn.history[-1].role == "assistant" else ""
    question = answered_question(turn.text, without_reasoning(last))
    answer = said("assistant", without_reasoning(reply))
    return Exchange(
        lineage=Lineage.of(turn),
        digest=exchange_digest(turn.text, reply),
        reply_digest=reply_digest(reply),
        kept=kept,
        question=said("assistant", question) if question else None,
        said=said("user", turn.text, (turn.name or "")[:MAX_ID_LENGTH]),
        reply=answer if answer.content else None,
        recalled=Recall(passage_ids=recalled.passage_ids, item_ids=recalled.item_ids),
        ticket=ticket,
        tool_results=[
            replace(result, content=clipped(result.content, LONGEST_SHOWN))
            for result in (said("tool", text) for text in dict.fromkeys(results) if text.strip())
        ],
        urgent=_is_urgent(clipped(turn.text, _ENDS)),
    )


def _is_urgent(text: str) -> bool:
    language = language_of(text)
    return language.has("forget", text) or any(language.has("rule", each) for each in sentences_of(text))


def is_erased(
    connection: Connection, tx: ScopeTransaction | None, scope: Scope, exchange: Exchange, *, alone: bool
) -> bool:
    """Whether its user or conversation was erased while it was under way, or it is an erased turn sent again."""
    lineage, now = exchange.lineage, exchange.said.created_at
    own, within = erasures.of_turn(scope, lineage.key), erasures.covering(scope)
    within += [erasures.of_conversation(scope, lineage.conversation)] if lineage.conversation else []
    within += [erasures.of_turn(scope, lineage.parent_key)] if lineage.parent_key else []
    found = erasures.find(connection, [own, *within])
    in_context = lineage.conversation or lineage.parent_key or not alone
    if own in found and (in_context or _follows_at_once(tx, found[own].at, now)):
        return True
    if erased := any(found[each].number > exchange.ticket for each in within if each in found):
        erasures.record(connection, [own], 0, now)
    return erased


def _follows_at_once(tx: ScopeTransaction | None, erased_at: float, now: float) -> bool:
    """Nothing else tells an unnamed chat's opening that is regenerated from a new chat that opens the same way."""
    return now - erased_at <= RESEND_WINDOW and not (tx and turns.any_since(tx, erased_at))


def accept(tx: ScopeTransaction, scope: Scope, exchange: Exchange, options: Options, to: Assignment) -> bool:
    """False if it leaves so long a branch that it has to be tried again, in another transaction."""
    now, parent_key = exchange.said.created_at, exchange.lineage.parent_key
    exchange = exchange.sent_to(to.extractor)
    place = place_of(tx, exchange.lineage, exchange.said.content, now)
    if not branches.switch(tx, place, now, to if options.extraction else None):
        return False
    in_history = [erasures.of_any_part(tx.id, place.conversation_id)] if place.conversation_id else []
    if not blocks.stands(tx, exchange.recalled) or erasures.since(tx.connection, exchange.ticket, in_history):
        # The reply may repeat what was erased while it was being written.
        exchange = replace(exchange, reply=None, recalled=Recall(), tool_results=())
    if exchange.question and parent_key and erasures.find(tx.connection, [erasures.of_turn(scope, parent_key)]):
        exchange = replace(exchange, question=None)
    revised = _revise(tx, scope, exchange, place)
    if place.resent:
        turn_id = place.resent.id
        ids = _answer_again(tx, place.resent, exchange)
    else:
        turn_id, ids = _add_turn(tx, exchange, place)
    # Past the limit a turn is still stored and recalled, and only the LLM does not read it.
    if (revised or ids) and options.extraction and jobs.waiting(tx, "distil") < options.queue_limit:
        jobs.add(tx, "distil", now, revised + ids, to)
        batch = 0 if exchange.urgent else options.extraction_batch
        jobs.schedule_distils(tx, to.extractor, now, batch, options.extraction_idle)
    recalled = exchange.recalled
    shown = list(recalled.passage_ids), list(recalled.item_ids)
    if any(shown) and shown != turns.injected(tx, turn_id):
        tx.insert(schema.injections, turn_id=turn_id, passage_ids=recalled.passage_ids, item_ids=recalled.item_ids)
    return True


def _revise(tx: ScopeTransaction, scope: Scope, exchange: Exchange, place: Place) -> list[int]:
    """Returns the messages to distil."""
    now, kept, ids = exchange.said.created_at, exchange.kept, []
    if place.swiped:
        last = exchange.lineage.earlier[-1]
        chosen = revising.choose(tx, place.swiped, last.text, last.reply, kept, now)
        ids += chosen if "assistant" in exchange.learn_from else []
    for turn_id, text in sorted(place.edits.items()):
        ids += revising.edit(tx, scope, turn_id, text, kept, now)
    tx.update(schema.messages, ids, extractor=exchange.said.extractor)
    return ids


def _add_turn(tx: ScopeTransaction, exchange: Exchange, place: Place) -> tuple[int, list[int]]:
    """With the messages to distil."""
    now, parent_id = exchange.said.created_at, place.parent_id
    conversation_id = place.conversation_id or messages.conversation_named(tx, exchange.lineage.conversation)
    turn_id = tx.insert(
        schema.turns,
        conversation_id=conversation_id,
        parent_id=parent_id,
        key=exchange.lineage.key,
        retired=False,
        exchange=exchange.digest,
        said=exchange.lineage.said,
        replies=[exchange.reply_digest] if exchange.reply_digest else [],
        seen_at=now,
    )
    # A bare "yes" means nothing without its question, which may be one that never passed through here.
    question = [exchange.question] if exchange.question and not parent_id else []
    own = [exchange.said] if exchange.said.content or not parent_id else []
    said = [*question, *own, *exchange.tool_results, *([exchange.reply] if exchange.reply else [])]
    return turn_id, _add(tx, exchange, said, conversation_id, turn_id)


def _answer_again(tx: ScopeTransaction, seen: turns.TurnRow, exchange: Exchange) -> list[int]:
    """A regenerated reply, or the one that ends a tool loop, takes the place of the stored one."""
    stored = messages.of_turn(tx, seen.id)
    replies = seen.reply_among(stored)
    results = {each.content for each in stored if each.role == "tool"}
    said = [each for each in exchange.tool_results if each.content not in results]
    if exchange.reply and all(message.content != exchange.reply.content for message in replies):
        stale = [message.id for message in replies]
        items.remove(tx, items.resting_on(tx, stale))
        tx.update(schema.items, items.citing(tx, stale))
        tx.remove(schema.passages, passages.of_messages(tx, stale))
        tx.remove(schema.messages, stale)
        tx.update(schema.turns, [seen.id], exchange=exchange.digest, replies=seen.with_reply(exchange.reply_digest))
        said.append(exchange.reply)
    return _add(tx, exchange, said, seen.conversation_id, seen.id) if said else []


def _add(
    tx: ScopeTransaction, exchange: Exchange, said: Sequence[StoredMessage], conversation_id: int, turn_id: int
) -> list[int]:
    """Returns those that the extractor is to read. The user's are always among them: they may ask to forget."""
    ids = messages.add(tx, said, conversation_id, turn_id)
    jobs.add(tx, "index", exchange.said.created_at, ids)
    return [each for each, message in zip(ids, said, strict=True) if message.role in ("user", *exchange.learn_from)]
