"""What the proxy needs of the engine beyond its public interface. It may change between releases."""

from dataclasses import dataclass

from sqlalchemy import Connection

from memlane_memory.deferred import Deferred
from memlane_memory.manage.manager import Manager
from memlane_memory.model import Message, Scope
from memlane_memory.store import messages, scopes, turns
from memlane_memory.store.database import Database


@dataclass(frozen=True)
class Parts:
    database: Database
    deferred: Deferred
    manager: Manager

    @property
    def shared(self) -> bool:
        """Whether a user's next request may go to another process."""
        return self.database.backend.shared

    async def said_in(self, scope: Scope, turn_key: str) -> list[Message]:
        def read(connection: Connection) -> list[Message]:
            shelf = scopes.find(connection, scope)
            if not shelf or not (seen := turns.with_key(shelf, turn_key)):
                return []
            return [
                Message(said.role, said.content)
                for said in messages.of_turn(shelf, seen.id)
                if said.role == "user" or said.role == "assistant"
            ]

        return await self.database.read(read)
