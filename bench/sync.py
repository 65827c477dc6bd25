"""A nightly sync of facts by key, in batches, while another user chats: new, unchanged, and all changed."""

import argparse
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import quantiles

from bench import speed
from memlane_proxy.client import Client
from tests.support import postgres
from tests.support.proxy import Client as Proxy

_FACTS = 10
_BATCH = 1000


def sync(proxy: Proxy, users: int, night: int) -> speed.Json:
    def chat() -> None:
        while not done.wait(0.2):
            began = time.perf_counter()
            statuses.append(proxy.chat(f"What is my dog called? ({len(waits)})").headers["x-memory-status"])
            waits.append(1000 * (time.perf_counter() - began))

    records = [
        {"user": f"c{user}", "key": f"order-{n}", "text": f"Order {user}-{n} has {night} tents, paid by card."}
        | {"metadata": {"source": "crm"}}
        for user in range(users)
        for n in range(_FACTS)
    ]
    waits: list[float] = []
    statuses: list[str] = []
    done, start = threading.Event(), time.perf_counter()
    (chatting := threading.Thread(target=chat)).start()
    with Client(None, url=f"{proxy.url}/v1") as memory:
        counts = [memory.put_all(records[at : at + _BATCH]) for at in range(0, len(records), _BATCH)]
    seconds = time.perf_counter() - start
    done.set()
    chatting.join()
    cuts = quantiles(waits, n=100, method="inclusive")
    return {
        "seconds": round(seconds),
        "written": sum(each.created + each.changed for each in counts),
        "chats": {"all": len(waits), "degraded": sum("=" in status for status in statuses)},
        "chat ms": {"p50": round(cuts[49]), "p99": round(cuts[98])},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=10_000)
    parser.add_argument("--postgres", action="store_true")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        url = stack.enter_context(postgres.running()).database() if arguments.postgres else None
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        proxy = stack.enter_context(speed.serving(folder, database_url=url))
        proxy.tell("My dog is called Miso.")
        for name, night in (("new", 1), ("unchanged", 1), ("changed", 2)):
            speed.report(name, sync(proxy, arguments.users, night))


if __name__ == "__main__":
    main()
