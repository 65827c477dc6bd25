"""How often a request gets the remark that bears on it, although it never mentions it. All are one user's."""

import argparse
import asyncio
import json
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from bench import engine, extractors, sets
from bench.learning import Replayed
from memlane_memory import ChatModel, Embedder, Memory, Options, Scope, Turn
from memlane_memory.text.dates import DAY

_DATA = Path(__file__).parent / "data"
_BUDGET = 750
_BATCH = 12
_PATIENCE = 7200


async def found(embedder: Embedder, model: ChatModel | None) -> float:
    pairs, scope, clock = sets.read_json(_DATA / "implicit.json")["pairs"], Scope(user="ann"), Replayed()
    clock.offset = datetime(2025, 3, 3, 9, tzinfo=UTC).timestamp() - time.time()
    options = Options(
        extraction=bool(model), extraction_batch=_BATCH, extraction_timeout=_PATIENCE, recall_deadline=engine.PATIENT
    )
    with tempfile.TemporaryDirectory() as folder:
        async with Memory(folder, embedder=embedder, model=model, clock=clock, options=options) as memory:
            for number, pair in enumerate(pairs, 1):
                await memory.remember(scope, Turn(pair["remark"]), "")
                if number % _BATCH == 0 and (await memory.flush(scope, timeout=_PATIENCE)).failed:
                    raise SystemExit("A prompt has no recorded answer. Record new ones with --inbox.")
            clock.offset += 21 * DAY
            blocks = [(await memory.recall(scope, Turn(pair["request"]), budget=_BUDGET)).block for pair in pairs]
    hits = (any(each in block.lower() for each in pair["wanted"]) for pair, block in zip(pairs, blocks, strict=True))
    return round(100 * sum(hits) / len(pairs), 1)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    engine.add_embedder_arguments(parser)
    parser.add_argument("--inbox", type=Path, help="a folder for the prompts that have no recorded answer yet")
    arguments = parser.parse_args()
    answers = extractors.Recorded(_DATA / "recorded" / "implicit.json", arguments.inbox)
    async with engine.embedder_of(arguments) as embedder:
        print(json.dumps({"no extractor": await found(embedder, None), "recorded": await found(embedder, answers)}))
    if arguments.inbox:
        answers.save(answers.used)


if __name__ == "__main__":
    asyncio.run(main())
