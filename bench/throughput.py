"""Whether distilling keeps up: turns arrive at a steady rate, and a scripted extractor takes two seconds a call."""

import argparse
import asyncio
import itertools
import tempfile
import time
from pathlib import Path

from aiohttp import web

from bench import load, soak, speed
from tests.support.proxy import Client

_A_CALL = 2


async def measure(proxy: Client, said: list[str], users: int, rate: int, seconds: int) -> None:
    async def slowly(request: web.Request) -> web.StreamResponse:
        calls["now"] += 1
        calls["most at once"] = max(calls.values())
        await asyncio.sleep(_A_CALL)
        calls["now"] -= 1
        return await soak.extract(request)

    def waiting() -> int:
        return sum(lane["waiting"] for lane in proxy.api("GET", "/queue")["lanes"] if lane["kind"] == "distil")

    proxy.upstream.extraction, calls, backlog = slowly, {"now": 0, "most at once": 0}, []
    async with load.chats() as chats:
        start = time.monotonic()
        async with asyncio.TaskGroup() as running:
            for step, text in zip(range(seconds * rate), itertools.cycle(said)):
                await asyncio.sleep(start + step / rate - time.monotonic())
                running.create_task(chats.send(proxy.url, f"user-{step % users}", text))
                if (step + 1) % (10 * rate) == 0:
                    backlog.append(await asyncio.to_thread(waiting))
        found = {"turns waiting, every 10 s": backlog, "most calls at once": calls["most at once"]}
        speed.report(f"{users} users", found | chats.summary())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path, help="a recall set")
    parser.add_argument("--users", type=int, nargs="+", default=[5, 50])
    parser.add_argument("--rate", type=int, default=20, help="turns a second")
    parser.add_argument("--seconds", type=int, default=60)
    arguments = parser.parse_args()
    said = [message["content"] for each in speed.merged(arguments.set)[0] for message in each["messages"]]
    for users in arguments.users:
        with tempfile.TemporaryDirectory() as name, speed.serving(Path(name), extraction="on") as proxy:
            asyncio.run(measure(proxy, said, users, arguments.rate, arguments.seconds))


if __name__ == "__main__":
    main()
