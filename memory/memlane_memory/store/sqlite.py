"""A store in one file, served by one process."""

import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import filelock
from sqlalchemy import URL, Connection, create_engine, event

from memlane_memory.errors import StoreError
from memlane_memory.store.backend import Cluster, Node

_LOCK_WAIT = 2.0
"""Seconds for which a statement waits for a lock."""
_READER_WAIT = 0.03
"""Seconds for which a scrub waits for readers."""


class SqliteFile:
    shared = False
    epoch: object = None

    def __init__(self, path: Path, connections: int, *, create: bool, read_only: bool = False) -> None:
        self.path = path
        self.name = str(path)
        if not create and not path.is_file():
            raise StoreError(f"There is no store at {path}. Check MEMLANE_DATA_DIR.")

        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():
                path.touch(mode=0o600)
            _make_private(path)
        except OSError as error:
            raise StoreError(f"Cannot create {path}: {error.strerror}.") from error

        url = _read_only_url(path) if read_only else URL.create("sqlite", database=str(path))
        self.engine = create_engine(
            url,
            connect_args={"timeout": _LOCK_WAIT, "isolation_level": None},
            pool_size=connections,
            hide_parameters=True,
        )
        event.listen(self.engine, "connect", _configure)

    def begin(self, connection: Connection, *, write: bool, durable: bool) -> None:
        # Python's driver would begin too late, so it is told not to and the transaction begins here.
        driver: Any = connection.connection.driver_connection
        if write:
            driver.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        driver.execute("BEGIN IMMEDIATE" if write else "BEGIN")

    def worth_repeating(self, error: BaseException) -> bool:
        return False

    def scrub(self) -> bool:
        """Empties the write-ahead log, which still holds the pages of deleted rows. Writers wait meanwhile."""
        with self.engine.connect() as connection:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {_READER_WAIT * 1000:.0f}")
            try:
                was_blocked = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]
                return not was_blocked
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {_LOCK_WAIT * 1000:.0f}")

    def presence(self, on_erasure: Callable[[int], None]) -> "FileLock":
        return FileLock(self.path)

    def vacuum_into(self, target: Path) -> None:
        with self.engine.connect() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(target),))


class FileLock:
    """A lock on the file, held by the one process that runs the queue and embedded Chroma."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._cluster = Cluster()
        self._lock = filelock.FileLock(f"{path}.lock", thread_local=False)

    def join(self, node: Node) -> Cluster:
        try:
            self._lock.acquire(timeout=0)
        except filelock.Timeout:
            raise StoreError(
                f"Another Memlane is using {self._path}; stop it, or use another folder. "
                "Several processes need PostgreSQL."
            ) from None
        self._cluster = Cluster(frozenset([node.id]))
        return self._cluster

    def look(self) -> Cluster:
        return self._cluster

    def leave(self) -> None:
        self._lock.release()

    def is_taken(self) -> bool:
        try:
            with self._lock.acquire(timeout=0):
                return False
        except filelock.Timeout:
            return True


def _read_only_url(path: Path) -> URL:
    log = Path(f"{path}-wal")
    has_log = log.exists() and log.stat().st_size > 0
    # Without a log, SQLite would have to create one even to read, unless it is told that the file cannot change.
    options = {"mode": "ro"} if has_log else {"immutable": "1"}
    return URL.create("sqlite", database=path.absolute().as_uri(), query=options | {"uri": "true"})


def _make_private(database: Path) -> None:
    """Makes the file and its folder private to their owner.

    A folder that holds other things is left as it is, since it may be one that others need, such as /tmp.
    """
    folder = database.parent
    modes = {database: 0o600}
    if all(entry.name.startswith((database.name, "chroma")) for entry in folder.iterdir()):
        modes[folder] = 0o700

    for path, mode in modes.items():
        if path.stat().st_mode & 0o077:
            with suppress(PermissionError):
                path.chmod(mode)


def _configure(driver: sqlite3.Connection, _: object) -> None:
    for pragma in ("journal_mode = WAL", "secure_delete = ON", "foreign_keys = ON"):
        driver.execute(f"PRAGMA {pragma}")
