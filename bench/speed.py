"""The delay that the proxy adds under different conditions, and what it needs to start. Run it on an idle machine.

Delays are in milliseconds, over a direct call to the same scripted upstream. No request is asked twice.
"""

import argparse
import itertools
import json
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import psutil

from bench import sets
from memlane_memory.text.tokens import count_tokens
from tests.support.background import in_background
from tests.support.proxy import Client, process, user
from tests.support.upstream import Upstream

Json = dict[str, Any]

_numbers = itertools.count()


def merged(path: Path) -> tuple[list[Json], list[str]]:
    """All of a recall set's conversations as one user's, and its questions."""
    users = sets.read_json(path)["users"]
    conversations = [each | {"id": f"{one['id']}-{each['id']}"} for one in users for each in one["conversations"]]
    return conversations, [question["text"] for one in users for question in one["questions"]]


@contextmanager
def serving(folder: Path, **settings: object) -> Iterator[Client]:
    with (
        in_background(Upstream().serving()) as upstream,
        process(folder, upstream, **{"extraction": "off", "embedder": None} | settings) as proxy,
    ):
        yield proxy


def load(proxy: Client, conversations: Sequence[Json], name: str) -> None:
    proxy.request("POST", "/v1/memory/conversations", {"conversations": conversations}, user=name).raise_for_status()
    proxy.flush(user=name)


def delays(proxy: Client, questions: Sequence[str], count: int, history: Sequence[Json] = (), **headers: str) -> Json:
    added, direct, whole = [], [], 0
    for text in itertools.islice(itertools.cycle(questions), count):
        messages = [*history, user(f"{text} ({next(_numbers)})")]
        start = time.perf_counter()
        proxy.chat(messages, path=f"{proxy.upstream.url}/chat/completions")
        middle = time.perf_counter()
        status = proxy.chat(messages, **headers).headers["x-memory-status"]
        added.append(1000 * (time.perf_counter() - middle))
        direct.append(1000 * (middle - start))
        whole += status == "recalled"
        proxy.upstream.requests.clear()
    p50, p99 = median(added) - median(direct), quantiles(added, n=100, method="inclusive")[98] - median(direct)
    return {"p50": round(p50, 1), "p99": round(p99, 1), "recalled": round(whole / count, 2)}


def report(name: str, value: object) -> None:
    print(json.dumps({name: value}), flush=True)


def under_load(proxy: Client, conversations: Sequence[Json], questions: Sequence[str]) -> None:
    messages = [{"role": m["role"], "content": m["content"]} for each in conversations for m in each["messages"]]
    start = time.perf_counter()
    load(proxy, conversations, "ann")
    report("imported messages a second", round(len(messages) / (time.perf_counter() - start)))
    delays(proxy, questions, 30, mode="read")
    report("idle", delays(proxy, questions, 400, mode="read"))
    totals = itertools.accumulate(count_tokens(message["content"]) for message in messages)
    history = messages[: next((place for place, total in enumerate(totals) if total > 50_000), len(messages))]
    report("a 50,000-token request", delays(proxy, questions, 60, history, mode="read"))
    importing = threading.Thread(target=load, args=(proxy, conversations, "bob"))
    importing.start()
    report("during an import", delays(proxy, questions, 400, mode="read") | {"still running": importing.is_alive()})
    importing.join()
    report("learning", delays(proxy, questions, 400, mode="on"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path, help="a recall set; its users are merged into one")
    conversations, questions = merged(parser.parse_args().set)
    with tempfile.TemporaryDirectory() as folder:
        with serving(Path(folder)) as proxy:
            under_load(proxy, conversations, questions)
        with serving(Path(folder)) as proxy:
            server = psutil.Process(proxy.process.pid)
            report("seconds to start", round(time.time() - server.create_time(), 1))
            report("resident MB when idle", round(server.memory_info().rss / 1e6))
            start = time.perf_counter()
            status = proxy.chat(questions[0], user="bob", mode="read").headers["x-memory-status"]
            report("first request of an uncached user", [round(1000 * (time.perf_counter() - start)), status])


if __name__ == "__main__":
    main()
