"""Storage and evidence recall of a set's first user: before compaction, with originals kept, and with them dropped."""

import argparse
import asyncio
import json
from dataclasses import replace

from bench import engine, extractors, recall, sets
from memlane_memory import Memory, Options
from memlane_memory.for_proxy.store import Store


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    engine.add_arguments(parser)
    extractors.add_arguments(parser)
    arguments = parser.parse_args()
    user = sets.load(arguments.sets)[0]
    scope, before = engine.scope_of(user), Options(recall_deadline=engine.PATIENT, extraction_timeout=900)
    kept = replace(before, compact_after_days=90)
    async with (
        engine.embedder_of(arguments) as embedder,
        extractors.model_of(arguments) as model,
        engine.imported([user], embedder) as folder,
    ):
        for name, options in (("before", before), ("keep", kept), ("drop", replace(kept, compact_originals="drop"))):
            async with Memory(folder, embedder=embedder, model=model, options=options) as memory:
                await memory.tend(scope)
                status = await memory.flush(scope, timeout=7200)
                scores = await recall.measure(memory, [user], 1500, "Memlane")
                with Store(folder, None) as store:
                    store.back_up(folder / name)
                roles = [record.get("role") async for record in memory.export(scope)]
            stored = {"kB": (folder / name).stat().st_size // 1000, "summaries": roles.count("summary")}
            print(json.dumps({"originals": name, **stored, "recall": scores, "failed jobs": status.failed}), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
