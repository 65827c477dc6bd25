"""`memlane backup` and `move`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memlane_config import load_settings
from memlane_config.values import revealed

if TYPE_CHECKING:
    from memlane_memory.store.database import Database


def backup(file: Annotated[Path, typer.Argument(dir_okay=False, help="A new file.")]) -> None:
    """Copy the store as of this moment, also while it is served. To restore, name it `memlane.db` in a new folder."""
    from memlane_memory.store import copying

    if file.exists():
        sys.exit(f"memlane: {file} exists; name a new file.")
    with closing(_store()) as database:
        copying.back_up(database, file)
    print(f"Wrote {file}, {file.stat().st_size / 1e6:.1f} MB.")


def move(
    url: Annotated[str, typer.Argument(help="Of an empty PostgreSQL database. PGPASSWORD can hold its password.")],
) -> None:
    """Copy the SQLite store, with its keys and queue, into PostgreSQL. Stop the proxy first. The file is kept."""
    from memlane_memory.store import copying
    from memlane_memory.store.database import Database

    with closing(_store()) as source:
        if source.backend.shared:
            sys.exit("memlane: MEMLANE_DATABASE_URL already names PostgreSQL. Set it only after the move.")
        if not url.startswith("postgres"):
            sys.exit("memlane: The URL should look like postgresql://user@host/database.")
        with closing(Database(Path(), url)) as target:
            counts = copying.move(source, target)
    moved = ", ".join(f"{counts[name]:,} {name}" for name in ("messages", "items", "keys", "jobs"))
    print(f"Copied {moved} to {target.backend.name}. Now set MEMLANE_DATABASE_URL to it.")
    print(f"Erasure will no longer reach {source.backend.name} or chroma/: delete them once you have checked the move.")


def _store() -> "Database":
    from memlane_memory.store.database import Database

    settings = load_settings()
    return Database(settings.data_dir, revealed(settings.database_url), create=False)
