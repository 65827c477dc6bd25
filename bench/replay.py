"""Over a 30-turn chat: how much of each prompt repeats the one before, and how many tokens are injected."""

import argparse
import os
import tempfile
from itertools import pairwise
from pathlib import Path

from bench import sets, speed
from memlane_memory.text.tokens import count_tokens
from tests.support.proxy import Client, assistant, user

_TURNS = 30


def converse(proxy: Client, questions: list[speed.Json]) -> speed.Json:
    history, injected = [], 0
    for question in questions[:_TURNS]:
        proxy.upstream.reply = f"From what I remember, it was this: {question['answer']}."
        history.append(user(question["text"]))
        injected += int(proxy.chat(history).headers["x-memory-tokens"])
        history.append(assistant(proxy.upstream.reply))
    sent = proxy.upstream.requests
    prompts = ["\n".join(message["content"] for message in each.body["messages"]).encode() for each in sent]
    repeated = sum(len(os.path.commonprefix(pair)) for pair in pairwise(prompts))  # noqa: RUF071
    return {
        "bytes that repeat the last prefix, %": round(100 * repeated / sum(map(len, prompts))),
        "tokens injected": injected,
        "most tokens of blocks in a prompt": max(sum(map(count_tokens, each.blocks)) for each in sent),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path, help="a recall set; its first user's questions are the turns")
    first = sets.read_json(parser.parse_args().set)["users"][0]
    for settings in ({}, {"context_tokens": 4096}):
        with (
            tempfile.TemporaryDirectory() as folder,
            speed.serving(Path(folder), recall_deadline=60, **settings) as proxy,
        ):
            speed.load(proxy, first["conversations"], "ann")
            speed.report(str(settings or "defaults"), converse(proxy, first["questions"]))


if __name__ == "__main__":
    main()
