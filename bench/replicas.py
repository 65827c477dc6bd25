"""One replica on PostgreSQL beside two, and beside SQLite: delay, rate, and the database's work for each request.

With two, each user alternates between them. The server runs on the same cores, with its default settings.
"""

import argparse
import asyncio
import itertools
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from bench import load, speed
from tests.support import postgres
from tests.support.proxy import Client, memlane

_USERS = 199
_SECONDS = 12
_WORK = """
    SELECT sum(calls) FILTER (WHERE query LIKE 'BEGIN%'), sum(calls) FILTER (WHERE query !~ '^(BEGIN|COMMIT)'),
        sum(total_exec_time), sum(wal_bytes) / 1000 FROM pg_stat_statements WHERE toplevel
"""


def work(url: str | None, per: float) -> dict[str, float]:
    """Since the last call."""
    if not url:
        return {}
    totals = postgres.execute(url, _WORK)[0]
    postgres.execute(url, "SELECT pg_stat_statements_reset()")
    names = ("transactions", "statements", "ms executing", "kB of log")
    return {name: round(float(total or 0) / per, 2) for name, total in zip(names, totals, strict=True)}


async def measure(name: str, proxies: Sequence[Client], said: list[str], url: str | None) -> None:
    people = itertools.cycle(map(load.name_of, range(_USERS)))
    requests = zip(itertools.cycle(proxy.url for proxy in proxies), people, itertools.cycle(said))
    async with load.chats() as chats:
        await chats.each(((*each, "read") for each in itertools.islice(requests, 2 * _USERS)), 2)
        chats.summary(), work(url, 1)
        await asyncio.sleep(5)
        speed.report(f"{name}, an idle second", work(url, 5))
        for mode, at_once in (("read", 1), ("read", 8), ("on", 8)):
            start = time.monotonic()
            await chats.each(((*each, mode) for each in requests), at_once, lambda: time.monotonic() < start + _SECONDS)  # noqa: B023
            # What was left for the queue counts too.
            while proxies[0].api("GET", "/queue")["lanes"]:
                await asyncio.sleep(0.25)
            count = len(chats.milliseconds)
            found = {"a second": round(count / (time.monotonic() - start))} | chats.summary() | work(url, count)
            speed.report(f"{name}, mode {mode}, {at_once} at a time", found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path, help="a recall set")
    source = parser.parse_args().set
    said = [message["content"] for each in speed.merged(source)[0] for message in each["messages"]]
    with (
        tempfile.TemporaryDirectory() as name,
        postgres.running(shared_preload_libraries="pg_stat_statements") as server,
    ):
        postgres.execute(server.url(), "CREATE EXTENSION pg_stat_statements")
        load.populate(store := Path(name, "store"), source, 1000)
        for label, count in (("SQLite", 1), ("one replica", 1), ("two replicas", 2)):
            folder, url = load.copy_of(store, Path(name, label)), None if label == "SQLite" else server.database()
            if url:
                memlane(folder, "move", url).check_returncode()
            with ExitStack() as stack:
                proxies = [stack.enter_context(speed.serving(folder, database_url=url)) for _ in range(count)]
                asyncio.run(measure(label, proxies, said, url and server.url()))


if __name__ == "__main__":
    main()
