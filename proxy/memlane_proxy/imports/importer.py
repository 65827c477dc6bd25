"""Stores a file that has been surveyed, so that a bad record has stopped it before anything is stored."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import IO, TypeVar

from sqlalchemy import Connection

from memlane_memory import ChatModel, Conversation, Memory, Scope
from memlane_memory.errors import Backlog
from memlane_memory.learn import importing
from memlane_memory.manage import editing
from memlane_memory.manage.export_import import MessageRecord, Restoring
from memlane_memory.manage.views import ItemView
from memlane_memory.priority import run_in_background
from memlane_memory.store import erasures, items, user_settings
from memlane_memory.store.items import Item
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.store.user_settings import UserSettings
from memlane_proxy.imports.formats import ExportRecord, Fact
from memlane_proxy.imports.survey import Survey, good_records

T = TypeVar("T")
_RESTORED_AT_ONCE = 40
_RESTORED_CHARACTERS = 24_000


class Importer:
    def __init__(self, memory: Memory, scope: Scope, surveyed: Survey, model: ChatModel | None, ticket: int) -> None:
        self._manager, self._scope, self._surveyed, self._model = memory.parts.manager, scope, surveyed, model
        self._options = self._manager.context.options
        self._ticket = ticket
        self._restoring: dict[Scope, Restoring] = {}
        self._waiting: dict[Scope, list[MessageRecord]] = defaultdict(list)
        self._items: dict[Scope, list[ItemView]] = defaultdict(list)
        self._by_text: dict[str, list[Item]] | None = None
        self.counts = Counter(messages=0, items=0, already_stored=0)

    async def run(self, file: IO[bytes], limit: int) -> AsyncIterator[int]:
        """Yields how many records are done."""
        records, done = good_records(file, limit), 0
        while record := await run_in_background(lambda: next(records, None)):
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
            known = await self._manager.read_long(scope, items.every)
            restored = self._restoring[scope].items(views, known, self._manager.now(), self._options.item_limit)
            self.counts.update(await restored)

    async def _write(self, scope: Scope, work: Callable[[ScopeTransaction], T]) -> T:
        result = await self._manager.write_imported(scope, self._ticket, work)
        self._manager.worker.wake(*self._manager.worker.lanes)
        return result

    async def _conversation(self, conversation: Conversation) -> None:
        while True:
            try:
                done = await self._manager.import_conversations(self._scope, [conversation], self._ticket)
                break
            except Backlog:
                await self._manager.worker.progress(1)
        self.counts.update(messages=done.messages, already_stored=done.already_stored)
        manager = self._manager
        for piece in (
            await run_in_background(lambda: list(importing.pieces_of([conversation], manager.now())))
            if self._model
            else ()
        ):
            if left_out := await self._write(self._scope, partial(self._distil, piece=piece)):
                self.counts["not_distilled"] += left_out

    def _distil(self, tx: ScopeTransaction, piece: importing.Piece) -> int:
        assert self._model
        models = self._manager.models
        models.lend(tx.id, self._model)
        return importing.distil_piece(tx, piece, self._manager.now(), models.key_holder, self._options.queue_limit)

    async def _fact(self, fact: Fact) -> None:
        """A list that holds several people's memories gives each only their own."""

        if len(self._surveyed.owners) > 1 and fact.user != self._scope.user:
            self.counts["of_other_users"] += 1
            return
        if self._by_text is None:
            self._by_text = defaultdict(list)
            for item in await self._manager.read_long(self._scope, items.every):
                self._by_text[item.text].append(item)
        now, alike = self._manager.now(), self._by_text[editing.cleaned(fact.text)]
        moment = fact.moment or datetime.fromtimestamp(now, UTC)
        moment, limit = moment.replace(tzinfo=moment.tzinfo or UTC), self._options.item_limit
        add = partial(editing.add, text=fact.text, moment=moment, now=now, limit=limit, among=alike)
        item = await self._write(self._scope, partial(add, type="attribute", importance=0.5))
        self.counts["already_stored" if item in alike else "items"] += 1
        alike.append(item)

    async def _own(self, record: ExportRecord) -> None:
        scope, value = replace(self._scope, space=self._scope.space or record.space), record.value
        if isinstance(value, MessageRecord):
            self._restoring.setdefault(scope, Restoring(scope, partial(self._write, scope), self._ticket))
            (waiting := self._waiting[scope]).append(value)
            if len(waiting) >= _RESTORED_AT_ONCE or sum(len(each.content) for each in waiting) >= _RESTORED_CHARACTERS:
                await self._restore(scope)
        elif isinstance(value, ItemView):
            self._items[scope].append(value)
        else:
            await self._manager.context.database.write(partial(self._save, scope=scope, policy=value))

    def _save(self, connection: Connection, scope: Scope, policy: UserSettings) -> None:
        erasures.hold_off(connection)
        if not erasures.since(connection, self._ticket, erasures.covering(scope)):
            user_settings.save(connection, scope.tenant, scope.user, policy)

    async def _restore(self, scope: Scope) -> None:
        self.counts.update(await self._restoring[scope].messages(self._waiting.pop(scope), self._manager.now()))
