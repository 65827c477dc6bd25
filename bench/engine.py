"""The engine with recall sets loaded, for benchmarks that need no server."""

import argparse
import re
import shelve
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from bench.replayed import RecordedFindings
from bench.sets import User
from memlane_memory import Embedder, Memory, OnnxEmbedder, Options, Scope
from memlane_memory.protocols import Floats
from memlane_memory.values.chats import digest
from memlane_memory.values.options import COMPONENTS

PATIENT = 60
"""A recall deadline that a busy machine cannot miss."""
TODAY = datetime(2026, 12, 30, 12, tzinfo=UTC)


class _Today:
    def __init__(self) -> None:
        self._offset = TODAY.timestamp() - time.time()

    def now(self) -> float:
        return time.time() + self._offset


class Remembering:
    """Keeps an embedder's vectors in a file, since embedding is most of a run's time."""

    def __init__(self, embedder: Embedder, shelf: shelve.Shelf[Floats]) -> None:
        self._embedder, self._shelf, self.identity = embedder, shelf, embedder.identity

    async def embed(self, texts: Sequence[str], *, query: bool) -> Floats:
        keys = [digest(self.identity, str(query), text) for text in texts]
        if new := {key: text for key, text in zip(keys, texts, strict=True) if key not in self._shelf}:
            self._shelf.update(zip(new, await self._embedder.embed(list(new.values()), query=query), strict=True))
        return np.stack([self._shelf[key] for key in keys])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sets", nargs="+", type=Path, help="recall sets, as JSON or gzipped JSON")
    parser.add_argument("--store", type=Path, help="a folder in which to keep the imported histories between runs")
    add_embedder_arguments(parser)


def add_embedder_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--embedder", default="multilingual", help="a preset, a hub name or a folder")
    parser.add_argument("--vectors", type=Path, help="a file in which to keep vectors between runs")


@asynccontextmanager
async def embedder_of(arguments: argparse.Namespace) -> AsyncIterator[Embedder]:
    with tempfile.TemporaryDirectory() as folder, shelve.open(str(arguments.vectors or f"{folder}/vectors")) as shelf:
        yield Remembering(OnnxEmbedder(arguments.embedder), shelf)


def scope_of(user: User) -> Scope:
    return Scope(tenant=re.sub(r"\W+", "-", user.set_name), user=user.id)


@asynccontextmanager
async def loaded(users: Sequence[User], embedder: Embedder, kept: Path | None = None) -> AsyncIterator[Memory]:
    """Yields an engine that holds these users' histories, on the day on which the lives' requests are made."""
    async with imported(users, embedder, kept) as folder, opened(folder, embedder) as memory:
        yield memory


def opened(folder: Path, embedder: Embedder, components: frozenset[str] = COMPONENTS) -> Memory:
    options = Options(recall_deadline=PATIENT, components=components, extraction_daily_tokens_per_user=10**9)
    return Memory(folder, embedder=embedder, clock=_Today(), options=options)


@asynccontextmanager
async def imported(users: Sequence[User], embedder: Embedder, kept: Path | None = None) -> AsyncIterator[Path]:
    """Yields a data folder that holds these users' histories, with any recorded findings replayed."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = kept or Path(temporary)
        async with opened(folder, embedder) as memory:
            for user in users:
                if not await memory._loader.fresh(scope_of(user), 0):
                    model = RecordedFindings(user.conversations, user.recorded) if user.recorded else None
                    await (await memory.begin_import(scope_of(user))).conversations(user.conversations, model=model)
                if (await memory.flush(scope_of(user), timeout=3600)).failed:
                    raise SystemExit(f"The history of {user.id} could not be indexed.")
        yield folder
