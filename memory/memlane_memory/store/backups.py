"""Copies a whole store as of one moment: to a backup file, or from SQLite to PostgreSQL.

Rows are copied as they are, so no master key is needed, and ids, receipts and queued jobs stay valid.
"""

import os
import shutil
from collections import Counter
from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection, Table, delete, func, insert, select, text

from memlane_memory.errors import StoreError
from memlane_memory.store import schema
from memlane_memory.store.backend import Node, hold, is_postgres
from memlane_memory.store.database import Database, converted
from memlane_memory.store.sqlite import FileLock, SqliteFile
from memlane_memory.store.upgrade import START_UP

_ROWS_AT_ONCE = 500


def back_up(source: Database, target: Path) -> None:
    """Writes a backup while others go on writing. The backup of either database is a SQLite file."""
    folder = target.with_name(f"{target.name}.unfinished")
    copied = folder / "memlane.db"
    try:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700)
        copied.touch(mode=0o600)

        if isinstance(source.backend, SqliteFile):
            with converted():
                source.backend.vacuum_into(copied)
        else:
            with closing(Database(folder)) as copy:
                _copy(source, copy)
                copy.backend.scrub()

        with copied.open("rb+") as stream:
            os.fsync(stream.fileno())
        copied.replace(target)
    except OSError as error:
        raise StoreError(f"Cannot write {target}: {error.strerror}.") from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def move(source: Database, target: Database) -> Counter[str]:
    """Copies a SQLite store into an empty database, and returns the number of rows in each table.

    The copy is one transaction: if it is stopped, the target is as empty as before.
    """
    assert isinstance(source.backend, SqliteFile)
    source_lock = FileLock(source.backend.path)
    target_presence = target.backend.presence(lambda _: None)
    try:
        with converted():
            source_lock.join(Node())
            if target_presence.look().ids:
                raise StoreError(f"Memlane is running on {target.backend.name}. Stop it first.")
        return _copy(source, target)
    finally:
        source_lock.leave()
        target_presence.leave()


def _copy(source: Database, target: Database) -> Counter[str]:
    counts = Counter[str]()
    with source.transaction(write=False) as reading, target.transaction(write=True) as writing:
        hold(writing, START_UP)
        tables = schema.metadata.sorted_tables
        for table in tables:
            if table is not schema.store_metadata and writing.execute(select(table).limit(1)).first():
                raise StoreError(f"{target.backend.name} already holds a store. Name an empty database.")

        writing.execute(delete(schema.store_metadata))
        for table in tables:
            query = select(table).order_by(*table.primary_key).execution_options(yield_per=_ROWS_AT_ONCE)
            for rows in reading.execute(query).mappings().partitions():
                writing.execute(insert(table), list(map(dict, rows)))
                counts[table.name] += len(rows)
            if table.autoincrement_column is not None:
                _continue_ids(writing, table, _last_id(reading, table))

        if is_postgres(writing):
            writing.exec_driver_sql(f"ANALYZE {', '.join(table.name for table in tables)}")
    return counts


def _last_id(connection: Connection, table: Table) -> int:
    """Returns the highest id that was ever given out, so that the id of an erased row is not used again."""
    if is_postgres(connection):
        query = "SELECT pg_sequence_last_value(pg_get_serial_sequence(:table, :column)::regclass)"
    else:
        query = "SELECT seq FROM sqlite_sequence WHERE name = :table"

    highest_stored = connection.scalar(select(func.max(table.autoincrement_column)))
    last_issued = connection.scalar(text(query), _names(table))
    return max(last_issued or 0, highest_stored or 0)


def _continue_ids(connection: Connection, table: Table, last: int) -> None:
    """Makes the table's new ids start after `last`."""
    if not last:
        return

    if is_postgres(connection):
        statements = ["SELECT setval(pg_get_serial_sequence(:table, :column), :last)"]
    else:
        statements = [
            "DELETE FROM sqlite_sequence WHERE name = :table",
            "INSERT INTO sqlite_sequence VALUES (:table, :last)",
        ]
    for statement in statements:
        connection.execute(text(statement), _names(table) | {"last": last})


def _names(table: Table) -> dict[str, object]:
    assert table.autoincrement_column is not None
    return {"table": table.name, "column": table.autoincrement_column.name}
