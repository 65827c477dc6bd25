"""Retention and compaction: what is due, and the jobs that carry it out."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.resources import files

from sqlalchemy import ColumnElement, func, select

from memlane_memory.errors import NotFound
from memlane_memory.learn.chat_models import ChatModels
from memlane_memory.learn.context import Context
from memlane_memory.learn.indexing import index_now, passages_for
from memlane_memory.learn.intake import storable
from memlane_memory.manage import erasure, rewriting
from memlane_memory.manage.erasure import Target
from memlane_memory.manage.rewriting import Counts, Prepared, Rewrite
from memlane_memory.memories.persona.answers import strict_object, text_field
from memlane_memory.model import Scope
from memlane_memory.options import Options
from memlane_memory.priority import wait_for_requests, with_pauses
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Claim
from memlane_memory.queue.worker import Commit
from memlane_memory.recall.block import speaker_label
from memlane_memory.store import audit, items, messages, passages, schema, scopes, user_settings
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.text.dates import DAY
from memlane_memory.text.markup import inert

_IMPORTANT = 0.8
_WORTH_A_SUMMARY = 6
_CHARACTERS_A_CALL = 8000
_SUPPORTED = 0.6
_ITEMS_A_JOB = 100
_MESSAGES_A_JOB = 2000
_COLLAPSED_A_JOB = 20
_SCHEMA = strict_object(points={"type": "array", "items": strict_object(text={"type": "string"})})
_ROWS = schema.messages.c


@dataclass(frozen=True)
class Due:
    items: list[int]
    """Past their retention."""
    messages: list[int]
    """Past their retention. One that an item rests on is cut down to the words that it quotes."""
    to_summarise: list[int]
    to_collapse: list[int]
    """Conversations, the latter with a summary that is committed."""


def due(tx: ScopeTransaction, options: Options, now: float) -> Due:
    if not tx.id:
        return Due([], [], [], [])
    scope, known = scopes.scope_of(tx), items.every(tx)
    chosen = [user_settings.find(tx.connection, scope.tenant, user).retention_days for user in ("", scope.user)]

    def oldest(kind: str) -> float:
        days = (each.get(name, math.inf) for each in (options.retention_days, *chosen) for name in (kind, "all"))
        return now - DAY * min(days)

    times = tx.connection.execute(select(_ROWS.id, _ROWS.created_at).where(_ROWS.scope_id == tx.id))
    said_at = {row.id: row.created_at for row in with_pauses(times)}
    pinned_words = {source for item in known if item.pinned for source in item.evidence}
    pinned = {source.message_id for source in pinned_words}
    # An item's age counts from when it was last said.
    lapsed = [
        item.id
        for item in with_pauses(known)
        if item.status != "absorbed"
        and all(said_at[source.message_id] < oldest(item.type) for source in item.evidence)
        and pinned_words.isdisjoint(item.evidence)
    ]
    limit = oldest("message")
    old = _reductions(tx, [each for each, at in said_at.items() if at < limit])
    important = pinned | {
        s.message_id for item in known if item.importance >= _IMPORTANT and item.holds_at(now) for s in item.evidence
    }
    return Due(lapsed, [message.id for message in old], *_compactable(tx, options, important, now))


async def tend(context: Context, models: ChatModels, claim: Claim) -> Commit:
    """Does a bounded part of what is due, and queues itself again for the rest."""

    def read(tx: ScopeTransaction) -> tuple[Scope, Due]:
        return scopes.scope_of(tx), due(tx, context.options, now())

    def commit(tx: ScopeTransaction) -> None:
        if more:
            jobs.add_once(tx, "tend", now())
        if work.to_summarise and context.options.extraction:
            jobs.add_once(tx, "compact", now(), models.key_holder)
        if counts:
            tx.change()
            event = audit.AuditEvent(actor="policy", action="expire", counts=counts, **vars(scope))
            audit.record(tx.connection, event, now())

    now, counts = context.clock.now, Counts()
    scope, work = await context.read_long(claim, read)
    more = (
        len(work.items) > _ITEMS_A_JOB
        or len(work.messages) > _MESSAGES_A_JOB
        or len(work.to_collapse) > _COLLAPSED_A_JOB
    )
    if work.items:
        with suppress(NotFound):
            counts += (await erasure.erase(context.database, scope, Target(items=work.items[:_ITEMS_A_JOB]), now))[1]
    counts += await _reduce(context, claim, work.messages[:_MESSAGES_A_JOB])
    for conversation_id in work.to_collapse[:_COLLAPSED_A_JOB]:
        counts += await _collapse(context, claim, conversation_id)
    return commit


async def compact(context: Context, models: ChatModels, claim: Claim) -> Commit:
    """Summarises the next stretch of one conversation, and leaves it to `tend` to go on."""

    def read(tx: ScopeTransaction) -> list[StoredMessage]:
        waiting = due(tx, context.options, context.clock.now()).to_summarise
        return _unsummarised(tx, waiting[0]) if waiting else []

    def commit(tx: ScopeTransaction) -> None:
        if stretch:
            last = stretch[-1]
            if summary:
                said = StoredMessage(
                    role="summary", content=summary, created_at=last.created_at, utc_offset=last.utc_offset
                )
                messages.add(tx, [said], last.conversation_id)
                tx.update(schema.messages, [message.id for message in stretch], summarised=True)
            tx.update(schema.conversations, [last.conversation_id], compacted_to=last.id)
            jobs.add_once(tx, "tend", context.clock.now())

    stretch, summary = await context.read_long(claim, read), ""
    if stretch:
        lines = "\n".join(
            f"{speaker_label(each.name, each.role)}: {inert(each.content[:_CHARACTERS_A_CALL])}" for each in stretch
        )
        instruction = files(__package__).joinpath("summary.txt").read_text(encoding="utf-8")
        points, _ = await models.ask(
            claim, [{"role": "system", "content": instruction}, {"role": "user", "content": lines}], _SCHEMA
        )
        said, texts = stem_prefixes(lines), dict.fromkeys(text_field(point, "text", 400) for point in points)
        # A point that the conversation's words do not support is dropped. With none left, the originals stay.
        summary = storable(
            " ".join(
                text
                for text in texts
                if stem_prefixes(text) and len(stem_prefixes(text) & said) >= _SUPPORTED * len(stem_prefixes(text))
            )
        )
    return commit


def _compactable(
    tx: ScopeTransaction, options: Options, important: set[int], now: float
) -> tuple[list[int], list[int]]:
    if options.compact_after_days is None:
        return [], []
    spared = set(tx.ids_where(_ROWS.id, list(important), "conversation_id"))
    spoken = _ROWS.role.in_(("user", "assistant")) & _ROWS.retired_at.is_(None)
    query = (
        select(
            _ROWS.conversation_id,
            func.count().filter(spoken & (_ROWS.id > schema.conversations.c.compacted_to)),
            func.count().filter(_ROWS.summarised),
            func.count(),
        )
        .join_from(schema.messages, schema.conversations)
        .where(_ROWS.scope_id == tx.id)
        .group_by(_ROWS.conversation_id)
        .order_by(_ROWS.conversation_id)
        .having(func.max(_ROWS.created_at) < now - DAY * options.compact_after_days)
    )
    old = [row for row in tx.connection.execute(query) if row[0] not in spared]
    waiting = [row[0] for row in old if row[1] and row[3] >= _WORTH_A_SUMMARY]
    return waiting, [row[0] for row in old if row[2] and not row[1] and options.compact_originals == "drop"]


def _unsummarised(tx: ScopeTransaction, conversation_id: int) -> list[StoredMessage]:
    done = tx.connection.scalar(
        select(schema.conversations.c.compacted_to).where(schema.conversations.c.id == conversation_id)
    )
    stretch, size = [], 0
    for message in messages.by_ids(tx, tx.ids_where(_ROWS.conversation_id, [conversation_id])):
        if message.id > (done or 0) and message.role in ("user", "assistant") and size < _CHARACTERS_A_CALL:
            stretch.append(message)
            size += len(message.content)
    return stretch


async def _collapse(context: Context, claim: Claim, conversation_id: int) -> Counts:
    """Summaries are recalled only from now on: while the originals stand, they would crowd them out."""

    def own(tx: ScopeTransaction, which: ColumnElement[bool]) -> list[int]:
        return list(tx.connection.scalars(select(_ROWS.id).where(_ROWS.conversation_id == conversation_id, which)))

    def index(tx: ScopeTransaction, summary_id: int) -> None:
        tx.remove(schema.passages, passages.of_messages(tx, [summary_id]))
        index_now(tx, passages_for(tx, messages.by_ids(tx, [summary_id])), context.clock.now())

    summaries, originals = await context.read(
        claim, lambda tx: (own(tx, _ROWS.role == "summary"), own(tx, _ROWS.summarised))
    )
    for summary_id in summaries:
        await wait_for_requests()
        await context.write(claim, partial(index, summary_id=summary_id))
    counts = await _reduce(context, claim, originals, _ROWS.summarised) if summaries else Counts()
    await context.write(claim, lambda tx: tx.update(schema.messages, own(tx, _ROWS.summarised), summarised=False))
    return counts


async def _reduce(context: Context, claim: Claim, ids: Sequence[int], *conditions: ColumnElement[bool]) -> Counts:
    """Those of the messages that still meet the conditions when their batch is written."""

    def plan(tx: ScopeTransaction) -> tuple[list[list[int]], Prepared]:
        rewrite = Rewrite(_reductions(tx, ids))
        return rewriting.batches_of(rewrite.contents), rewrite.prepare(tx)

    def write(batch: list[int], tx: ScopeTransaction, number: int) -> Counts:
        wanted = tx.connection.scalars(select(_ROWS.id).where(_ROWS.id.in_(batch), *conditions)).all()
        return rewriting.apply(tx, Rewrite(_reductions(tx, wanted)), prepared, number, context.clock.now())

    (batches, prepared), counts = await context.read_long(claim, plan), Counts()
    for batch in batches:
        counts += await rewriting.erasing(context.database, claim.scope_id, partial(write, batch), last=False)
    return counts


def _reductions(tx: ScopeTransaction, message_ids: Sequence[int]) -> dict[StoredMessage, str]:
    """Of each message, only the words that items quote. Those already so are left out."""
    quotes = defaultdict(list)
    for item in items.by_ids(tx, items.citing(tx, message_ids)):
        for source in item.evidence:
            quotes[source.message_id].append(source.quote)
    found = messages.by_ids(tx, message_ids, retired_too=True)
    reduced = {message: "\n".join(dict.fromkeys(quotes[message.id])) for message in with_pauses(found)}
    return {message: content for message, content in reduced.items() if content != message.content}
