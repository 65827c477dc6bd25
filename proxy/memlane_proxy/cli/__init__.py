"""The `memlane` command. Each subcommand imports what it needs when it runs, so that the others start fast."""

import logging
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from memlane_config import SettingsError, load_settings
from memlane_proxy.cli import chat, keys

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.add_typer(keys.app, name="keys")
app.command()(chat.chat)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("memlane"))
        raise typer.Exit


@app.callback()
def memlane(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """An OpenAI-compatible proxy that gives any chatbot long-term memory of each user."""


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="Anything but loopback needs keyed mode.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8484,
) -> None:
    """Run the proxy."""
    settings = load_settings()
    logging.getLogger("memlane").setLevel(settings.log_level.upper())
    from memlane_proxy import server

    if sys.platform == "win32":
        from asyncio import run
    else:
        from uvloop import run
    run(server.serve(settings, host, port))


def main() -> None:
    # The matrices here are small, and BLAS threads that spin while they wait take the cores from the embedder.
    for name in ("OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    try:
        app()
    except Exception as error:
        from memlane_memory import MemlaneError

        if not isinstance(error, SettingsError | MemlaneError):
            raise
        sys.exit(f"memlane: {error}")
