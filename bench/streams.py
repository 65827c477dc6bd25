"""Many streams open at once on one process, each of another user, with recall and learning on.

The upstream sends each stream two words a second. It ends them all together, five seconds after the last began.
"""

import argparse
import asyncio
import resource
import tempfile
import time
from contextlib import closing
from pathlib import Path

from aiohttp import web

from bench import load, speed
from memlane_memory.store.database import Database
from tests.support.proxy import Client
from tests.support.upstream import DONE, chunk, stream


async def run(proxy: Client, questions: list[str], count: int, seconds: float) -> None:
    async def answer(request: web.Request) -> web.StreamResponse:
        began.append(time.monotonic())
        response = await stream(request)
        while (len(began) < count or time.monotonic() < began[-1] + 5) and time.monotonic() < began[0] + 120:
            await response.write(chunk({"content": "word "}))
            await asyncio.sleep(0.5)
        open_at_the_end.append(len(began))
        await response.write(chunk(finish="stop") + DONE)
        return response

    async def one(number: int) -> None:
        await asyncio.sleep(seconds * number / count)
        await chats.send(proxy.url, load.name_of(number), questions[number % len(questions)])

    began: list[float] = []
    open_at_the_end: list[int] = []
    proxy.upstream.reply, before = answer, turns(proxy)
    start = time.monotonic()
    async with load.chats() as chats:
        await asyncio.gather(*map(one, range(count)))
    end = time.monotonic() + 60  # A reply may go out before its turn is stored.
    while turns(proxy) - before < count and time.monotonic() < end:
        await asyncio.sleep(1)
    found = {"open at once": open_at_the_end[0], "stored": turns(proxy) - before, "peak MB": load.peak_mb(proxy)}
    found["seconds until the last was open"] = round(began[-1] - start, 1)
    speed.report(f"opened within {seconds:g} s", found | dict(chats.statuses))


def turns(proxy: Client) -> int:
    with closing(Database(proxy.folder, None)) as database, database.transaction(write=False) as connection:
        return int(connection.exec_driver_sql("SELECT count(*) FROM turns").scalar())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path, help="a recall set")
    parser.add_argument("--streams", type=int, default=1000)
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as name:
        load.populate(Path(name, "store"), arguments.set, arguments.streams)
        for seconds in (40, 0):
            with speed.serving(load.copy_of(Path(name, "store"), Path(name, str(seconds))), extraction="on") as proxy:
                asyncio.run(run(proxy, speed.merged(arguments.set)[1], arguments.streams, seconds))


if __name__ == "__main__":
    main()
