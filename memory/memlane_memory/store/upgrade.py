"""Brings a database to the current format."""

from pathlib import Path

from sqlalchemy import Connection, inspect

from memlane_memory.errors import StoreError
from memlane_memory.store.backend import hold, is_postgres
from memlane_memory.store.schema import metadata

_MIGRATIONS = Path(__file__).parent / "migrations"
START_UP = "start-up"
"""The lock that a process holds while it changes the store as a whole."""


def is_current(connection: Connection, name: str) -> bool:
    """Whether the database has the current format. Raises StoreError if it is newer, or is another program's."""
    migrations = (_MIGRATIONS / "versions").glob("[0-9]*.py")
    known_versions = sorted(path.name.partition("_")[0] for path in migrations)

    tables = set(inspect(connection).get_table_names())
    version = None
    if "alembic_version" in tables:
        version = connection.exec_driver_sql("SELECT * FROM alembic_version").scalar()

    if version and {"scopes", "passages"} <= tables:
        if version not in known_versions:
            raise StoreError(f"{name} was written by a newer Memlane (format {version}). Upgrade to open it.")
        return bool(version == known_versions[-1])

    needed = set(metadata.tables)
    if version:
        needed.add("alembic_version")
    taken = sorted(tables & needed)
    if taken:
        raise StoreError(f"{name} holds another program's table {taken[0]}. Give Memlane a database of its own.")
    return False


def upgrade(connection: Connection, name: str) -> None:
    # Alembic is imported late because most start-ups do not need it.
    from alembic import command
    from alembic.config import Config

    if is_postgres(connection):
        connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
    hold(connection, START_UP)

    # Another process may have upgraded the database while this one waited for the lock.
    if not is_current(connection, name):
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, "head")
