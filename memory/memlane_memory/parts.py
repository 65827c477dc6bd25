"""What the proxy needs of the engine beyond its public interface. It may change between releases."""

from dataclasses import dataclass

from sqlalchemy import Connection

from memlane_memory.chat_log import ChatLog
from memlane_memory.manage.manager import Manager
from memlane_memory.model import Message, Scope
from memlane_memory.store import messages, scopes, turns
from memlane_memory.store.database import Database


@dataclass(frozen=True)
class Parts:
    database: Database
    deferred: ChatLog
    manager: Manager

    @property
    def shared(self) -> bool:
        """Whether a user's next request may go to another process."""
        return self.database.backend.shared

    async def said_in(self, scope: Scope, turn_key: str) -> list[Message]:
        def read(connection: Connection) -> list[Message]:
            tx = scopes.find(connection, scope)
            if not tx or not (seen := turns.with_key(tx, turn_key)):
                return []
            return [
                Message(said.role, said.content)
                for said in messages.of_turn(tx, seen.id)
                if said.role == "user" or said.role == "assistant"
            ]

        return await self.database.read(read)
