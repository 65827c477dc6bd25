"""Options and output that the commands share."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from memlane_memory.for_proxy.helpers import Pattern

if TYPE_CHECKING:
    from memlane_proxy.client import Client

Owner = Annotated[str | None, typer.Option("--user", help="Whose memory.")]
Shared = Annotated[str | None, typer.Option(help="A shared memory, in place of a user's.")]
Tenant = Annotated[str, typer.Option(help="The user's tenant.")]
Space = Annotated[str, typer.Option(help="One of the user's spaces.", show_default=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]

_CONTROL = Pattern(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@contextmanager
def memory_of(tenant: str, user: str | None, space: str, shared: str | None = None) -> Iterator["Client"]:
    from memlane_proxy.cli.connection import connected

    if (user is None) == (shared is None):
        raise typer.BadParameter("Give either --user or --shared.")
    with connected(tenant, user, space) as client:
        yield client if shared is None else client.shared(shared)


def harmless(text: str) -> str:
    """Remembered text must not steer the terminal."""
    return _CONTROL.sub("", text)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(name, overflow="fold") for name in columns), box=None)
    for row in rows:
        table.add_row(*(harmless(str(cell)) for cell in row))
    Console(markup=False, emoji=False, highlight=False).print(table if table.row_count else if_empty)


def confirm(question: str, yes: bool) -> None:
    if not yes:
        print(harmless(question), "[y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            sys.exit("memlane: Nothing was changed. --yes answers for you.")
