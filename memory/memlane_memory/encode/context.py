"""What every job needs."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import TypeVar

from sqlalchemy import Connection

from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.encode.worker import Postponed
from memlane_memory.index.cache import IndexCache
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.model import Usage
from memlane_memory.options import Options
from memlane_memory.ports import Clock
from memlane_memory.store import messages, scopes, usage
from memlane_memory.store.company import Member
from memlane_memory.store.database import Database
from memlane_memory.store.jobs import Claim
from memlane_memory.store.messages import Said
from memlane_memory.store.scopes import Shelf
from memlane_memory.tickets import Tickets

T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    database: Database
    cache: IndexCache
    personas: IndexCache
    """Snapshots without passages, for jobs."""
    vectorizer: Vectorizer | None
    clock: Clock
    options: Options
    tickets: Tickets
    spent: Counter[str] = field(default_factory=Counter)
    """What extraction has done since this process started."""
    member_id: int = field(default_factory=lambda: Member().id)

    def record(self, shelf: Shelf, more: Usage) -> None:
        usage.record(shelf, self.clock.now(), more)
        self.spent.update(asdict(more))

    async def read(self, claim: Claim, work: Callable[[Shelf], T]) -> T:
        return await self.database.read(lambda connection: work(_shelf(connection, claim)))

    async def read_long(self, claim: Claim, work: Callable[[Shelf], T]) -> T:
        return await self.database.read_long(lambda connection: work(_shelf(connection, claim)))

    async def write(self, claim: Claim, work: Callable[[Shelf], T]) -> T:
        return await self.database.write(lambda connection: work(_shelf(connection, claim)))

    async def persona(self, claim: Claim, revision: int | None = None) -> Snapshot:
        """Only its items may be used. An import thus holds no passages in RAM, and drives no one out of the cache."""
        if revision is None:
            revision = await self.read(claim, lambda shelf: shelf.revision)
        live = claim.kind not in ("import", "distil_import") and claim.scope_id in self.cache
        return await (self.cache if live else self.personas).at_least(claim.scope_id, revision)


def messages_of(shelf: Shelf, claim: Claim) -> list[tuple[Said, Said | None]]:
    """Each of the job's messages, with the one before it."""
    found = {message.id: message for message in messages.by_ids(shelf, claim.message_ids)}
    pairs = []
    for message in found.values():
        before = found.get(message.id - 1)
        if not before or before.conversation_id != message.conversation_id:
            before = messages.before(shelf, message)
        pairs.append((message, before))
    return pairs


def _shelf(connection: Connection, claim: Claim) -> Shelf:
    if shelf := scopes.by_id(connection, claim.scope_id):
        return shelf
    raise Postponed  # The scope was erased, and the job with it.
