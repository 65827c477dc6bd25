"""Retention and compaction: what is due, and the jobs that carry it out."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

from sqlalchemy import func, select

from memlane_memory.encode.context import Context
from memlane_memory.encode.indexing import index_now
from memlane_memory.encode.intake import storable
from memlane_memory.encode.models import Models
from memlane_memory.encode.worker import Commit
from memlane_memory.manage import erasure
from memlane_memory.manage.erasure import Counts
from memlane_memory.options import Options
from memlane_memory.persona.answers import strict_object, text_field
from memlane_memory.recall.block import speaker_label
from memlane_memory.store import audit, items, jobs, messages, passages, policies, schema, scopes
from memlane_memory.store.jobs import Claim
from memlane_memory.store.messages import Said
from memlane_memory.store.scopes import Shelf
from memlane_memory.text.clues import gist
from memlane_memory.text.dates import DAY
from memlane_memory.text.markup import inert

_IMPORTANT = 0.8
_WORTH_A_SUMMARY = 6
_CHARACTERS_A_CALL = 8000
_SUPPORTED = 0.6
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


def due(shelf: Shelf, options: Options, now: float) -> Due:
    if not shelf.id:
        return Due([], [], [], [])
    scope, known = scopes.scope_of(shelf), items.every(shelf)
    chosen = [policies.find(shelf.connection, scope.tenant, user).retention_days for user in ("", scope.user)]

    def oldest(kind: str) -> float:
        days = (each.get(name, math.inf) for each in (options.retention_days, *chosen) for name in (kind, "all"))
        return now - DAY * min(days)

    times = shelf.connection.execute(select(_ROWS.id, _ROWS.created_at).where(_ROWS.scope_id == shelf.id))
    said_at = {row.id: row.created_at for row in times}
    pinned_words = {source for item in known if item.pinned for source in item.evidence}
    pinned = {source.message_id for source in pinned_words}
    # An item's age counts from when it was last said.
    lapsed = [
        item.id
        for item in known
        if item.status != "absorbed"
        and all(said_at[source.message_id] < oldest(item.type) for source in item.evidence)
        and pinned_words.isdisjoint(item.evidence)
    ]
    limit = oldest("message")
    old = _reductions(shelf, [each for each, at in said_at.items() if at < limit])
    important = pinned | {
        s.message_id for item in known if item.importance >= _IMPORTANT and item.holds_at(now) for s in item.evidence
    }
    return Due(lapsed, [message.id for message in old], *_compactable(shelf, options, important, now))


async def tend(context: Context, models: Models, claim: Claim) -> Commit:
    def commit(shelf: Shelf) -> None:
        now = context.clock.now()
        work, counts = due(shelf, context.options, now), Counts()
        if work.items:
            counts += erasure.forget_items(shelf, work.items, now)
        if old := _reductions(shelf, work.messages):
            counts += erasure.rewrite(shelf, old, (), now)
        for conversation_id in work.to_collapse:
            counts += _collapse(shelf, conversation_id, now)
        if work.to_summarise and context.options.extraction:
            jobs.add_once(shelf, "compact", now, models.key_holder)
        if counts:
            event = audit.Event(actor="policy", action="expire", counts=counts, **vars(scopes.scope_of(shelf)))
            audit.record(shelf.connection, event, now)

    return commit


async def compact(context: Context, models: Models, claim: Claim) -> Commit:
    """Summarises the next stretch of one conversation, and leaves it to `tend` to go on."""

    def read(shelf: Shelf) -> list[Said]:
        waiting = due(shelf, context.options, context.clock.now()).to_summarise
        return _unsummarised(shelf, waiting[0]) if waiting else []

    def commit(shelf: Shelf) -> None:
        if stretch:
            last = stretch[-1]
            if summary:
                said = Said(role="summary", content=summary, created_at=last.created_at, utc_offset=last.utc_offset)
                messages.add(shelf, [said], last.conversation_id)
                shelf.update(schema.messages, [message.id for message in stretch], summarised=True)
            shelf.update(schema.conversations, [last.conversation_id], compacted_to=last.id)
            jobs.add_once(shelf, "tend", context.clock.now())

    stretch, summary = await context.read(claim, read), ""
    if stretch:
        lines = "\n".join(
            f"{speaker_label(each.name, each.role)}: {inert(each.content[:_CHARACTERS_A_CALL])}" for each in stretch
        )
        instruction = files(__package__).joinpath("summary.txt").read_text(encoding="utf-8")
        points, _ = await models.ask(
            claim, [{"role": "system", "content": instruction}, {"role": "user", "content": lines}], _SCHEMA
        )
        said, texts = gist(lines), dict.fromkeys(text_field(point, "text", 400) for point in points)
        # A point that the conversation's words do not support is dropped. With none left, the originals stay.
        summary = storable(
            " ".join(text for text in texts if gist(text) and len(gist(text) & said) >= _SUPPORTED * len(gist(text)))
        )
    return commit


def _compactable(shelf: Shelf, options: Options, important: set[int], now: float) -> tuple[list[int], list[int]]:
    if options.compact_after_days is None:
        return [], []
    spared = set(shelf.ids_where(_ROWS.id, list(important), "conversation_id"))
    spoken = _ROWS.role.in_(("user", "assistant")) & _ROWS.retired_at.is_(None)
    query = (
        select(
            _ROWS.conversation_id,
            func.count().filter(spoken & (_ROWS.id > schema.conversations.c.compacted_to)),
            func.count().filter(_ROWS.summarised),
            func.count(),
        )
        .join_from(schema.messages, schema.conversations)
        .where(_ROWS.scope_id == shelf.id)
        .group_by(_ROWS.conversation_id)
        .order_by(_ROWS.conversation_id)
        .having(func.max(_ROWS.created_at) < now - DAY * options.compact_after_days)
    )
    old = [row for row in shelf.connection.execute(query) if row[0] not in spared]
    waiting = [row[0] for row in old if row[1] and row[3] >= _WORTH_A_SUMMARY]
    return waiting, [row[0] for row in old if row[2] and not row[1] and options.compact_originals == "drop"]


def _unsummarised(shelf: Shelf, conversation_id: int) -> list[Said]:
    done = shelf.connection.scalar(
        select(schema.conversations.c.compacted_to).where(schema.conversations.c.id == conversation_id)
    )
    stretch, size = [], 0
    for message in messages.by_ids(shelf, shelf.ids_where(_ROWS.conversation_id, [conversation_id])):
        if message.id > (done or 0) and message.role in ("user", "assistant") and size < _CHARACTERS_A_CALL:
            stretch.append(message)
            size += len(message.content)
    return stretch


def _collapse(shelf: Shelf, conversation_id: int, now: float) -> Counts:
    """Summaries are recalled only from now on: while the originals stand, they would crowd them out."""
    own = select(_ROWS.id).where(_ROWS.conversation_id == conversation_id)
    summaries = list(shelf.connection.scalars(own.where(_ROWS.role == "summary")))
    originals = list(shelf.connection.scalars(own.where(_ROWS.summarised)))
    shelf.update(schema.messages, originals, summarised=False)
    if not summaries:
        return Counts()
    shelf.remove(schema.passages, passages.of_messages(shelf, summaries))
    index_now(shelf, messages.by_ids(shelf, summaries), now)
    return erasure.rewrite(shelf, _reductions(shelf, originals), (), now)


def _reductions(shelf: Shelf, message_ids: Sequence[int]) -> dict[Said, str]:
    """Of each message, only the words that items quote. Those already so are left out."""
    quotes = defaultdict(list)
    for item in items.every(shelf) if message_ids else ():
        for source in item.evidence:
            quotes[source.message_id].append(source.quote)
    found = messages.by_ids(shelf, message_ids, retired_too=True)
    reduced = {message: "\n".join(dict.fromkeys(quotes[message.id])) for message in found}
    return {message: content for message, content in reduced.items() if content != message.content}
