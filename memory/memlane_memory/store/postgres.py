"""A store on a PostgreSQL server, shared by any number of processes.

A read sees one snapshot. A write locks the row of each scope that it touches (`scopes`), so within a scope writes run
one at a time, and ids and revisions rise in the order of their commits, as they do on SQLite.
"""

from collections.abc import Callable
from typing import Any

import psycopg
from psycopg import IsolationLevel
from sqlalchemy import URL, Connection, create_engine, event

from memlane_memory.errors import StoreError
from memlane_memory.store.presence import AdvisoryPresence

# Both ends notice within half a minute that the other has vanished, and its locks are then released.
_CLIENT = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 25_000}
_SERVER = {
    "tcp_keepalives_idle": "10s", "tcp_keepalives_interval": "5s", "tcp_keepalives_count": "3", "lock_timeout": "10s",
    "idle_in_transaction_session_timeout": "5min", "jit": "off",
}  # fmt: skip
# A unique or foreign key that another transaction changed meanwhile, a failure to serialise, and a deadlock.
_RACES = ("23505", "23503", "40001", "40P01")
_ABOUT = """
    SELECT pg_postmaster_start_time(), oid, pg_encoding_to_char(encoding), pg_is_in_recovery()
    FROM pg_database WHERE datname = current_database()
"""


class Postgres:
    shared = True
    epoch: object = None

    def __init__(self, url: URL, connections: int) -> None:
        self.name = URL.create("postgresql", None, None, url.host, url.port, url.database).render_as_string()
        usual = _CLIENT | {"application_name": "memlane", "client_encoding": "utf8"}
        self.engine = create_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args={name: value for name, value in usual.items() if name not in url.query},
            pool_size=connections,
            pool_use_lifo=True,
            hide_parameters=True,
            use_native_hstore=False,
        )
        event.listen(self.engine, "connect", self._configure)

    def begin(self, connection: Connection, *, write: bool, durable: bool) -> None:
        """Every write is durable: a cache that has seen a revision must never meet another of the same number."""
        driver: Any = connection.connection.driver_connection
        driver.isolation_level = IsolationLevel.READ_COMMITTED if write else IsolationLevel.REPEATABLE_READ
        driver.read_only = not write

    def worth_repeating(self, error: BaseException) -> bool:
        return getattr(error, "sqlstate", None) in _RACES

    def scrub(self) -> bool:
        """Deleted rows stay in the server's files until it reuses their space."""
        return True

    def presence(self, on_erasure: Callable[[int], None]) -> AdvisoryPresence:
        return AdvisoryPresence(self.engine, on_erasure)

    def _configure(self, driver: psycopg.Connection[Any], _: object) -> None:
        started, oid, encoding, standby = driver.execute(_ABOUT).fetchall()[0]
        if encoding != "UTF8":
            raise StoreError(f"{self.name} has the encoding {encoding}, which would damage users' ids. Use UTF8.")
        if standby:
            raise StoreError(f"{self.name} is a standby, which may still show what was erased. Name the primary.")
        driver.execute("; ".join(f"SET {name} = '{value}'" for name, value in _SERVER.items()).encode())
        driver.commit()
        self.epoch = started, oid
