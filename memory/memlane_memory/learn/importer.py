"""An import into a user's memory, from its beginning to its entry in the audit log.

Past conversations are stored in pieces, small enough that live turns get the database in between. Another memory
layer's facts become items, and the records of Memlane's own export go to `manage.restore`.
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
from memlane_memory.values.chats import Conversation, Imported, Scope, check_id, digest
from memlane_memory.values.policy import Policy
from memlane_memory.values.records import ExportRecord, Fact
from memlane_memory.values.speakers import by_speaker
from memlane_memory.values.views import ItemView

T = TypeVar("T")
Record: TypeAlias = Conversation | Fact | ExportRecord | Mapping[str, Any]
Piece = tuple[str, list[StoredMessage]]
"""A conversation's id, and as many of its messages as one transaction stores."""

_PIECE_MESSAGES = 48
_PIECE_CHARACTERS = 24_000


class Import:
    """One import. It skips what is already stored, and raises `ErasedMeanwhile` if its scope is erased meanwhile."""

    def __init__(
        self,
        scope: Scope,
        ticket: int,
        room: QueueRoom,
        audit: Callable[[Mapping[str, int]], Awaitable[None]],
        *,
        policy: Named,
        as_user: bool,
        database: Database,
        models: ChatModels,
        worker: Worker,
        clock: Clock,
        item_limit: int,
    ) -> None:
        self._scope = scope
        self._ticket = ticket
        self.room = room
        self._audit = audit
        self._policy_name, self._policy = policy
        self._as_user = as_user
        self._database = database
        self._models = models
        self._worker = worker
        self._clock = clock
        self._item_limit = item_limit

    async def conversations(
        self, conversations: Sequence[Conversation], *, model: ChatModel | None = None, speaker: str = ""
    ) -> Imported:
        """Stores conversations, or raises `Backlog` if the queue has no room for them all. A `model` distils them.

        `speaker` is the name of the user's messages that have none.
        """
        check_id("speaker", speaker, may_be_empty=True)
        pieces, empty = await self._pieces(conversations, model, speaker)
        counts = await self._store(pieces)
        counts += await self._distil(pieces, model)

        imported = Imported(len(conversations), counts["messages"], counts["already_stored"], empty)
        await self._audit(asdict(imported))
        return imported

    async def records(
        self, records: Iterable[Record], *, model: ChatModel | None = None
    ) -> AsyncIterator[Counter[str]]:
        """Yields the counts so far, after each record and once more at the end. It waits for room in the queue.

        A mapping is a record as `export` gives it. `records` is read off the event loop. A `model` distils them too.
        """
        counts = Counter(messages=0, items=0, already_stored=0)
        source = iter(records)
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
                        restorers[scope] = self._restorer(scope)
                    value = record.value
                    if self._as_user and isinstance(value, ItemView):
                        value = replace(value, locked=False)
                    counts.update(await restorers[scope].add(value))
                self._worker.wake_all()
                yield counts.copy()

            for restorer in restorers.values():
                counts.update(await restorer.finish())
            self._worker.wake_all()
        finally:
            await asyncio.shield(self._audit(counts))
        yield counts

    def _restorer(self, scope: Scope) -> Restorer:
        return Restorer(scope, self._within(scope), self._ticket, self._clock, self._item_limit, self._policy.kept)

    def _within(self, scope: Scope) -> ScopeStore:
        """Returns a store for the scope whose writes fail if the scope has been erased since the import began."""
        unless_erased = partial(tombstones.unless_erased, scope=scope, ticket=self._ticket)
        return replace(ScopeStore.named(self._database, scope), to_write=unless_erased)

    async def _write(self, work: Callable[[ScopeTransaction], T], *, durable: bool = False) -> T:
        await wait_for_requests()
        return await self._within(self._scope).write(work, durable=durable)

    async def _pieces(
        self, conversations: Sequence[Conversation], model: ChatModel | None, speaker: str = ""
    ) -> tuple[list[Piece], int]:
        if self._scope.is_shared:
            raise InvalidInput("A shared memory holds items, and no conversations.")
        extractor = self._models.assignment(model).extractor if model else ""
        return await run_in_background(
            partial(pieces_of, conversations, self._clock.now(), self._policy_name, self._policy, extractor, speaker)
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
        """Stores one conversation as soon as the queue has room for it."""
        pieces, empty = await self._pieces([conversation], model)
        while True:
            try:
                counts = await self._store(pieces)
                break
            except Backlog:
                await self._worker.progress(1)

        counts["skipped_empty"] = empty
        return counts + await self._distil(pieces, model)

    async def _distil(self, pieces: Sequence[Piece], model: ChatModel | None) -> Counter[str]:
        """Queues the pieces for the model, if there is one, and counts the messages that found no room."""
        counts = Counter[str]()
        if not model:
            return counts

        def queue(tx: ScopeTransaction, piece: Piece) -> int:
            self._models.lend(tx.id, model)
            assignment = self._models.assignment(model)
            return distil_piece(tx, piece, self._policy.learn_from, self._clock.now(), assignment, self.room.limit)

        for piece in pieces:
            left_out = await self._write(partial(queue, piece=piece))
            if left_out:
                counts["not_distilled"] += left_out
        return counts


def _typed(record: Record | None) -> Conversation | Fact | ExportRecord | None:
    """Returns the record, parsed as a record of an export if it is a mapping."""
    try:
        return ExportRecord.read(record) if isinstance(record, Mapping) else record
    except ValueError:
        raise InvalidInput("A record is not one that this Memlane's export gives.", reason="damaged_file") from None


def pieces_of(
    conversations: Sequence[Conversation],
    now: float,
    policy_name: str | None,
    policy: Policy,
    extractor: str,
    speaker: str,
) -> tuple[list[Piece], int]:
    """Returns the pieces to store, and the number of messages that were left out for having no text."""
    pieces = []
    empty = 0
    for conversation in conversations:
        converted = list(_as_stored(conversation, now, policy_name, policy, extractor, speaker))
        to_store = [message for message in converted if message]
        empty += len(converted) - len(to_store)
        for piece in by_weight(to_store, lambda message: len(message.content), _PIECE_MESSAGES, _PIECE_CHARACTERS):
            pieces.append((conversation.id, piece))
    return pieces, empty


def store_piece(tx: ScopeTransaction, scope: Scope, piece: Piece, ticket: int, now: float) -> Counter[str]:
    """Stores a piece's messages that are neither stored already nor erased, and queues them for indexing."""
    name, piece_messages = piece
    wanted = not_erased(tx, scope, [(name, message) for message in piece_messages], ticket)
    known = messages.known_fingerprints(tx, [message.fingerprint for message in wanted])
    new = [message for message in wanted if message.fingerprint not in known]
    if new:
        conversation_id = messages.conversation_named(tx, name)
        message_ids = messages.add(tx, new, conversation_id)
        jobs.add(tx, "import", now, message_ids)
    return Counter(messages=len(new), already_stored=len(piece_messages) - len(new))


def distil_piece(
    tx: ScopeTransaction, piece: Piece, roles: Sequence[str], now: float, to: Assignment, limit: int
) -> int:
    """Queues a piece's messages in these roles that no item was distilled from. Returns how many found no room."""
    _, piece_messages = piece
    fingerprints = [
        message.fingerprint for message in piece_messages if message.role in roles and not message.retired_at
    ]
    message_ids = sorted(messages.known_fingerprints(tx, fingerprints).values())

    distilled = [item for item in items.by_ids(tx, items.citing(tx, message_ids)) if not item.is_literal]
    cited = {source.message_id for item in distilled for source in item.evidence}
    unread = [message_id for message_id in message_ids if message_id not in cited]
    tx.update(schema.messages, unread, extractor=to.extractor)
    return queue_distils(tx, unread, now, to, limit)


def queue_distils(tx: ScopeTransaction, ids: Sequence[int], now: float, to: Assignment, limit: int) -> int:
    """Adds a job for each message while the queue has room. Returns how many found none."""
    room = max(limit - jobs.waiting(tx, "distil_import"), 0)
    for message_id in ids[:room]:
        jobs.add(tx, "distil_import", now, [message_id], to)
    return len(ids[room:])


def _as_stored(
    conversation: Conversation, now: float, policy_name: str | None, policy: Policy, extractor: str, speaker: str
) -> Iterator[StoredMessage | None]:
    """Yields a conversation's messages as they are to be stored, and None for each empty one.

    A message without a time takes that of the one before. A time without a zone is in UTC.
    """
    repeats = Counter[str]()
    kept = policy.kept
    moment = next((message.created_at for message in conversation.messages if message.created_at), None)
    originals = with_pauses(conversation.messages)
    if policy.speaker_prefixes:
        originals = chain.from_iterable(map(by_speaker, originals))

    for message in originals:
        moment = message.created_at or moment
        created_at = _with_zone(moment).timestamp() if moment else now
        is_by_user = message.role == "user"
        content = message.content if is_by_user else without_reasoning(message.content)
        content = storable(content, kept)
        if not content.strip():
            yield None
            continue

        # Identical messages are numbered, so that each has a fingerprint of its own.
        identity = digest(conversation.id, message.role, content, str(created_at) if moment else "")
        repeats[identity] += 1
        if not is_by_user:
            content = without_citations(content) or content
        name = message.name or (speaker if is_by_user else "")
        yield StoredMessage(
            role=message.role,
            content=content,
            name=name[:MAX_ID_LENGTH],
            created_at=created_at,
            utc_offset=utc_offset(moment) if moment else 0,
            fingerprint=digest(identity, str(repeats[identity])),
            retired_at=created_at if message.abandoned else None,
            policy=policy_name,
            fiction=policy.fiction,
            extractor=extractor,
        )


def _with_zone(moment: datetime) -> datetime:
    """Returns the moment, taken to be in UTC if it has no zone."""
    return moment.replace(tzinfo=moment.tzinfo or UTC)


class FactImporter:
    """Adds another memory layer's facts as items."""

    def __init__(self, store: ScopeStore, clock: Clock, item_limit: int) -> None:
        self._store = store
        self._clock = clock
        self._item_limit = item_limit
        self._by_text: dict[str, list[Item]] | None = None

    async def add(self, fact: Fact) -> Counter[str]:
        """Adds a fact, and counts it under "items" or "already_stored"."""
        if self._by_text is None:
            self._by_text = defaultdict(list)
            for item in await self._store.read_long(items.every):
                self._by_text[item.text].append(item)

        text = await run_by_size(len(fact.text), partial(editor.cleaned, fact.text))
        now = self._clock.now()
        same_text = self._by_text[text]
        moment = fact.moment or datetime.fromtimestamp(now, UTC)
        add = partial(
            editor.add,
            text=text,
            moment=_with_zone(moment),
            now=now,
            limit=self._item_limit,
            among=same_text,
            type=fact.type,
            importance=0.5,
        )
        await wait_for_requests()
        item = await self._store.write(add)

        outcome = "already_stored" if item in same_text else "items"
        same_text.append(item)
        return Counter([outcome])
