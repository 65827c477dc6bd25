"""What differs between the two databases. Every query is common to both."""

from collections.abc import Callable
from typing import Protocol

from sqlalchemy import Connection, Engine, func, select

from memlane_memory.store.cluster import Presence


class Backend(Protocol):
    name: str
    """For messages. It holds no password."""
    shared: bool
    """Whether other processes may serve the same store."""
    epoch: object
    """Changes when the server may have gone back in time, as after a failover."""
    engine: Engine

    def begin(self, connection: Connection, *, write: bool, durable: bool) -> None: ...

    def worth_repeating(self, error: BaseException) -> bool:
        """Whether a transaction that was rolled back with this error may well succeed at once."""

    def scrub(self) -> bool:
        """Remove deleted rows from the files, as far as the database can. False if a reader is in the way."""

    def presence(self, on_erasure: Callable[[int], None]) -> Presence: ...


def is_postgres(connection: Connection) -> bool:
    return connection.dialect.name == "postgresql"


def hold(connection: Connection, *name: str, shared: bool = False) -> None:
    """Takes a named lock until the transaction ends. SQLite has one writer, and needs none."""
    if is_postgres(connection):
        lock = func.pg_advisory_xact_lock_shared if shared else func.pg_advisory_xact_lock
        connection.execute(select(lock(func.hashtextextended("\n".join(("memlane", *name)), 0))))
