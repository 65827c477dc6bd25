"""Runs functions of one scope, each in a transaction of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection

from memlane_memory.store import scopes
from memlane_memory.store.database import Database
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.values.chats import Scope

T = TypeVar("T")
Opener = Callable[[Connection], ScopeTransaction]


@dataclass(frozen=True)
class ScopeStore:
    database: Database
    to_read: Opener
    to_write: Opener

    @classmethod
    def named(cls, database: Database, scope: Scope) -> "ScopeStore":
        """Returns the store of a scope. If the scope does not exist, it reads as empty and a write creates it."""

        def to_read(connection: Connection) -> ScopeTransaction:
            return scopes.find(connection, scope) or ScopeTransaction(connection, 0, 0)

        return cls(database, to_read, partial(scopes.find_or_create, scope=scope))

    async def read(self, work: Callable[[ScopeTransaction], T]) -> T:
        return await self.database.read(lambda connection: work(self.to_read(connection)))

    async def read_long(self, work: Callable[[ScopeTransaction], T]) -> T:
        return await self.database.read_long(lambda connection: work(self.to_read(connection)))

    async def write(self, work: Callable[[ScopeTransaction], T], *, durable: bool = False) -> T:
        return await self.database.write(lambda connection: work(self.to_write(connection)), durable=durable)
