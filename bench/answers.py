"""The O-Mem paper's measures through a running Memlane: F1 and BLEU-1 by category, accuracy, tokens and delay.

Each question is asked with memory and without. Answers are added to the output file as they come, and a run that is
started again goes on from there.
"""

import argparse
import json
import math
import os
import random
import re
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from openai import OpenAI
from rich.progress import track

from bench import public_sets
from bench.public_sets import Asked, History, Json

_OPEN = "Answer the question in a few words, without a full sentence."
_CHOICE = "Which of these replies suits this user best? Answer with its letter, like (a).\n"


def overlap(answer: str, reference: str) -> dict[str, float]:
    given, wanted = (re.findall(r"\b(?!(?:a|an|the)\b)\w+", text.lower()) for text in (answer, reference))
    shared = (Counter(given) & Counter(wanted)).total()
    if not shared:
        return {"F1": 0, "BLEU-1": 0}
    brevity = min(1, math.exp(1 - len(wanted) / len(given)))
    return {"F1": 200 * shared / (len(given) + len(wanted)), "BLEU-1": 100 * brevity * shared / len(given)}


def scores(answer: str, asked: Asked) -> dict[str, float]:
    if not asked.options:
        return overlap(answer, asked.answer)
    chosen = set(re.findall(r"\(([a-d])\)", answer.lower())) or {answer.strip(" .)\n").lower()}
    return {"accuracy": 100 * (chosen == {asked.answer.strip("()").lower()})}


def load(client: OpenAI, history: History) -> None:
    options: Any = {"headers": {"X-Memory-User": history.user}}
    client.post("/memory/conversations", body={"conversations": history.conversations}, cast_to=object, options=options)
    while client.post("/memory/flush", cast_to=dict[str, Any], options=options)["pending"]:
        pass


def ask(client: OpenAI, arguments: argparse.Namespace, user: str, asked: Asked, mode: str) -> Json:
    instruction = _CHOICE + asked.options if asked.options else _OPEN
    start = time.perf_counter()
    reply = client.chat.completions.with_raw_response.create(
        model=arguments.model,
        messages=[{"role": "system", "content": instruction}, {"role": "user", "content": asked.text}],
        temperature=0,
        max_tokens=arguments.max_tokens,
        extra_headers={"X-Memory-User": user, "X-Memory-Mode": mode, "X-Memory-Budget": str(arguments.budget)},
    )
    answer = reply.parse().choices[0].message.content or ""
    measures = {"tokens": int(reply.headers["x-memory-tokens"]), "seconds": time.perf_counter() - start}
    return {"answer": answer, "category": asked.category, "mode": mode, "measures": scores(answer, asked) | measures}


def summary(records: Sequence[Json]) -> list[Json]:
    groups = defaultdict(list)
    for record in records:
        for category in (record["category"], "all"):
            groups[record["mode"], category].append(record["measures"])
    return [
        {"memory": mode, "category": category, "questions": len(rows)}
        | {name: round(mean(row[name] for row in rows), 1) for name in rows[0]}
        for (mode, category), rows in sorted(groups.items())
    ]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="LoCoMo's JSON, PersonaMem's CSV of questions, or a recall set")
    parser.add_argument("--contexts", type=Path, help="PersonaMem's shared contexts, as JSON Lines")
    parser.add_argument("--url", default="http://127.0.0.1:8484/v1", help="Memlane; OPENAI_API_KEY is sent to it")
    parser.add_argument("--model", required=True)
    parser.add_argument("--out", type=Path, required=True, help="JSON Lines; use a new file for each set-up")
    parser.add_argument("--limit", type=int, help="ask a seeded sample of this size")
    parser.add_argument("--budget", type=int, default=1500)
    parser.add_argument("--max-tokens", type=int, default=40)
    arguments = parser.parse_args(argv)
    client = OpenAI(base_url=arguments.url, api_key=os.environ.get("OPENAI_API_KEY", "none"), timeout=1800)
    histories = public_sets.read(arguments.file, arguments.contexts)
    work = [(history, number) for history in histories for number in range(len(history.questions))]
    work = random.Random(0).sample(work, min(arguments.limit or len(work), len(work)))
    # The last line is dropped unless it is whole, since the run before may have been killed while writing it.
    lines = arguments.out.read_text().split("\n")[:-1] if arguments.out.exists() else []
    arguments.out.write_text("".join(f"{line}\n" for line in lines))
    done, loaded = {record["id"]: record for record in map(json.loads, lines)}, set()
    for history, number in track(work, "Asking"):
        for mode in ("read", "off"):
            if (name := f"{history.user} {number} {mode}") in done:
                continue
            if history.user not in loaded:
                load(client, history)
                loaded.add(history.user)
            done[name] = {"id": name} | ask(client, arguments, history.user, history.questions[number], mode)
            with arguments.out.open("a") as stream:
                stream.write(json.dumps(done[name]) + "\n")
    for row in summary(list(done.values())):
        print(json.dumps(row))


if __name__ == "__main__":
    main()
