"""The record of erasures, which keeps work that began before one from undoing it.

Erasures are numbered in the order of their commits. A chat, an import or a job begins by taking a ticket: the latest
number. In the transaction that would store its results, it looks for a higher number on what it is about to write.
What was erased is named only by a hash, its subject.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, delete, insert, select

from memlane_memory.errors import ErasedMeanwhile
from memlane_memory.store import scopes, store_metadata
from memlane_memory.store.backend import hold
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.schema import erasures
from memlane_memory.store.scopes import ScopeTransaction, batched
from memlane_memory.values.chats import Scope, digest

COUNTER = "erasures"

_THESE = erasures.c.subject.in_(bindparam("subjects", expanding=True))
_FIND = select(erasures).where(_THESE)


@dataclass(frozen=True)
class Erasure:
    number: int
    at: float


def of_whole(tenant: str, user: str | None = None, space: str | None = None) -> str:
    return digest("whole", *(part for part in (tenant, user, space) if part is not None))


def covering(scope: Scope) -> list[str]:
    return [of_whole(scope.tenant), of_whole(scope.tenant, scope.user), of_whole(scope.tenant, scope.user, scope.space)]


def of_conversation(scope: Scope, name: str) -> str:
    return digest("conversation", scope.tenant, scope.user, scope.space, name)


def of_turn(scope: Scope, key: str) -> str:
    """It has a number only if the turn's whole conversation was erased."""
    return digest("turn", scope.tenant, scope.user, scope.space, key)


def of_message(scope_id: int, fingerprint: str) -> str:
    return digest("message", str(scope_id), fingerprint)


def of_words(scope: Scope, said: str) -> str:
    """By the hash of its stored text, so that a message is known in whatever history it comes again."""
    return digest("words", scope.tenant, scope.user, scope.space, said)


def of_unstored(scope: Scope, said: str, *, only_read: bool = False) -> str:
    """By the hash of its text, a message that was said while memory was off or paused, or else in mode `read`."""
    return digest("read" if only_read else "off", scope.tenant, scope.user, scope.space, said)


def of_any_unstored(scope: Scope) -> str:
    """That some message was said while memory was off or paused."""
    return digest("any off", scope.tenant, scope.user, scope.space)


def of_any_part(scope_id: int, conversation_id: int = 0) -> str:
    """Of the scope, or of one of its conversations."""
    return digest("part", str(scope_id), str(conversation_id))


def ticket(connection: Connection) -> int:
    return int(store_metadata.get(connection, COUNTER) or 0)


def begin(connection: Connection) -> int:
    """The number of this transaction's erasure. Call it before any scope is locked, or two could deadlock."""
    hold(connection, COUNTER)
    store_metadata.put(connection, COUNTER, str(number := ticket(connection) + 1))
    return number


def record(connection: Connection, subjects: Iterable[str], number: int, now: float) -> None:
    for some in batched(sorted(set(subjects))):
        connection.execute(delete(erasures).where(_THESE), {"subjects": some})
        connection.execute(insert(erasures), [{"subject": each, "number": number, "at": now} for each in some])


def find(connection: Connection, subjects: Collection[str]) -> dict[str, Erasure]:
    rows = (row for some in batched(list(subjects)) for row in connection.execute(_FIND, {"subjects": some}))
    return {row.subject: Erasure(row.number, row.at) for row in rows}


def since(connection: Connection, ticket: int, subjects: Collection[str]) -> set[str]:
    """Those that were erased after the ticket was taken."""
    return {subject for subject, each in find(connection, subjects).items() if each.number > ticket}


def hold_off(connection: Connection) -> None:
    """Until the transaction ends, nothing is erased. Call it before any scope is locked."""
    hold(connection, COUNTER, shared=True)


def lock_out(connection: Connection, scope: Scope) -> ScopeTransaction | None:
    """Until the transaction ends, nothing of the scope is erased, even if it does not exist yet."""
    if tx := scopes.find(connection, scope):
        return tx
    hold_off(connection)
    return scopes.find(connection, scope)


def unless_erased(connection: Connection, scope: Scope, ticket: int) -> ScopeTransaction:
    """The scope, for work that began at this ticket."""
    tx = lock_out(connection, scope)
    if since(connection, ticket, covering(scope)):
        raise ErasedMeanwhile("This memory was erased while the import was under way, so the import has stopped.")
    return tx or scopes.find_or_create(connection, scope)


def expire(connection: Connection, before: float) -> None:
    connection.execute(delete(erasures).where(erasures.c.at < before))


def not_erased(
    tx: ScopeTransaction, scope: Scope, said: Sequence[tuple[str, StoredMessage]], began: int
) -> list[StoredMessage]:
    """Of messages with their conversations' names, those that were not erased after the import began."""
    if ticket(tx.connection) == began:
        return [message for _, message in said]
    subjects = [{of_conversation(scope, name), of_message(tx.id, each.fingerprint)} for name, each in said]
    erased = since(tx.connection, began, set[str]().union(*subjects))
    return [message for (_, message), own in zip(said, subjects, strict=True) if own.isdisjoint(erased)]
