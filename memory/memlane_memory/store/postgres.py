"""A store on a PostgreSQL server, shared by any number of processes.

A read sees one snapshot. A write locks the row in `scopes` of each scope that it touches, so within a scope writes run
one at a time, and ids and revisions rise in the order of their commits, as they do on SQLite.

The processes find each other through advisory locks, which the server drops when a process dies.
"""

import threading
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import IsolationLevel
from sqlalchemy import URL, Connection, Engine, create_engine, event

from memlane_memory.errors import StoreError
from memlane_memory.store.backend import ERASURES, Cluster, Node

# Both ends notice within half a minute that the other has vanished, and its locks are then released.
_CLIENT_SETTINGS = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 25_000}
_SERVER_SETTINGS = {
    "tcp_keepalives_idle": "10s",
    "tcp_keepalives_interval": "5s",
    "tcp_keepalives_count": "3",
    "lock_timeout": "10s",
    "idle_in_transaction_session_timeout": "5min",
    "jit": "off",
}

_RACES = (
    "23505",  # A unique key that another transaction changed meanwhile.
    "23503",  # A foreign key that another transaction changed meanwhile.
    "40001",  # A failure to serialise.
    "40P01",  # A deadlock.
)
"""The SQLSTATE codes of a transaction that has lost a race."""

_ABOUT_THE_SERVER = """
    SELECT pg_postmaster_start_time(), oid, pg_encoding_to_char(encoding), pg_is_in_recovery()
    FROM pg_database WHERE datname = current_database()
"""

_LOCKS = """
    SELECT classid::bigint, objid::bigint FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 2 AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


class Postgres:
    shared = True
    epoch: object = None

    def __init__(self, url: URL, connections: int) -> None:
        self.name = URL.create("postgresql", None, None, url.host, url.port, url.database).render_as_string()
        defaults = _CLIENT_SETTINGS | {"application_name": "memlane", "client_encoding": "utf8"}
        self.engine = create_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args={name: value for name, value in defaults.items() if name not in url.query},
            pool_size=connections,
            pool_use_lifo=True,
            hide_parameters=True,
            use_native_hstore=False,
        )
        event.listen(self.engine, "connect", self._configure)

    def begin(self, connection: Connection, *, write: bool, durable: bool) -> None:
        """Sets up a transaction.

        Every write is durable, since a cache that has seen a revision must never meet another of the same number.
        """
        driver: Any = connection.connection.driver_connection
        driver.isolation_level = IsolationLevel.READ_COMMITTED if write else IsolationLevel.REPEATABLE_READ
        driver.read_only = not write

    def worth_repeating(self, error: BaseException) -> bool:
        return getattr(error, "sqlstate", None) in _RACES

    def scrub(self) -> bool:
        """Does nothing. Deleted rows stay in the server's files until it reuses their space."""
        return True

    def presence(self, on_erasure: Callable[[int], None]) -> "AdvisoryPresence":
        return AdvisoryPresence(self.engine, on_erasure)

    def _configure(self, driver: psycopg.Connection[Any], _: object) -> None:
        started, oid, encoding, standby = driver.execute(_ABOUT_THE_SERVER).fetchall()[0]
        if encoding != "UTF8":
            raise StoreError(f"{self.name} has the encoding {encoding}, which would damage users' ids. Use UTF8.")
        if standby:
            raise StoreError(f"{self.name} is a standby, which may still show what was erased. Name the primary.")

        statements = "; ".join(f"SET {name} = '{value}'" for name, value in _SERVER_SETTINGS.items())
        driver.execute(statements.encode())
        driver.commit()
        self.epoch = started, oid


class AdvisoryPresence:
    """A process's membership of the cluster, held as shared advisory locks on a connection of its own.

    Each lock is a pair of numbers: a topic, such as "worker" or the name of a setting, and the node's value for it.
    """

    def __init__(self, engine: Engine, on_erasure: Callable[[int], None]) -> None:
        self._engine = engine
        self._on_erasure = on_erasure
        self._node: Node | None = None
        self._driver: psycopg.Connection[Any] | None = None
        self._schema = ""
        self._busy = threading.RLock()

    def join(self, node: Node) -> Cluster:
        self._node = node
        return self.look()

    def look(self) -> Cluster:
        """Returns the live nodes, and passes on announced erasures. It joins again if the connection was lost."""
        with self._busy, self._dropped_on_failure():
            driver = self._driver or self._connect()
            published = self._published(driver)

            for notice in driver.notifies(timeout=0):
                if notice.payload.isdecimal():
                    self._on_erasure(int(notice.payload))

            return Cluster(
                ids=frozenset(published[self._topic("member")]),
                has_worker=bool(published[self._topic("worker")]),
                has_distiller=bool(published[self._topic("distiller")]),
            )

    def leave(self) -> None:
        self._node = None
        with self._busy:
            self._disconnect()

    def _connect(self) -> psycopg.Connection[Any]:
        pooled = self._engine.raw_connection()
        driver = pooled.driver_connection
        assert isinstance(driver, psycopg.Connection)
        pooled.detach()
        self._driver = driver
        self._pooled = pooled
        driver.autocommit = True
        self._schema = driver.execute("SELECT current_schema()").fetchall()[0][0]

        node = self._node
        if node:
            self._register(driver, node)
        return driver

    def _register(self, driver: psycopg.Connection[Any], node: Node) -> None:
        # Of two nodes that start at once, at least one sees the other, since each publishes before it reads.
        self._publish(driver, {name: _number(value) for name, value in node.terms.items()})
        published = self._published(driver)
        disputed = [name for name in node.terms if len(published[self._topic(name)]) > 1]
        if disputed:
            raise StoreError(
                f"Another Memlane is running on this database with different {' and '.join(disputed)}. "
                "Give all the same settings; to change these, stop them all first."
            )

        roles = {"member": True, "worker": node.worker, "distiller": node.distils}
        self._publish(driver, {role: node.id for role, has_role in roles.items() if has_role})
        driver.execute(f"LISTEN {ERASURES}")

    def _publish(self, driver: psycopg.Connection[Any], values: dict[str, int]) -> None:
        for name, value in values.items():
            driver.execute("SELECT pg_advisory_lock_shared(%s::int, %s::int)", (self._topic(name), value))

    def _published(self, driver: psycopg.Connection[Any]) -> dict[int, set[int]]:
        """Returns the values that the live nodes have published, by topic."""
        values = defaultdict(set)
        for topic, value in driver.execute(_LOCKS):
            values[topic].add(value)
        return values

    def _topic(self, name: str) -> int:
        return _number(f"memlane {self._schema} {name}")

    def _disconnect(self) -> None:
        driver = self._driver
        if driver:
            self._driver = None
            self._pooled.invalidate()
            driver.close()

    @contextmanager
    def _dropped_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._disconnect()
            raise


def _number(text: str) -> int:
    """Returns a 31-bit hash, which fits PostgreSQL's signed `int`."""
    return zlib.crc32(text.encode()) >> 1
