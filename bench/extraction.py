"""How true the persona is, and whether it earns its tokens, on the model-labelled turns in bench/data.

Each user's turns are learnt three times: with extraction off, with the model, and with the labels replayed.
An item is right if it has a label's subject and object and comes from that turn. A probe passes if its block has
what matters now and does not show, unmarked, what has been replaced. Probes compete with a background history.
"""

import argparse
import asyncio
import json
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bench import engine, extractors, sets
from memlane_memory import ChatModel, Embedder, Memory, Message, Options, Scope, Turn
from memlane_memory.text.clues import stem_prefixes

Json = dict[str, Any]

_BUDGET = 400


async def run(
    users: Sequence[Json], background: Sequence[sets.User], embedder: Embedder, model: ChatModel | None, verbose: bool
) -> Counter[str]:
    options = Options(extraction=bool(model), recall_deadline=engine.PATIENT, extraction_timeout=900)
    counts = Counter[str]()
    for user in users:
        with tempfile.TemporaryDirectory() as folder:
            async with Memory(folder, embedder=embedder, model=model, options=options) as memory:
                scope = Scope(user=user["id"])
                await _live_through(memory, scope, user["turns"], options.extraction_batch)
                counts.update(asdict((await memory.flush(scope, timeout=3600)).extraction))
                counts.update(_grade([record async for record in memory.export(scope)], user["turns"], verbose))
                for other in background:
                    await memory.import_conversations(scope, other.conversations)
                await memory.flush(scope, timeout=3600)
                for probe in user["probes"]:
                    block = (await memory.recall(scope, Turn(probe["text"]), budget=_BUDGET)).block
                    counts.update({f"{probe['kind']} probes": 1, f"{probe['kind']} passed": _passes(block, probe)})
                    if verbose and not _passes(block, probe):
                        print("  failed:", probe["text"])
    return counts


async def _live_through(memory: Memory, scope: Scope, turns: Sequence[Json], batch: int) -> None:
    for number, turn in enumerate(turns, 1):
        history = [Message("assistant", turn["asked"])] if "asked" in turn else []
        await memory.remember(scope, Turn(turn["said"], history, conversation=str(number)), "Noted.")
        if number % batch == 0:
            await memory.flush(scope, timeout=3600)


def _grade(records: Sequence[Json], turns: Sequence[Json], verbose: bool) -> Counter[str]:
    said = {record["id"]: record["content"] for record in records if record["record"] == "message"}
    items = [record for record in records if record["record"] == "item" and record["status"] != "absorbed"]
    labels = [(turn["said"], label) for turn in turns for label in turn["findings"]]

    def matches(item: Json, text: str, label: Json) -> bool:
        from_there = any(said[source["message"]] == text for source in item["evidence"])
        return (
            from_there
            and item["subject"] == label["subject"]
            and stem_prefixes(label["object"]) <= stem_prefixes(item["text"])
        )

    right = [item for item in items if any(matches(item, *label) for label in labels)]
    replaced = [label["replaces"] for _, label in labels if "replaces" in label]
    closed = [item["evidence"][0]["quote"] for item in items if item["status"] == "superseded"]
    for item in items if verbose else ():
        print(" ", "+" if item in right else "-", *(item[name] for name in ("origin", "status", "subject", "text")))
    return Counter(
        {
            "items": len(items),
            "items right": len(right),
            "labels": len(labels),
            "labels found": sum(any(matches(item, *label) for item in items) for label in labels),
            "updates": len(replaced),
            "updates made": sum(any(stale in quote for quote in closed) for stale in replaced),
            "wrongly superseded": sum(not any(stale in quote for stale in replaced) for quote in closed),
        }
    )


def _passes(block: str, probe: Json) -> int:
    stale = [line for line in block.splitlines() if probe.get("stale", "\0") in line and "superseded" not in line]
    return int(probe["wanted"] in block and not stale)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    engine.add_arguments(parser)
    extractors.add_arguments(parser)
    parser.add_argument("--labels", type=Path, default=Path(__file__).parent / "data" / "extraction.json")
    parser.add_argument("--verbose", action="store_true", help="print every item and failed probe")
    arguments = parser.parse_args()
    users, background = sets.read_json(arguments.labels)["users"], sets.load(arguments.sets)[:1]
    ideal = extractors.Labels([turn for user in users for turn in user["turns"]])
    async with engine.embedder_of(arguments) as embedder, extractors.model_of(arguments) as model:
        for name, extractor in (("off", None), ("labels", ideal), (arguments.model, model)):
            counts = await run(users, background, embedder, extractor, arguments.verbose)
            shares = {
                "precision": round(100 * counts["items right"] / max(counts["items"], 1), 1),
                "recall": round(100 * counts["labels found"] / counts["labels"], 1),
            }
            print(json.dumps({"extractor": name, **shares, **counts}), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
