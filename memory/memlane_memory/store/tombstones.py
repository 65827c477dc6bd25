"""Tombstones and tickets, which keep work that began before an erasure from storing the erased data again.

Erasures are numbered in the order of their commits.

- A tombstone is a row that says that something was erased. It has the erasure's number and time, and a subject: a hash
  that names what was erased. The `of_*` functions make subjects. Tombstones are stored in the table `erasures`.
- A ticket is the number of the latest erasure at the moment when a chat, an import or a job begins.

In the transaction that would store its results, the work looks up the tombstones for what it is about to write. One
with a number above its ticket means that the data was erased in the meantime.

A tombstone with the number 0 is above no ticket. It serves to recognise a message that must not be stored when a client
sends it again, because it was erased or was said off the record.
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
"""The name of the latest erasure's number in `store_metadata`, and of the lock that guards it."""

_HAS_SUBJECT = erasures.c.subject.in_(bindparam("subjects", expanding=True))
_DELETE = delete(erasures).where(_HAS_SUBJECT)
_INSERT = insert(erasures)
_FIND = select(erasures).where(_HAS_SUBJECT)


@dataclass(frozen=True)
class Erasure:
    number: int
    at: float


def of_whole(tenant: str, user: str | None = None, space: str | None = None) -> str:
    """Returns the subject for a whole tenant, user or space."""
    return digest("whole", *(part for part in (tenant, user, space) if part is not None))


def covering(scope: Scope) -> list[str]:
    """Returns the subjects whose erasure takes the whole scope with it: its tenant, its user and its space."""
    return [of_whole(scope.tenant), of_whole(scope.tenant, scope.user), of_whole(scope.tenant, scope.user, scope.space)]


def of_conversation(scope: Scope, name: str) -> str:
    return digest("conversation", scope.tenant, scope.user, scope.space, name)


def of_turn(scope: Scope, key: str) -> str:
    """Returns the subject for a turn. Its tombstone's number is 0 unless the turn's whole conversation was erased."""
    return digest("turn", scope.tenant, scope.user, scope.space, key)


def of_message(scope_id: int, fingerprint: str) -> str:
    return digest("message", str(scope_id), fingerprint)


def of_words(scope: Scope, said: str) -> str:
    """Returns the subject for the hash of a message's stored text, which identifies the message in any history."""
    return digest("words", scope.tenant, scope.user, scope.space, said)


def of_unstored(scope: Scope, said: str, *, only_read: bool = False) -> str:
    """Returns the subject for the hash of a message that was said while memory was off or paused.

    With `only_read`, it is for a message that was said in mode `read`.
    """
    return digest("read" if only_read else "off", scope.tenant, scope.user, scope.space, said)


def of_any_unstored(scope: Scope) -> str:
    """Returns the subject which says that some message was said while memory was off or paused."""
    return digest("any off", scope.tenant, scope.user, scope.space)


def of_any_part(scope_id: int, conversation_id: int = 0) -> str:
    """Returns the subject which says that some part of the scope, or of one of its conversations, was erased."""
    return digest("part", str(scope_id), str(conversation_id))


def ticket(connection: Connection) -> int:
    return int(store_metadata.get(connection, COUNTER) or 0)


def begin(connection: Connection) -> int:
    """Starts an erasure, and returns its number. Call it before any scope is locked, or two could deadlock."""
    hold(connection, COUNTER)
    number = ticket(connection) + 1
    store_metadata.put(connection, COUNTER, str(number))
    return number


def record(connection: Connection, subjects: Iterable[str], number: int, now: float) -> None:
    """Writes a tombstone for each subject, in place of any that it had."""
    for batch in batched(sorted(set(subjects))):
        connection.execute(_DELETE, {"subjects": batch})
        connection.execute(_INSERT, [{"subject": subject, "number": number, "at": now} for subject in batch])


def find(connection: Connection, subjects: Collection[str]) -> dict[str, Erasure]:
    """Returns the tombstones that these subjects have, by subject."""
    rows = (row for batch in batched(list(subjects)) for row in connection.execute(_FIND, {"subjects": batch}))
    return {row.subject: Erasure(row.number, row.at) for row in rows}


def since(connection: Connection, ticket: int, subjects: Collection[str]) -> set[str]:
    """Returns the subjects that were erased after the ticket was taken."""
    return {subject for subject, erasure in find(connection, subjects).items() if erasure.number > ticket}


def hold_off(connection: Connection) -> None:
    """Blocks all erasures until the transaction ends. Call it before any scope is locked."""
    hold(connection, COUNTER, shared=True)


def lock_out(connection: Connection, scope: Scope) -> ScopeTransaction | None:
    """Blocks erasures of the scope until the transaction ends, even if it does not exist yet. Returns it if it does."""
    tx = scopes.find(connection, scope)
    if tx:
        return tx

    # The scope has no row to lock, so all erasures have to wait.
    hold_off(connection)
    return scopes.find(connection, scope)


def unless_erased(connection: Connection, scope: Scope, ticket: int) -> ScopeTransaction:
    """Finds or creates the scope. Raises ErasedMeanwhile if it was erased after the ticket was taken."""
    tx = lock_out(connection, scope)
    if since(connection, ticket, covering(scope)):
        raise ErasedMeanwhile("This memory was erased while the import was under way, so the import has stopped.")
    return tx or scopes.find_or_create(connection, scope)


def expire(connection: Connection, before: float) -> None:
    connection.execute(delete(erasures).where(erasures.c.at < before))


def not_erased(
    tx: ScopeTransaction, scope: Scope, said: Sequence[tuple[str, StoredMessage]], began: int
) -> list[StoredMessage]:
    """Returns the messages that were not erased after an import began.

    `said` pairs each message with the name of its conversation, and `began` is the import's ticket.
    """
    if ticket(tx.connection) == began:
        return [message for _, message in said]

    subject_sets = [{of_conversation(scope, name), of_message(tx.id, message.fingerprint)} for name, message in said]
    erased = since(tx.connection, began, set[str]().union(*subject_sets))
    return [message for (_, message), subjects in zip(said, subject_sets, strict=True) if subjects.isdisjoint(erased)]
