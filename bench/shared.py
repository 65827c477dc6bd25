"""Shared memories: how often the right entry is shown, how often any is where none helps, and what they add to delay.

The entries that fill a memory up are sentences of a recall set.
"""

import argparse
import itertools
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import mean

from bench import sets, speed
from memlane_memory.text.sentences import sentences_of
from memlane_memory.text.tokens import count_tokens
from memlane_proxy.client import Client
from tests.support.proxy import Client as Proxy

_HANDBOOK = sets.read_json(Path(__file__).with_name("data") / "handbook.json")["entries"]


def publish(proxy: Proxy, name: str, texts: Iterable[str]) -> None:
    records = ({"key": str(number), "text": text} for number, text in enumerate(texts))
    with Client(None, url=f"{proxy.url}/v1") as memory:
        while some := list(itertools.islice(records, 1000)):
            memory.shared(name).put_all(some)
        while memory.shared(name).flush().pending:
            pass


def quality(proxy: Proxy, shared: str, requests: Sequence[str]) -> speed.Json:
    def block(text: str) -> str:
        return str(proxy.block(text, user="new", shared=shared))

    found = {kind: mean(each["text"] in block(each[kind]) for each in _HANDBOOK) for kind in ("english", "other")}
    found["tokens"] = mean(count_tokens(block(each["english"])) for each in _HANDBOOK)
    found["ordinary requests with a block"] = mean(bool(block(text)) for text in requests)
    return {name: round(value, 2) for name, value in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path, help="a recall set")
    parser.add_argument("--requests", type=Path, required=True, help="ordinary requests, by group")
    parser.add_argument("--entries", type=int, default=5000)
    arguments = parser.parse_args()
    conversations, questions = speed.merged(arguments.set)
    requests = [text for group in sets.read_json(arguments.requests).values() for text in group]
    said = (message["content"] for each in conversations for message in each["messages"])
    filler = itertools.cycle([each for text in said for each in sentences_of(text) if 30 < len(each) < 200])
    with tempfile.TemporaryDirectory() as folder, speed.serving(Path(folder)) as proxy:
        publish(proxy, "small", handbook := [each["text"] for each in _HANDBOOK])
        speed.report("the handbook alone", quality(proxy, "small", requests))
        publish(proxy, "one", itertools.islice(itertools.chain(handbook, filler), arguments.entries))
        publish(proxy, "two", itertools.islice(filler, arguments.entries))
        speed.load(proxy, conversations[:25], "ann")
        speed.delays(proxy, questions, 30, mode="read", shared="one,two")
        speed.report("among the others", quality(proxy, "one,two", requests))
        for shared in ("", "one,two") * 2:
            speed.report(
                f"delay with {shared or 'none'}", speed.delays(proxy, questions, 200, mode="read", shared=shared)
            )


if __name__ == "__main__":
    main()
