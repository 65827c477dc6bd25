"""Steady chats with learning and a scripted extractor: resident memory, open files and the queue, minute by minute.

The cache for recall is filled first; the jobs' share of it fills as they run. Users come in shifts, and say four
things each.
"""

import argparse
import asyncio
import itertools
import re
import tempfile
import time
from pathlib import Path

import psutil
from aiohttp import web

from bench import load, speed
from tests.support.proxy import Client
from tests.support.upstream import completion, finding, findings

_USERS = 3000
_AT_ONCE = 50


async def extract(request: web.Request) -> web.StreamResponse:
    """Takes the first new line for a fact, so that items are written, embedded and merged."""
    line = re.search(r"\nUser: (.{1,200})(?!\w)", (await request.json())["messages"][-1]["content"])
    return await completion(request, findings(finding(line[1], line[1])) if line else '{"merged": []}')


def state(proxy: Client) -> dict[str, int]:
    lanes = proxy.api("GET", "/queue")["lanes"]
    jobs = {name: sum(lane[name] for lane in lanes) for name in ("waiting", "failed")}
    with proxy.transaction() as connection:
        size = connection.exec_driver_sql("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        sizes = {"MB": load.resident_mb(proxy), "store MB": round(size.scalar_one() / 10**6)}
    return sizes | {"files": psutil.Process(proxy.process.pid).num_fds()} | jobs


async def soak(proxy: Client, said: list[str], minutes: int, rate: int) -> None:
    proxy.upstream.extraction, texts, turns = extract, itertools.cycle(said), itertools.count()
    async with load.chats() as chats:
        await chats.each(((proxy.url, load.name_of(number), next(texts), "read") for number in range(_USERS)), 2)
        speed.report("with the cache filled", state(proxy) | chats.summary())
        for minute in range(1, minutes + 1):
            start = time.monotonic()
            async with asyncio.TaskGroup() as running:
                for step, turn in zip(range(60 * rate), turns, strict=False):
                    await asyncio.sleep(start + step / rate - time.monotonic())
                    number = (turn // (4 * _AT_ONCE) * _AT_ONCE + turn % _AT_ONCE) % _USERS
                    running.create_task(chats.send(proxy.url, load.name_of(number), next(texts)))
            speed.report(
                f"minute {minute}", state(proxy) | chats.summary() | {"calls": len(proxy.upstream.extractions)}
            )
            proxy.upstream.requests.clear()
    start = time.monotonic()
    while (left := state(proxy))["waiting"] and time.monotonic() < start + 200:
        await asyncio.sleep(1)
    speed.report(f"{time.monotonic() - start:.0f} seconds later", left)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path, help="a recall set")
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--rate", type=int, default=10, help="turns a second")
    parser.add_argument("--cache-mb", type=int, help="a small one is full at once, so any growth is a leak")
    arguments = parser.parse_args()
    said = [message["content"] for each in speed.merged(arguments.set)[0] for message in each["messages"]]
    with tempfile.TemporaryDirectory() as name:
        load.populate(Path(name), arguments.set, _USERS)
        with speed.serving(Path(name), extraction="on", cache_mb=arguments.cache_mb) as proxy:
            asyncio.run(soak(proxy, said, arguments.minutes, arguments.rate))


if __name__ == "__main__":
    main()
