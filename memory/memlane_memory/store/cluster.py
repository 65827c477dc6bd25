"""The processes that serve one store."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from sqlalchemy import Connection, func, select

ERASURES = "memlane_erasures"


@dataclass(frozen=True, kw_only=True)
class Node:
    id: int = field(default_factory=lambda: secrets.randbits(31))
    worker: bool = False
    distils: bool = False
    """Whether it is a worker with a model that needs no caller's key."""
    terms: Mapping[str, str] = field(default_factory=dict)
    """What all nodes must agree on, by the words that name it in an error."""


@dataclass(frozen=True)
class Cluster:
    """The nodes that are alive."""

    ids: frozenset[int] = frozenset()
    has_worker: bool = False
    has_distiller: bool = False


class Presence(Protocol):
    """A process's membership. It ends with the process, however that ends. The methods block."""

    def join(self, node: Node) -> Cluster:
        """Raises StoreError if this node could damage what the others keep."""

    def look(self) -> Cluster: ...

    def leave(self) -> None: ...


def announce_erasure(connection: Connection, scope_id: int) -> None:
    """On commit, the other nodes drop their copies of the scope from RAM."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_notify(ERASURES, str(scope_id))))
