"""A few named values about the store itself."""

from sqlalchemy import Connection, delete, insert, select

from memlane_memory.store.schema import facts

ADDRESS = "address"
"""Where the running server listens, for commands on the same machine."""


def get(connection: Connection, name: str) -> str | None:
    value: str | None = connection.scalar(select(facts.c.value).where(facts.c.name == name))
    return value


def put(connection: Connection, name: str, value: str) -> None:
    connection.execute(delete(facts).where(facts.c.name == name))
    connection.execute(insert(facts).values(name=name, value=value))
