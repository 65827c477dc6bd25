"""Compares embedders by their vectors alone: evidence recall, the time for a request, and RAM."""

import argparse
import asyncio
import json
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import mean, median

import numpy as np
import psutil

from bench import sets
from memlane_memory import OnnxEmbedder, Turn
from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.memories.terms import wording_of
from memlane_memory.text.sentences import passages_of
from memlane_memory.text.tokens import count_tokens

_BUDGET = 750


async def recall_of(vectorizer: Vectorizer, user: sets.User, seconds: list[float]) -> list[float]:
    """Returns each question's score when the nearest passages fill the budget, and notes how long its vector took."""
    messages = [message for conversation in user.conversations for message in conversation.messages]
    passages = np.array([passage for message in messages for passage in passages_of(message.content)], object)
    tokens = np.array([count_tokens(passage) for passage in passages])
    stored = await vectorizer.vectors(list(passages), query=False)
    # Recall takes a speaker's name out of a request before it is embedded.
    speakers = sorted({message.name for message in messages if message.name})
    scores = []
    for question in user.questions:
        if not question.needs_memory:
            continue
        start = time.perf_counter()
        [asked] = await vectorizer.vectors(list(wording_of(Turn(question.text), speakers).texts), query=True)
        seconds.append(time.perf_counter() - start)
        order = np.argsort(-stored @ asked)
        shown = order[np.cumsum(tokens[order]) <= _BUDGET]
        scores.append(question.score("\n".join(passages[shown])))
    return scores


async def measure(model: str, paths: list[Path]) -> dict[str, float]:
    users = sets.load(paths)
    before = psutil.Process().memory_info().rss
    vectorizer = Vectorizer(OnnxEmbedder(model))
    await vectorizer.vectors(["One text, so that all is loaded."], query=True)
    megabytes = (psutil.Process().memory_info().rss - before) / 1e6

    scores = defaultdict(list)
    seconds: list[float] = []
    for user in users:
        name = user.id if user.recorded else user.set_name
        scores[name] += await recall_of(vectorizer, user, seconds)
    recall = {name: round(mean(each), 1) for name, each in scores.items()}
    return {"ms": round(1000 * median(seconds), 1), "MB": round(megabytes), **recall}


def measure_alone(model: str, paths: list[Path]) -> dict[str, float]:
    return asyncio.run(measure(model, paths))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, help="recall sets or lives")
    parser.add_argument("--embedders", nargs="+", required=True, help="presets, hub names or folders")
    arguments = parser.parse_args()
    for model in arguments.embedders:
        # Each gets a new process, so that its RAM is not hidden by what the last one freed.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            print(model, json.dumps(process.submit(measure_alone, model, arguments.sets).result()), flush=True)


if __name__ == "__main__":
    main()
