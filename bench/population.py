"""A store of many users beside a store of one: a cached user's delay, resident memory, and bytes for each message.

All but twenty users are copies, vectors included. Both stores are served at once and asked in turn.
"""

import argparse
import asyncio
import itertools
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from bench import load, speed
from tests.support import postgres
from tests.support.proxy import Client, memlane


async def measure(one: Client, many: Client, questions: list[str], users: int) -> None:
    async def side_by_side(name: str) -> None:
        for number, text in enumerate(itertools.islice(itertools.cycle(questions), 520)):
            await alone.send(one.url, load.name_of(0), text, "read")
            await among.send(many.url, load.name_of(0), text, "read")
            if number == 19:
                alone.summary(), among.summary()
        speed.report(name, {"one user": alone.summary(), f"{users} users": among.summary()})

    async with load.chats() as alone, load.chats() as among:
        await side_by_side("a cached user, with the cache empty")
        resident = [load.resident_mb(many)]
        visits = zip(map(load.name_of, range(users)), itertools.cycle(questions))
        for _ in range(5):
            await among.each(((many.url, *visit, "read") for visit in itertools.islice(visits, users // 5)), 1)
            resident.append(load.resident_mb(many))
        speed.report("each user's first request", among.summary())
        speed.report("resident MB, before and after each fifth of the users", resident)
        await side_by_side("a cached user, with the cache full")


def moved(folder: Path, server: postgres.Server) -> str:
    url, start = server.database(), time.perf_counter()
    memlane(folder, "move", url, patience=3600).check_returncode()
    speed.report("seconds to move", round(time.perf_counter() - start))
    return url


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path, help="a recall set")
    parser.add_argument("--users", type=int, default=10_000)
    parser.add_argument("--postgres", action="store_true", help="move both stores to a server of our own first")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        root, proxies = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        server = stack.enter_context(postgres.running()) if arguments.postgres else None
        for users in (1, arguments.users):
            load.populate(folder := root / str(users), arguments.set, users)
            size, url = (folder / "data" / "memlane.db").stat().st_size, moved(folder, server) if server else None
            size = postgres.execute(url, "SELECT pg_database_size(current_database())")[0][0] if url else size
            proxies.append(stack.enter_context(speed.serving(folder, database_url=url)))
        speed.report("bytes a message", round(size / (arguments.users * load.MESSAGES)))
        asyncio.run(measure(*proxies, speed.merged(arguments.set)[1], arguments.users))


if __name__ == "__main__":
    main()
