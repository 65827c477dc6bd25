"""A few named values about the store itself."""

import secrets

from sqlalchemy import Connection, bindparam, delete, insert, select

from memlane_memory.store.backend import hold
from memlane_memory.store.schema import store_metadata

ADDRESS = "address"
"""Where the running server listens, for commands on the same machine."""


_GET = select(store_metadata.c.value).where(store_metadata.c.name == bindparam("name"))


def get(connection: Connection, name: str) -> str | None:
    value: str | None = connection.scalar(_GET, {"name": name})
    return value


def put(connection: Connection, name: str, value: str) -> None:
    connection.execute(delete(store_metadata).where(store_metadata.c.name == name))
    connection.execute(insert(store_metadata).values(name=name, value=value))


def random_once(connection: Connection, name: str, size: int) -> str:
    """A value that the first process to ask makes up, and that all then share."""
    hold(connection, "fact", name)
    if not (value := get(connection, name)):
        put(connection, name, value := secrets.token_hex(size))
    return value
