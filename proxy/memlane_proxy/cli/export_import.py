"""`memlane import` and `export`."""

import os
import sys
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memlane_memory import Scope, StoreError
from memlane_proxy.cli.terminal import (
    AsJson,
    Owner,
    Shared,
    Space,
    Tenant,
    Yes,
    confirm,
    harmless,
    memory_of,
    print_json,
)

if TYPE_CHECKING:
    from rich.progress import Progress

    from memlane_proxy.client import Client

_REDRAW = 0.5


def import_file(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A zip, JSON or JSON Lines file.")],
    user: Owner = None,
    shared: Shared = None,
    tenant: Tenant = "default",
    space: Space = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check the file.")] = False,
    skip_bad: Annotated[bool, typer.Option("--skip-bad", help="Import the good records of a faulty file.")] = False,
    distil: Annotated[bool, typer.Option("--distil", help="Have the LLM read it too. This costs tokens.")] = False,
    model: Annotated[
        str | None, typer.Option(help="For --distil, which sends OPENAI_API_KEY as the provider key.")
    ] = None,
    person: Annotated[
        str | None, typer.Option(help="Whose records to take from a file of several people's, by their id in it.")
    ] = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Import an export of ChatGPT, Claude, Open WebUI, mem0, OpenMemory or Memlane, or JSON Lines."""
    with memory_of(tenant, user, space, shared) as memory:
        if distil and not dry_run:
            estimate = _sent(memory, file, dry_run=True, person=person)["found"]["distilling_tokens"]
            confirm(f"Distilling it takes up to about {estimate:,} tokens. Go on?", yes)
        key = os.environ.get("OPENAI_API_KEY") if distil else None
        result = _sent(
            memory,
            file,
            dry_run=dry_run,
            skip_bad=skip_bad,
            distil=distil,
            model=model,
            provider_key=key,
            person=person,
        )
    for fault in result["found"]["faults"]:
        typer.echo(f"Bad record, {harmless(fault)}.", err=True)
    for name, label in (("unread", "Not read"), ("people", "People in the file")):
        if some := result["found"].get(name):
            typer.echo(f"{label}: {harmless(', '.join(some))}.", err=True)
    if as_json:
        return print_json(result)
    shown = result.get("imported") or {name: count for name, count in result["found"].items() if isinstance(count, int)}
    return print(
        f"{'Found' if dry_run else 'Imported'}: "
        + ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in shown.items())
        + "."
    )


def export(
    user: Owner = None,
    shared: Shared = None,
    out: Annotated[Path | None, typer.Option(dir_okay=False, help="A new file; by default standard output.")] = None,
    tenant: Tenant = "default",
    space: Space = "",
    _: Annotated[bool, typer.Option("--json", help="An export is always JSON Lines.")] = False,
) -> None:
    """Write all of a user's memory as JSON Lines, which `import` reads."""
    with closing(_exported(tenant, user, space, shared)) as exported:
        lines = chain(list(islice(exported, 1)), exported)  # No file is made for an export that cannot begin.
        if out is None:
            sys.stdout.buffer.writelines(lines)
            return
        try:
            out.touch(0o600, exist_ok=False)
            with out.open("wb") as stream:
                stream.writelines(lines)
        except OSError as error:
            sys.exit(f"memlane: Cannot write {out}: {error.strerror}.")


def _exported(tenant: str, user: str | None, space: str, shared: str | None) -> Generator[bytes, None, None]:
    from memlane_proxy.cli.connection import read_directly

    with ExitStack() as stack:
        try:
            memory = stack.enter_context(memory_of(tenant, user, space, shared))
        except StoreError as error:
            scope = (
                Scope.shared(shared, tenant=tenant) if shared else Scope(tenant=tenant, user=user or "", space=space)
            )
            yield from read_directly(scope, error)
        else:
            yield from (f"{line}\n".encode() for line in memory.export())


def _sent(memory: "Client", file: Path, **options: Any) -> dict[str, Any]:
    from rich.console import Console
    from rich.progress import Progress

    def chunks() -> Iterator[bytes]:
        with file.open("rb") as stream:
            while chunk := stream.read(2**20):
                progress.advance(task, len(chunk))
                yield chunk
        progress.reset(task, description="Checking", start=False)

    result: dict[str, Any] = {}
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task("Reading", total=file.stat().st_size)
        for event in memory.import_file(chunks(), **options):
            if "done" in event:
                progress.start_task(task)
                progress.update(task, description="Storing", completed=event["done"], total=event["of"])
            else:
                result |= event
        if "imported" in result:
            progress.update(task, description="Stored", completed=1, total=1)
            _wait_for_recall(memory, progress)
    return result


def _wait_for_recall(memory: "Client", progress: "Progress") -> None:
    by_words, by_meaning = (progress.add_task(f"Recall by {what}", total=None) for what in ("words", "meaning"))
    most = {by_words: 1, by_meaning: 1}
    with ThreadPoolExecutor(1) as waiting:
        flushed = waiting.submit(memory.flush)
        while not wait([flushed], _REDRAW).done or flushed.result().pending:
            flushed = waiting.submit(memory.flush) if flushed.done() else flushed
            left = memory.import_progress()
            for task, count in ((by_words, left.to_index), (by_meaning, left.to_embed)):
                most[task] = max(most[task], count)
                progress.update(task, total=most[task], completed=most[task] - count)
