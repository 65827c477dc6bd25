"""Imports a file in two passes. The first checks every record, so a bad one stops it before anything is stored."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import IO, TypeVar

from pydantic import ValidationError

from memlane_memory import ChatModel, Conversation, InvalidInput, Memory, Scope
from memlane_memory.courtesy import apart, courteously, wait_turn
from memlane_memory.encode import importing
from memlane_memory.errors import Backlog
from memlane_memory.manage import editing
from memlane_memory.manage.moving import MessageRecord, Restoring
from memlane_memory.manage.views import ItemView
from memlane_memory.persona import extraction
from memlane_memory.store import items, policies
from memlane_memory.store.items import Item
from memlane_memory.store.scopes import Shelf
from memlane_proxy.archives import formats
from memlane_proxy.archives.formats import Fact, Loose, Own
from memlane_proxy.archives.reading import records_in
from memlane_proxy.errors import place_and_reason

T = TypeVar("T")
_MOST_REPORTED = 20
_RESTORED_AT_ONCE = 40
_LOOSE_AT_ONCE = 5000


@dataclass
class Survey:
    records: int = 0
    messages: int = 0
    user_messages: int = 0
    user_characters: int = 0
    bad: int = 0
    faults: list[str] = field(default_factory=list)
    """The first few."""
    owners: set[str] = field(default_factory=set)
    """The users that mem0's memories name."""

    def distilling_tokens(self, batch: int) -> int:
        return extraction.estimated_tokens(self.user_messages, self.user_characters, batch)


def survey(file: IO[bytes], limit: int) -> Survey:
    found = Survey()
    for record in courteously(_understood(file, limit, found)):
        found.records += 1
        if isinstance(record, Conversation):
            own = [each.content for each in record.messages if each.role == "user" and not each.abandoned]
            found.messages += len(record.messages)
            found.user_messages += len(own)
            found.user_characters += sum(min(len(text), 4000) for text in own)
        elif isinstance(record, Fact) and record.user:
            found.owners.add(record.user)
        found.messages += isinstance(record, Own) and isinstance(record.value, MessageRecord)
    return found


