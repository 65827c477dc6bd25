"""Membership on PostgreSQL, as advisory locks on a connection of its own, which the server drops when a process dies.

Each lock is a pair of numbers: what is said, and its value.
"""

import threading
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from sqlalchemy import Engine

from memlane_memory.errors import StoreError
from memlane_memory.store.cluster import ERASURES, Cluster, Node

_LOCKS = """
    SELECT classid::bigint, objid::bigint FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 2 AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


class AdvisoryPresence:
    def __init__(self, engine: Engine, on_erasure: Callable[[int], None]) -> None:
        self._engine, self._on_erasure = engine, on_erasure
        self._node: Node | None = None
        self._driver: psycopg.Connection[Any] | None = None
        self._schema = ""
        self._busy = threading.RLock()

    def join(self, node: Node) -> Cluster:
        self._node = node
        return self.look()

    def look(self) -> Cluster:
        """Joins again if the connection was lost."""
        with self._busy, self._dropped_on_failure():
            driver = self._driver or self._connect()
            said = self._said(driver)
            for notice in driver.notifies(timeout=0):
                if notice.payload.isdecimal():
                    self._on_erasure(int(notice.payload))
            ids, workers, distillers = (said[self._topic(name)] for name in ("member", "worker", "distiller"))
            return Cluster(frozenset(ids), bool(workers), bool(distillers))

    def leave(self) -> None:
        self._node = None
        with self._busy:
            self._disconnect()

    def _connect(self) -> psycopg.Connection[Any]:
        pooled = self._engine.raw_connection()
        driver = pooled.driver_connection
        assert isinstance(driver, psycopg.Connection)
        pooled.detach()
        self._driver, self._pooled, driver.autocommit = driver, pooled, True
        self._schema = driver.execute("SELECT current_schema()").fetchall()[0][0]
        if node := self._node:
            # Of two that start at once, at least one sees the other, since each speaks before it looks.
            self._say(driver, {name: _number(value) for name, value in node.terms.items()})
            said = self._said(driver)
            if disputed := [name for name in node.terms if len(said[self._topic(name)]) > 1]:
                raise StoreError(
                    f"Another Memlane is running on this database with different {' and '.join(disputed)}. "
                    "Give all the same settings; to change these, stop them all first."
                )
            roles = {"member": True, "worker": node.worker, "distiller": node.distils}
            self._say(driver, {name: node.id for name, has in roles.items() if has})
            driver.execute(f"LISTEN {ERASURES}")
        return driver

    def _say(self, driver: psycopg.Connection[Any], values: dict[str, int]) -> None:
        for name, value in values.items():
            driver.execute("SELECT pg_advisory_lock_shared(%s::int, %s::int)", (self._topic(name), value))

    def _said(self, driver: psycopg.Connection[Any]) -> dict[int, set[int]]:
        said = defaultdict(set)
        for topic, value in driver.execute(_LOCKS):
            said[topic].add(value)
        return said

    def _topic(self, name: str) -> int:
        return _number(f"memlane {self._schema} {name}")

    def _disconnect(self) -> None:
        if driver := self._driver:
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
    return zlib.crc32(text.encode()) >> 1
