"""Stores a live exchange and its jobs in one transaction: only the new turn, and only once."""

from dataclasses import dataclass
from datetime import datetime

from memlane_memory.model import Message, Recall, Role, Turn, digest
from memlane_memory.options import Options
from memlane_memory.persona.statements import answered_question
from memlane_memory.store import jobs, messages, passages, schema, turns
from memlane_memory.store.messages import Said
from memlane_memory.store.scopes import Shelf
from memlane_memory.text.markup import without_blocks, without_reasoning
from memlane_memory.text.secrets import redact

RESEND_WINDOW = 600


@dataclass(frozen=True)
class Exchange:
    """A turn and its reply as they may be stored. The history is reduced to hashes."""

    key: str
    digest: str
    parent_key: str | None
    parent_digest: str | None
    conversation: str | None
    question: Said | None
    said: Said
    reply: Said | None
    recalled: Recall


def storable(text: str) -> str:
    return redact(without_blocks(text.encode(errors="replace").decode()))


def utc_offset(moment: datetime) -> int:
    offset = moment.utcoffset()
    return round(offset.total_seconds() / 60) if offset else 0


def exchange_of(turn: Turn, reply: str, recalled: Recall, received_at: float) -> Exchange:
    def said(role: Role, text: str, name: str | None = None) -> Said:
        offset = utc_offset(datetime.fromtimestamp(received_at, turn.timezone))
        return Said(role=role, content=storable(text), name=name or "", created_at=received_at, utc_offset=offset)

    history = list(turn.history)
    last = history[-1].content if history and history[-1].role == "assistant" else ""
    place = max((place for place, message in enumerate(history) if message.role == "user"), default=None)
    question = answered_question(turn.text, without_reasoning(last))
    answer = said("assistant", without_reasoning(reply))
    return Exchange(
        key=turn.key,
        digest=_exchange_digest(Message("user", turn.text), reply),
        parent_key=None
        if place is None
        else Turn(history[place].content, history[:place], conversation=turn.conversation).key,
        parent_digest=None if place is None else _exchange_digest(history[place], last),
        conversation=turn.conversation,
        question=said("assistant", question) if question else None,
        said=said("user", turn.text, turn.name),
        reply=answer if answer.content else None,
        recalled=recalled,
    )


def accept(shelf: Shelf, exchange: Exchange, options: Options, key_holder: str | None) -> None:
    now = exchange.said.created_at
    seen = turns.with_key(shelf, exchange.key)
    # Within a named conversation, the same history is the same turn however late it comes again.
    if seen and (now - seen.seen_at <= RESEND_WINDOW or (exchange.conversation and exchange.parent_key)):
        turn_id = seen.id
        _answer_again(shelf, seen, exchange)
    else:
        turn_id = _add_turn(shelf, exchange, options, key_holder)
    if key_holder:
        jobs.hand_to(shelf, key_holder)
    recalled = exchange.recalled
    if recalled.block and (list(recalled.passage_ids), list(recalled.item_ids)) != turns.injected(shelf, turn_id):
        shelf.insert(schema.injections, turn_id=turn_id, passage_ids=recalled.passage_ids, item_ids=recalled.item_ids)


def _add_turn(shelf: Shelf, exchange: Exchange, options: Options, key_holder: str | None) -> int:
    now = exchange.said.created_at
    parent = None
    if exchange.parent_key and exchange.parent_digest:
        # The digest of the last exchange still matches when a client trims its history.
        parent = turns.with_key(shelf, exchange.parent_key) or turns.with_exchange(shelf, exchange.parent_digest)
    if parent and not exchange.conversation:
        conversation_id = parent.conversation_id
    else:
        conversation_id = messages.conversation_named(shelf, exchange.conversation)
    parent_id = parent.id if parent and parent.conversation_id == conversation_id else None
    turn_id = shelf.insert(
        schema.turns,
        conversation_id=conversation_id,
        parent_id=parent_id,
        key=exchange.key,
        exchange=exchange.digest,
        seen_at=now,
    )
    # A bare "yes" means nothing without its question, which may be one that never passed through here.
    question = [exchange.question] if exchange.question and not parent_id else []
    said = [*question, exchange.said, *([exchange.reply] if exchange.reply else [])]
    ids = messages.add(shelf, said, conversation_id, turn_id)
    jobs.add(shelf, "index", now, ids)
    if options.extraction:
        jobs.add(shelf, "distil", now, [ids[len(question)]], key_holder)
        full = jobs.untried_distils(shelf) >= options.extraction_batch
        jobs.schedule_distils(shelf, now if full else now + options.extraction_idle)
    return turn_id


def _answer_again(shelf: Shelf, seen: turns.Seen, exchange: Exchange) -> None:
    """A regenerated reply, or the one that ends a tool loop, takes the place of the stored one."""
    last = messages.of_turn(shelf, seen.id)[-1:]
    replies = [message for message in last if message.role == "assistant"]
    if exchange.reply is None or any(message.content == exchange.reply.content for message in replies):
        return
    stale = [message.id for message in replies]
    shelf.remove(schema.passages, passages.of_messages(shelf, stale))
    shelf.remove(schema.messages, stale)
    shelf.update(schema.turns, [seen.id], exchange=exchange.digest)
    ids = messages.add(shelf, [exchange.reply], seen.conversation_id, seen.id)
    jobs.add(shelf, "index", exchange.said.created_at, ids)


def _exchange_digest(said: Message, reply: str) -> str:
    return digest(said.content.strip(), without_reasoning(reply))
