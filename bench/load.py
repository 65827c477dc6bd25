"""What the load benchmarks share: a store of many users, and a client that keeps many requests under way."""

import asyncio
import itertools
import shutil
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median, quantiles

import aiohttp
import psutil
from sqlalchemy import Text, cast, func, insert, literal, select

from bench import speed
from memlane_memory.store import schema
from memlane_memory.store.database import Database
from tests.support.proxy import Client, user
from tests.support.upstream import DONE

ORIGINALS = 20
MESSAGES = 100
_COPIED = (schema.scopes, schema.conversations, schema.messages, schema.passages, schema.items, schema.evidence)
_numbers = itertools.count()


def name_of(number: int) -> str:
    return f"user-{number // ORIGINALS}-{number % ORIGINALS}"


def populate(folder: Path, source: Path, users: int) -> None:
    """Each user has 100 messages of a recall set. Twenty are imported, and the rest are copies of their rows."""
    said = [message for each in speed.merged(source)[0] for message in each["messages"]]
    folder.mkdir(exist_ok=True)
    with speed.serving(folder) as proxy:
        for number in range(min(users, ORIGINALS)):
            starts = range(number * MESSAGES, (number + 1) * MESSAGES, 20)
            speed.load(proxy, [{"id": str(at), "messages": said[at : at + 20]} for at in starts], name_of(number))
    with closing(Database(folder / "data")) as database, database.transaction(write=True) as connection:
        last = max(connection.scalar(select(func.max(table.c.id))) or 0 for table in _COPIED)
        for copy, table in itertools.product(range(1, users // ORIGINALS), _COPIED):
            shifted = {c.name: c + copy * last if c.name == "id" or c.name.endswith("_id") else c for c in table.c}
            if table is schema.scopes:
                shifted["user"] = literal(f"user-{copy}-") + cast(table.c.id - 1, Text)
            connection.execute(
                insert(table).from_select(list(shifted), select(*shifted.values()).where(table.c.id <= last))
            )


def copy_of(folder: Path, target: Path) -> Path:
    return Path(shutil.copytree(folder, target))


def resident_mb(proxy: Client) -> int:
    return round(psutil.Process(proxy.process.pid).memory_info().rss / 2**20)


def peak_mb(proxy: Client) -> int:
    status = Path(f"/proc/{proxy.process.pid}/status").read_text()
    return round(int(status.partition("VmHWM:")[2].split()[0]) / 1024)


@dataclass
class Chats:
    """Streamed requests, none of them asked twice, and what came of them."""

    session: aiohttp.ClientSession
    statuses: Counter[str] = field(default_factory=Counter)
    milliseconds: list[float] = field(default_factory=list)

    async def send(self, url: str, name: str, text: str, mode: str = "on") -> None:
        body = {"model": "m", "stream": True, "messages": [user(f"{text} ({next(_numbers)})")]}
        start, headers = time.perf_counter(), {"X-Memory-User": name, "X-Memory-Mode": mode}
        try:
            async with self.session.post(f"{url}/v1/chat/completions", json=body, headers=headers) as response:
                whole = (await response.read()).endswith(DONE)
        except (aiohttp.ClientError, TimeoutError):
            whole = False
        status = response.headers["x-memory-status"] if whole else "ERROR"
        by_words = status.endswith("; embedder=overloaded") and status.count("=") == 1
        self.statuses["by words alone" if by_words else "degraded" if "=" in status else status] += 1
        self.milliseconds.append(1000 * (time.perf_counter() - start))

    async def each(
        self, requests: Iterator[Sequence[str]], at_once: int, going: Callable[[], bool] = lambda: True
    ) -> None:
        async def one_by_one() -> None:
            while going() and (request := next(requests, None)):
                await self.send(*request)

        await asyncio.gather(*(one_by_one() for _ in range(at_once)))

    def summary(self) -> dict[str, object]:
        """Of those since the last one."""
        found = {"p50": round(median(self.milliseconds), 1), "p99": round(quantiles(self.milliseconds, n=100)[98], 1)}
        statuses, self.statuses, self.milliseconds = self.statuses, Counter(), []
        return found | dict(statuses)


@asynccontextmanager
async def chats() -> AsyncIterator[Chats]:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        yield Chats(session)
