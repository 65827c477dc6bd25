"""One import into a user's memory, from its beginning to its entry in the audit log.

Stores past conversations, in pieces small enough that live turns get the database in between.

Imports another memory layer's facts as items.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from typing import Any, TypeAlias, TypeVar

from memlane_memory.errors import Backlog, InvalidInput
from memlane_memory.learn.chat_models import ChatModels
from memlane_memory.manage import editor
from memlane_memory.manage.restore import Restorer
from memlane_memory.priority import run_by_size, run_in_background, wait_for_requests, with_pauses
from memlane_memory.protocols import ChatModel, Clock
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Assignment
from memlane_memory.queue.room import QueueRoom
from memlane_memory.queue.worker import Worker
from memlane_memory.store import items, messages, schema, tombstones
from memlane_memory.store.database import Database
from memlane_memory.store.items import Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.policies import Named
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction, by_weight
from memlane_memory.store.tombstones import not_erased
from memlane_memory.text.dates import utc_offset
from memlane_memory.text.lengths import MAX_ID_LENGTH
from memlane_memory.text.markup import without_citations
from memlane_memory.text.reasoning import without_reasoning
from memlane_memory.text.secrets import storable
from memlane_memory.values.chats import Conversation, Imported, Scope, digest
from memlane_memory.values.policy import Policy
from memlane_memory.values.records import ExportRecord, Fact
from memlane_memory.values.speakers import by_speaker

T = TypeVar("T")
Record: TypeAlias = Conversation | Fact | ExportRecord | Mapping[str, Any]

_MESSAGES = 48
_CHARACTERS = 24_000

Piece = tuple[str, list[StoredMessage]]


class Import:
    """It stops with `ErasedMeanwhile` if the scope is erased after it began. What is already stored is skipped."""

    def __init__(
        self,
        scope: Scope,
        ticket: int,
        room: QueueRoom,
        audit: Callable[[Mapping[str, int]], Awaitable[None]],
        *,
        policy: Named,
        database: Database,
        models: ChatModels,
        worker: Worker,
        clock: Clock,
        item_limit: int,
    ) -> None:
        self._scope, self._ticket, self.room, self._audit, self._policy = scope, ticket, room, audit, policy
        self._database, self._models, self._worker, self._clock, self._item_limit = (
            database,
            models,
            worker,
            clock,
            item_limit,
        )

    async def conversations(self, conversations: Sequence[Conversation], *, model: ChatModel | None = None) -> Imported:
        """Raises `Backlog` if the user's queue has no room for them all. A `model` distils them too."""
        counts = await self._store(pieces := await self._pieces(conversations, model))
        counts += await self._distil(pieces, model)
        done = Imported(len(conversations), counts["messages"], counts["already_stored"])
        await self._audit(asdict(done))
        return done

    async def records(
        self, records: Iterable[Record], *, model: ChatModel | None = None
    ) -> AsyncIterator[Counter[str]]:
        """Yields the counts so far, after each record and once more at the end. It waits for room in the queue.

        A mapping is a record as `export` gives it. `records` is read off the event loop. A `model` distils them too.
        """
        counts, source = Counter(messages=0, items=0, already_stored=0), iter(records)
        restorers: dict[Scope, Restorer] = {}
        facts = FactImporter(self._within(self._scope), self._clock, self._item_limit)
        try:
            while (record := await run_in_background(lambda: _typed(next(source, None)))) is not None:
                if isinstance(record, Conversation):
                    counts.update(await self._conversation(record, model))
                elif isinstance(record, Fact):
                    counts.update(await facts.add(record))
                else:
                    scope = replace(self._scope, space=self._scope.space or record.space)
                    if scope not in restorers:
                        store = self._within(scope)
                        restorers[scope] = Restorer(
                            scope, store, self._ticket, self._clock, self._item_limit, self._policy[1].kept
                        )
                    counts.update(await restorers[scope].add(record.value))
                self._worker.wake_all()
                yield counts.copy()
            for restorer in restorers.values():
                counts.update(await restorer.finish())
            self._worker.wake_all()
        finally:
            await asyncio.shield(self._audit(counts))
        yield counts

    def _within(self, scope: Scope) -> ScopeStore:
        unless_erased = partial(tombstones.unless_erased, scope=scope, ticket=self._ticket)
        return replace(ScopeStore.named(self._database, scope), to_write=unless_erased)

    async def _write(self, work: Callable[[ScopeTransaction], T], *, durable: bool = False) -> T:
        await wait_for_requests()
        return await self._within(self._scope).write(work, durable=durable)

    async def _pieces(self, conversations: Sequence[Conversation], model: ChatModel | None) -> list[Piece]:
        if self._scope.is_shared:
            raise InvalidInput("A shared memory holds items, and no conversations.")
        extractor = self._models.assignment(model).extractor if model else ""
        return await run_in_background(
            lambda: list(pieces_of(conversations, self._clock.now(), self._policy, extractor))
        )

    async def _store(self, pieces: Sequence[Piece]) -> Counter[str]:
        waiting = await self._within(self._scope).read(partial(jobs.waiting, kind="import"))
        replace(self.room, waiting=waiting).require(len(pieces))
        counts = Counter[str]()
        for piece in pieces:
            store = partial(store_piece, scope=self._scope, piece=piece, ticket=self._ticket, now=self._clock.now())
            counts += await self._write(store, durable=piece is pieces[-1])
        self._worker.wake("import")
        return counts

    async def _conversation(self, conversation: Conversation, model: ChatModel | None) -> Counter[str]:
        pieces = await self._pieces([conversation], model)
        while True:
            try:
                counts = await self._store(pieces)
                break
            except Backlog:
                await self._worker.progress(1)
        counts["skipped_empty"] = max(len(conversation.messages) - sum(len(said) for _, said in pieces), 0)
        return counts + await self._distil(pieces, model)

    async def _distil(self, pieces: Sequence[Piece], model: ChatModel | None) -> Counter[str]:
        def distil(tx: ScopeTransaction, piece: Piece, model: ChatModel) -> int:
            self._models.lend(tx.id, model)
            roles = self._policy[1].learn_from
            to = self._models.assignment(model)
            return distil_piece(tx, piece, roles, self._clock.now(), to, self.room.limit)

        counts = Counter[str]()
        for piece in pieces:
            if model and (left_out := await self._write(partial(distil, piece=piece, model=model))):
                counts["not_distilled"] += left_out
        return counts


