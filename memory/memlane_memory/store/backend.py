"""The interface to what differs between SQLite and PostgreSQL. Every query is common to both.

A backend begins transactions, and keeps track of the nodes: the processes that serve one store.
"""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from sqlalchemy import Connection, Engine, func, select

ERASURES = "memlane_erasures"
"""The PostgreSQL notification channel on which erasures are announced."""


@dataclass(frozen=True, kw_only=True)
class Node:
    """One process that serves the store."""

    id: int = field(default_factory=lambda: secrets.randbits(31))
    worker: bool = False
    distils: bool = False
    """Whether it is a worker with a model that needs no caller's key."""
    terms: Mapping[str, str] = field(default_factory=dict)
    """The settings that all nodes must agree on. Each key is the setting's name in an error message."""


@dataclass(frozen=True)
class Cluster:
    """The nodes that are alive."""

    ids: frozenset[int] = frozenset()
    has_worker: bool = False
    has_distiller: bool = False


class Presence(Protocol):
    """A process's membership of the cluster. It ends with the process, however that ends. The methods block."""

    def join(self, node: Node) -> Cluster:
        """Joins the cluster. Raises StoreError if this node could damage what the others keep."""

    def look(self) -> Cluster: ...

    def leave(self) -> None: ...


class Backend(Protocol):
    name: str
    """What error messages call the database. It holds no password."""
    shared: bool
    """Whether other processes may serve the same store."""
    epoch: object
    """A value that changes when the server may have gone back in time, as after a failover."""
    engine: Engine

    def begin(self, connection: Connection, *, write: bool, durable: bool) -> None: ...

    def worth_repeating(self, error: BaseException) -> bool:
        """Whether a transaction that was rolled back with this error may well succeed at once."""

    def scrub(self) -> bool:
        """Removes deleted rows from the files, as far as it can. Returns False if a reader is in the way."""

    def presence(self, on_erasure: Callable[[int], None]) -> Presence: ...


def is_postgres(connection: Connection) -> bool:
    return connection.dialect.name == "postgresql"


def hold(connection: Connection, *name: str, shared: bool = False) -> None:
    """Takes a named lock until the transaction ends. SQLite has one writer, and needs none."""
    if is_postgres(connection):
        lock = func.pg_advisory_xact_lock_shared if shared else func.pg_advisory_xact_lock
        lock_id = func.hashtextextended("\n".join(("memlane", *name)), 0)
        connection.execute(select(lock(lock_id)))


def announce_erasure(connection: Connection, scope_id: int) -> None:
    """Tells the other nodes, on commit, to drop their copies of the scope from RAM."""
    if is_postgres(connection):
        connection.execute(select(func.pg_notify(ERASURES, str(scope_id))))
