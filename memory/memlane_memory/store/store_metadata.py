"""A few named values about the store itself."""

import secrets

from sqlalchemy import Connection, bindparam, delete, insert, select

from memlane_memory.store.backend import hold
from memlane_memory.store.schema import store_metadata

ADDRESS = "address"
"""The name of the value that says where the running server listens, for commands on the same machine."""

_GET = select(store_metadata.c.value).where(store_metadata.c.name == bindparam("name"))


def get(connection: Connection, name: str) -> str | None:
    value: str | None = connection.scalar(_GET, {"name": name})
    return value


def put(connection: Connection, name: str, value: str) -> None:
    connection.execute(delete(store_metadata).where(store_metadata.c.name == name))
    connection.execute(insert(store_metadata).values(name=name, value=value))


def random_once(connection: Connection, name: str, size: int) -> str:
    """Returns a random value of `size` bytes, in hex. The first process to ask makes it up, and all then share it."""
    hold(connection, "fact", name)
    value = get(connection, name)
    if not value:
        value = secrets.token_hex(size)
        put(connection, name, value)
    return value
