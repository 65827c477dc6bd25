"""Records a capable model's findings for a set, by having it answer the real prompts in an inbox.

It writes the set again, with a `recorded` entry for each user. The model sees no request and no label.
"""

import argparse
import asyncio
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bench import engine, sets
from bench.replayed import Inbox, Prompt, Recorder
from memlane_memory import Completion, Memory, Options

_A_DAY = 86_400


class FirstReadings(Recorder):
    """Asks the model only about messages that it has not read. Reviews and merges get an empty answer."""

    async def complete(self, messages: Prompt, schema: Mapping[str, Any]) -> Completion:
        if self.has_unread(messages[-1]["content"]):
            return await super().complete(messages, schema)
        return Completion('{"findings": [], "merged": []}')


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--inbox", type=Path, required=True, help="a folder. Each user's prompts go into one below it")
    parser.add_argument("--batch", type=int, help="the turns in one prompt")
    engine.add_embedder_arguments(parser)
    arguments = parser.parse_args()

    users = sets.load([arguments.set])
    recorders = [FirstReadings(Inbox(arguments.inbox / user.id), user.conversations) for user in users]
    options = Options(
        extraction_batch=arguments.batch, extraction_timeout=_A_DAY, extraction_daily_tokens_per_user=10**9
    )
    with tempfile.TemporaryDirectory() as folder:
        async with (
            engine.embedder_of(arguments) as embedder,
            Memory(folder, embedder=embedder, options=options) as memory,
        ):
            for user, recorder in zip(users, recorders, strict=True):
                importer = await memory.begin_import(engine.scope_of(user))
                await importer.conversations(user.conversations, model=recorder)
            for user in users:
                await memory.flush(engine.scope_of(user), timeout=_A_DAY)

    data = sets.read_json(arguments.set)
    for raw, recorder in zip(data["users"], recorders, strict=True):
        raw["recorded"] = recorder.recorded
    arguments.out.write_text(json.dumps(data, ensure_ascii=False), encoding="utf-8")


if __name__ == "__main__":
    asyncio.run(main())
