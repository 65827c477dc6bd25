"""`memlane keys`. It writes to the database directly, and a running server notices within a second."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from memlane_config import load_settings
from memlane_config.values import revealed
from memlane_proxy.cli.terminal import AsJson, print_json, print_table

if TYPE_CHECKING:
    from sqlalchemy import Connection

app = typer.Typer(no_args_is_help=True, help="Create, list and revoke keys.")


@app.command()
def create(
    tenant: Annotated[str, typer.Option(help="Whose users the key reaches. Open mode's memory is in `default`.")],
    user: Annotated[str | None, typer.Option(help="Bind the key to one user.")] = None,
    role: Annotated[Literal["chat", "manage", "admin"], typer.Option(help="What the key may do.")] = "manage",
) -> None:
    """Issue a key and print it, once. The first key ends open mode for good."""
    from memlane_memory.store import keys

    secret = keys.new_secret()
    with _transaction() as connection:
        first = not keys.any_issued(connection)
        key = keys.add(connection, secret, tenant, user, role, time.time())
    notice = " From now on every request needs a key." if first else ""
    typer.echo(f"Created {key.id} with the role {role}.{notice} The key is shown only this once:", err=True)
    typer.echo(secret)


@app.command("list")
def list_keys(as_json: AsJson = False) -> None:
    """List the keys, without their secrets."""
    from memlane_memory.store import keys

    with _transaction() as connection:
        listed = keys.listed(connection)
    if as_json:
        return print_json(list(map(vars, listed)))
    rows = (
        (key.id, key.tenant, key.user or "", key.role, _day(key.created_at), _day(key.revoked_at)) for key in listed
    )
    return print_table(
        ("id", "tenant", "user", "role", "created", "revoked"), rows, "There are no keys: this is open mode."
    )


@app.command()
def revoke(key: Annotated[str, typer.Argument(help="The key's id from `list`, or the key itself.")]) -> None:
    """Revoke a key."""
    from memlane_memory import InvalidInput
    from memlane_memory.store import keys

    with _transaction() as connection:
        known = keys.with_hash(connection, keys.hash_of(key))
        revoked = keys.revoke(connection, known.id if known else key, time.time())
    if revoked is None:
        raise InvalidInput("There is no such key; `memlane keys list` shows their ids.")
    typer.echo(f"Revoked {revoked.id}.")


@contextmanager
def _transaction() -> Iterator["Connection"]:
    from memlane_memory.store.database import Database

    settings = load_settings()
    database = Database(settings.data_dir, revealed(settings.database_url))
    with closing(database), database.transaction(write=True) as connection:
        yield connection


def _day(moment: float | None) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d}" if moment else ""
