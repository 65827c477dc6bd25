"""What one user's large import, and the backlog that it leaves, cost another user: in recall, and in learning.

Learning is the time from a reply until its turn is indexed and embedded, to the nearest 20 ms.
"""

import argparse
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from bench import load, speed
from tests.support import postgres
from tests.support.proxy import Client, worker


def measure(name: str, proxy: Client, questions: list[str]) -> None:
    recall, learning = speed.delays(proxy, questions, 300, mode="read"), []
    for text in questions[:40]:
        proxy.tell(f"{text} ({time.time()})")
        start = time.perf_counter()
        proxy.flush()
        learning.append(1000 * (time.perf_counter() - start))
    waiting = sum(lane["waiting"] for lane in proxy.api("GET", "/queue")["lanes"])
    speed.report(name, {"recall": recall, "learning": [round(median(learning)), round(max(learning))], "jobs": waiting})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path, help="a recall set")
    parser.add_argument("--copies", type=int, default=50, help="of the set, in the import")
    parser.add_argument("--worker", action="store_true", help="on PostgreSQL, with a worker")
    arguments = parser.parse_args()
    conversations, questions = speed.merged(arguments.set)
    copies = (each | {"id": f"{each['id']}-{copy}"} for copy in range(arguments.copies) for each in conversations)
    archive = "\n".join(map(json.dumps, copies)).encode()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(postgres.running()).database() if arguments.worker else None
        proxy = stack.enter_context(speed.serving(folder, database_url=url))
        if url:
            stack.enter_context(worker(folder, proxy.upstream, database_url=url))
        speed.load(proxy, conversations, "ann")
        speed.delays(proxy, questions, 30, mode="read")
        measure("idle", proxy, questions)
        proxy.http.timeout = 3600
        importing = stack.enter_context(ThreadPoolExecutor()).submit(proxy.upload, archive, user="bob")
        while not importing.done():
            measure("while the file is read", proxy, questions)
        speed.report("imported", importing.result())
        measure("while the backlog is worked off", proxy, questions)
        speed.report("peak MB", load.peak_mb(proxy))


if __name__ == "__main__":
    main()
