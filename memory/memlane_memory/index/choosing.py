"""Which vector index a store gets."""

from functools import partial
from pathlib import Path

from sqlalchemy import Connection

from memlane_memory.index.chroma import ChromaIndex, Collections
from memlane_memory.index.chroma_folder import ChromaFolder
from memlane_memory.index.nearest import ExactIndex, VectorIndex
from memlane_memory.options import Options
from memlane_memory.store import removals, scopes, store_metadata
from memlane_memory.store.database import Database


def vector_index(database: Database, folder: Path, embedder: str, options: Options) -> VectorIndex:
    def ledger(scope_id: int, since: int) -> tuple[int, list[int]] | None:
        def read(connection: Connection) -> tuple[int, list[int]] | None:
            tx = scopes.by_id(connection, scope_id)
            return (tx.revision, removals.since(tx, since)["passages"]) if tx and since >= tx.pruned_to else None

        return database.run(read)

    collections: Collections = ChromaFolder(folder / "chroma")
    if options.chroma_url:
        from memlane_memory.index.chroma_server import ChromaServer

        store_id = partial(store_metadata.random_once, name="store id", size=6)
        collections = ChromaServer(options.chroma_url, partial(database.run, store_id, write=True, durable=True))
    elif database.backend.shared:
        # One replica could neither share another's folder nor erase from it.
        return ExactIndex()
    return ChromaIndex(collections, ledger, embedder, options.exact_search_limit)