class Importer:
    def __init__(self, memory: Memory, scope: Scope, surveyed: Survey, model: ChatModel | None) -> None:
        self._memory, self._manager, self._scope, self._surveyed, self._model = (
            memory,
            memory.parts.manager,
            scope,
            surveyed,
            model,
        )
        self._options = self._manager.context.options
        self._restoring: dict[Scope, Restoring] = defaultdict(Restoring)
        self._waiting: dict[Scope, list[MessageRecord]] = defaultdict(list)
        self._items: dict[Scope, list[ItemView]] = defaultdict(list)
        self._by_text: dict[str, list[Item]] | None = None
        self.counts = Counter(messages=0, items=0, already_stored=0)

    async def run(self, file: IO[bytes], limit: int) -> AsyncIterator[int]:
        """Yields how many records are done."""
        records, done = _understood(file, limit, Survey()), 0
        while record := await apart(lambda: next(records, None)):
            if isinstance(record, Conversation):
                await self._conversation(record)
            elif isinstance(record, Fact):
                await self._fact(record)
            else:
                await self._own(record)
            yield (done := done + 1)
        for scope in list(self._waiting):
            await self._restore(scope)
        for scope, views in self._items.items():
            known, write = await self._manager.read(scope, items.every), partial(self._write, scope)
            restored = self._restoring[scope].items(views, known, write, self._manager.now(), self._options.item_limit)
            self.counts.update(await restored)

    async def _write(self, scope: Scope, work: Callable[[Shelf], T]) -> T:
        await wait_turn()
        return await self._manager.write(scope, work)

    async def _conversation(self, conversation: Conversation) -> None:
        while True:
            try:
                done = await self._memory.import_conversations(self._scope, [conversation])
                break
            except Backlog:
                await self._manager.worker.progress(1)
        self.counts.update(messages=done.messages, already_stored=done.already_stored)
        manager = self._manager
        for piece in (
            await apart(lambda: list(importing.pieces_of([conversation], manager.now()))) if self._model else ()
        ):
            if left_out := await self._write(self._scope, partial(self._distil, piece=piece)):
                self.counts["not_distilled"] += left_out

    def _distil(self, shelf: Shelf, piece: importing.Piece) -> int:
        assert self._model
        models = self._manager.models
        models.lend(shelf.id, self._model)
        return importing.distil_piece(shelf, piece, self._manager.now(), models.key_holder, self._options.queue_limit)

    async def _fact(self, fact: Fact) -> None:
        """A list that holds several people's memories gives each only their own."""

        if len(self._surveyed.owners) > 1 and fact.user != self._scope.user:
            self.counts["of_other_users"] += 1
            return
        if self._by_text is None:
            self._by_text = defaultdict(list)
            for item in await self._manager.read(self._scope, items.every):
                self._by_text[item.text].append(item)
        now, alike = self._manager.now(), self._by_text[editing.cleaned(fact.text)]
        moment = fact.moment or datetime.fromtimestamp(now, UTC)
        moment, limit = moment.replace(tzinfo=moment.tzinfo or UTC), self._options.item_limit
        add = partial(editing.add, text=fact.text, moment=moment, now=now, limit=limit, among=alike)
        item = await self._write(self._scope, partial(add, type="attribute", importance=0.5))
        self.counts["already_stored" if item in alike else "items"] += 1
        alike.append(item)

    async def _own(self, record: Own) -> None:
        scope, value = replace(self._scope, space=self._scope.space or record.space), record.value
        if isinstance(value, MessageRecord):
            self._waiting[scope].append(value)
            if len(self._waiting[scope]) >= _RESTORED_AT_ONCE:
                await self._restore(scope)
        elif isinstance(value, ItemView):
            self._items[scope].append(value)
        else:
            await self._manager.context.database.write(
                partial(policies.save, tenant=scope.tenant, user=scope.user, policy=value)
            )

    async def _restore(self, scope: Scope) -> None:
        restore = partial(self._restoring[scope].messages, some=self._waiting.pop(scope), now=self._manager.now())
        self.counts.update(await self._write(scope, restore))


def _understood(file: IO[bytes], limit: int, found: Survey) -> Iterator[Conversation | Fact | Own]:
    loose, exported = [], set[tuple[str, int]]()
    for record in records_in(file, limit):
        try:
            if record.fault:
                raise ValueError(record.fault)
            parsed = formats.parse(record.value)
            if isinstance(parsed, Own):
                _check_sources(parsed, exported)
        except (ValueError, InvalidInput) as error:
            found.bad += 1
            reason = ": ".join(place_and_reason(error)) if isinstance(error, ValidationError) else str(error)
            found.faults += [f"{record.place}: {reason.rstrip('.')}"][: _MOST_REPORTED - len(found.faults)]
            continue
        if isinstance(parsed, Loose):
            loose.append(parsed.message)
        if loose and (not isinstance(parsed, Loose) or len(loose) >= _LOOSE_AT_ONCE):
            yield _gathered(loose)
            loose = []
        if not isinstance(parsed, Loose):
            yield parsed
    if loose:
        yield _gathered(loose)


def _gathered(messages: list[dict[str, object]]) -> Conversation:
    """Named after its opening, so that a log that has grown adds only what is new."""
    return formats.plain({"id": formats.plain({"messages": messages[:2]}).id, "messages": messages})


def _check_sources(record: Own, exported: set[tuple[str, int]]) -> None:
    if isinstance(record.value, MessageRecord):
        exported.add((record.space, record.value.id))
    elif isinstance(record.value, ItemView):
        sources = {(record.space, source.message) for source in record.value.evidence}
        if not sources or not sources <= exported:
            raise ValueError("evidence: names a message that does not come before it in the file")
