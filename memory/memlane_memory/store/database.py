"""Connections, transactions and migrations."""

import asyncio
import os
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import filelock
from sqlalchemy import Connection, create_engine, event, inspect, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from memlane_memory.errors import StoreError
from memlane_memory.store.codec import Keyring

T = TypeVar("T")
MIGRATIONS = Path(__file__).parent / "migrations"
_READERS = 4
_LOCK_WAIT = 2.0


class Database:
    """Runs functions of a connection off the event loop: reads side by side, writes one at a time."""

    def __init__(
        self, folder: Path, url: str | None = None, keyring: Keyring | None = None, *, create: bool = True
    ) -> None:
        self.path = _sqlite_path(url) if url else folder / "memlane.db"
        if not create and not self.path.is_file():
            raise StoreError(f"There is no store at {self.path}. Check MEMLANE_DATA_DIR.")
        self.lock = filelock.FileLock(f"{self.path}.lock", thread_local=False)
        """Held by the one process that runs the queue and Chroma."""
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self.path.exists():
                self.path.touch(mode=0o600)
            _make_private(self.path)
        except OSError as error:
            raise StoreError(f"Cannot create {self.path}: {error.strerror}.") from error
        self._engine = create_engine(
            make_url("sqlite://").set(database=str(self.path)),
            connect_args={"timeout": _LOCK_WAIT, "isolation_level": None},
            pool_size=_READERS + 2,
            hide_parameters=True,
            execution_options={"keyring": keyring or Keyring()},
        )
        event.listen(self._engine, "connect", _configure)
        self._readers = ThreadPoolExecutor(_READERS, "memlane-read")
        self._writer = ThreadPoolExecutor(1, "memlane-write")
        self._migrate()

    async def read(self, work: Callable[[Connection], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._readers, self._run, work, False, False)

    async def write(self, work: Callable[[Connection], T], *, durable: bool = False) -> T:
        """A `durable` write survives a power cut. Work that the queue would simply redo need not."""
        return await asyncio.get_running_loop().run_in_executor(self._writer, self._run, work, True, durable)

    async def scrub(self) -> None:
        """Empty the write-ahead log, which still holds the pages of deleted rows."""

        def truncate() -> None:
            with _converted(), self._engine.connect() as connection:
                if all(connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0] for _ in range(5)):
                    raise StoreError("The rows are deleted, but a reader keeps them in the database's log. Try again.")

        await asyncio.get_running_loop().run_in_executor(self._writer, truncate)

    def in_use(self) -> bool:
        try:
            with self.lock.acquire(timeout=0):
                return False
        except filelock.Timeout:
            return True

    def copy_to(self, target: Path) -> None:
        """As of one moment, while others go on writing. Free pages are left out."""
        partial = target.with_name(f"{target.name}.partial")
        try:
            partial.unlink(missing_ok=True)
            partial.touch(mode=0o600)
            with _converted(), self._engine.connect() as connection:
                connection.exec_driver_sql("VACUUM INTO ?", (str(partial),))
            with partial.open("rb+") as stream:
                os.fsync(stream.fileno())
            partial.replace(target)
        except OSError as error:
            raise StoreError(f"Cannot write {target}: {error.strerror}.") from error
        finally:
            with suppress(OSError):
                partial.unlink()

    def close(self) -> None:
        self._writer.shutdown()
        self._readers.shutdown(cancel_futures=True)
        self._engine.dispose()

    @contextmanager
    def transaction(self, *, write: bool, durable: bool = True) -> Iterator[Connection]:
        with _converted(), self._engine.begin() as connection:
            # Python's driver would begin too late, so it is told not to and the transaction begins here.
            driver: Any = connection.connection.driver_connection
            if write:
                driver.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            driver.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection

    def _run(self, work: Callable[[Connection], T], write: bool, durable: bool) -> T:
        with self.transaction(write=write, durable=durable) as connection:
            return work(connection)

    def _migrate(self) -> None:
        known = sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
        with self.transaction(write=False) as connection:
            stamped = inspect(connection).has_table("alembic_version")
            version = connection.exec_driver_sql("SELECT * FROM alembic_version").scalar() if stamped else None
        if version == known[-1]:
            return
        if version and version not in known:
            raise StoreError(f"{self.path} was written by a newer Memlane (format {version}). Upgrade to open it.")
        # Alembic is imported late because most start-ups do not need it.
        from alembic import command
        from alembic.config import Config

        with self.transaction(write=True) as connection:
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, "head")


def _make_private(database: Path) -> None:
    """The folder too, unless it holds other things: then it may be one that others need, such as /tmp."""
    ours = all(each.name.startswith((database.name, "chroma")) for each in database.parent.iterdir())
    for path, mode in ((database, 0o600), *([(database.parent, 0o700)] if ours else [])):
        if path.stat().st_mode & 0o077:
            with suppress(PermissionError):
                path.chmod(mode)


def _sqlite_path(url: str) -> Path:
    try:
        parsed = make_url(url)
    except ArgumentError:
        raise StoreError("The database URL cannot be read; it should look like sqlite:///memlane.db.") from None
    if parsed.get_backend_name() != "sqlite" or parsed.database in (None, "", ":memory:"):
        raise StoreError("The database URL must name a SQLite file, as in sqlite:///memlane.db.")
    return Path(str(parsed.database))


def _configure(driver: sqlite3.Connection, _: object) -> None:
    for pragma in ("journal_mode = WAL", "secure_delete = ON", "foreign_keys = ON"):
        driver.execute(f"PRAGMA {pragma}")


@contextmanager
def _converted() -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, sqlite3.Error) as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        raise StoreError(f"The database failed: {cause}.") from error