def _typed(record: Record | None) -> Conversation | Fact | ExportRecord | None:
    try:
        return ExportRecord.read(record) if isinstance(record, Mapping) else record
    except ValueError:
        raise InvalidInput("A record is not one that this Memlane's export gives.") from None


def pieces_of(conversations: Sequence[Conversation], now: float, policy: Named, extractor: str) -> Iterator[Piece]:
    for conversation in conversations:
        said = _said(conversation, now, *policy, extractor)
        for piece in by_weight(said, lambda message: len(message.content), _MESSAGES, _CHARACTERS):
            yield conversation.id, piece


def store_piece(tx: ScopeTransaction, scope: Scope, piece: Piece, ticket: int, now: float) -> Counter[str]:
    name, said = piece
    wanted = not_erased(tx, scope, [(name, message) for message in said], ticket)
    known = messages.known_fingerprints(tx, [message.fingerprint for message in wanted])
    if new := [message for message in wanted if message.fingerprint not in known]:
        jobs.add(tx, "import", now, messages.add(tx, new, messages.conversation_named(tx, name)))
    return Counter(messages=len(new), already_stored=len(said) - len(new))


def distil_piece(
    tx: ScopeTransaction, piece: Piece, roles: Sequence[str], now: float, to: Assignment, limit: int
) -> int:
    """Queues those of its messages in these roles that no item was distilled from. Returns how many found no room."""
    wanted = [message.fingerprint for message in piece[1] if message.role in roles and not message.retired_at]
    ids = sorted(messages.known_fingerprints(tx, wanted).values())
    cited = [item for item in items.by_ids(tx, items.citing(tx, ids)) if not item.is_literal]
    done = {source.message_id for item in cited for source in item.evidence}
    unread = [each for each in ids if each not in done]
    tx.update(schema.messages, unread, extractor=to.extractor)
    return queue_distils(tx, unread, now, to, limit)


def queue_distils(tx: ScopeTransaction, ids: Sequence[int], now: float, to: Assignment, limit: int) -> int:
    """A job for each message. Returns how many found no room."""
    room = max(limit - jobs.waiting(tx, "distil_import"), 0)
    for message_id in ids[:room]:
        jobs.add(tx, "distil_import", now, [message_id], to)
    return len(ids[room:])


def _said(
    conversation: Conversation, now: float, name: str | None, policy: Policy, extractor: str
) -> Iterator[StoredMessage]:
    """A message without a time takes that of the one before. A time without a zone is in UTC."""
    repeats, kept = Counter[str](), policy.kept
    moment = next((message.created_at for message in conversation.messages if message.created_at), None)
    said = with_pauses(conversation.messages)
    for message in chain.from_iterable(map(by_speaker, said)) if policy.speaker_prefixes else said:
        moment = message.created_at or moment
        created_at = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else now
        content = storable(message.content if message.role == "user" else without_reasoning(message.content), kept)
        if content.strip():
            same = digest(conversation.id, message.role, content, str(created_at) if moment else "")
            repeats[same] += 1
            yield StoredMessage(
                role=message.role,
                content=content if message.role == "user" else without_citations(content) or content,
                name=(message.name or "")[:MAX_ID_LENGTH],
                created_at=created_at,
                utc_offset=utc_offset(moment) if moment else 0,
                fingerprint=digest(same, str(repeats[same])),
                retired_at=created_at if message.abandoned else None,
                policy=name,
                fiction=policy.fiction,
                extractor=extractor,
            )


class FactImporter:
    def __init__(self, store: ScopeStore, clock: Clock, item_limit: int) -> None:
        self._store, self._clock, self._item_limit = store, clock, item_limit
        self._by_text: dict[str, list[Item]] | None = None

    async def add(self, fact: Fact) -> Counter[str]:
        if self._by_text is None:
            self._by_text = defaultdict(list)
            for item in await self._store.read_long(items.every):
                self._by_text[item.text].append(item)
        text = await run_by_size(len(fact.text), partial(editor.cleaned, fact.text))
        now, alike = self._clock.now(), self._by_text[text]
        moment = fact.moment or datetime.fromtimestamp(now, UTC)
        add = partial(
            editor.add,
            text=text,
            moment=moment.replace(tzinfo=moment.tzinfo or UTC),
            now=now,
            limit=self._item_limit,
            among=alike,
        )
        await wait_for_requests()
        item = await self._store.write(partial(add, type=fact.type, importance=0.5))
        counted = "already_stored" if item in alike else "items"
        alike.append(item)
        return Counter([counted])
