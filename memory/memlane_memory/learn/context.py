"""What every job needs."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import TypeVar

from sqlalchemy import Connection

from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.index.cache import IndexCache
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.model import Usage
from memlane_memory.options import Options
from memlane_memory.ports import Clock
from memlane_memory.queue.jobs import Claim
from memlane_memory.queue.worker import Postponed
from memlane_memory.store import messages, scopes, usage
from memlane_memory.store.cluster import Node
from memlane_memory.store.database import Database
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.store.tickets import Tickets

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
    node_id: int = field(default_factory=lambda: Node().id)

    def record(self, tx: ScopeTransaction, more: Usage) -> None:
        usage.record(tx, self.clock.now(), more)
        self.spent.update(asdict(more))

    async def read(self, claim: Claim, work: Callable[[ScopeTransaction], T]) -> T:
        return await self.database.read(lambda connection: work(_transaction(connection, claim)))

    async def read_long(self, claim: Claim, work: Callable[[ScopeTransaction], T]) -> T:
        return await self.database.read_long(lambda connection: work(_transaction(connection, claim)))

    async def write(self, claim: Claim, work: Callable[[ScopeTransaction], T]) -> T:
        return await self.database.write(lambda connection: work(_transaction(connection, claim)))

    async def persona(self, claim: Claim, revision: int | None = None) -> Snapshot:
        """Only its items may be used. An import thus holds no passages in RAM, and drives no one out of the cache."""
        if revision is None:
            revision = await self.read(claim, lambda tx: tx.revision)
        live = claim.kind not in ("import", "distil_import") and claim.scope_id in self.cache
        return await (self.cache if live else self.personas).at_least(claim.scope_id, revision)


def messages_of(tx: ScopeTransaction, claim: Claim) -> list[tuple[StoredMessage, StoredMessage | None]]:
    """Each of the job's messages, with the one before it."""
    found = {message.id: message for message in messages.by_ids(tx, claim.message_ids)}
    pairs = []
    for message in found.values():
        before = found.get(message.id - 1)
        if not before or before.conversation_id != message.conversation_id:
            before = messages.before(tx, message)
        pairs.append((message, before))
    return pairs


def _transaction(connection: Connection, claim: Claim) -> ScopeTransaction:
    if tx := scopes.by_id(connection, claim.scope_id):
        return tx
    raise Postponed  # The scope was erased, and the job with it.
