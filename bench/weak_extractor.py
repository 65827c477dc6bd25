"""What an extractor costs in evidence recall: the first user's history is lived turn by turn, with it and without."""

import argparse
import asyncio
import json
import tempfile
from dataclasses import asdict
from itertools import zip_longest

from bench import engine, extractors, recall, sets
from memlane_memory import Memory, Options, Turn


class Replayed:
    """A clock that stands at the time of the message being replayed."""

    moment = 0.0

    def now(self) -> float:
        return self.moment


async def live_through(memory: Memory, user: sets.User, clock: Replayed) -> None:
    scope = engine.scope_of(user)
    for conversation in user.conversations:
        messages = list(conversation.messages)
        for place, (said, after) in enumerate(zip_longest(messages, messages[1:])):
            if said.role == "user":
                clock.moment = said.created_at.timestamp()
                turn = Turn(said.content, messages[:place], conversation=conversation.id, name=said.name)
                await memory.remember(scope, turn, after.content if after and after.role == "assistant" else "")
        # The clock stands still, so a retry's delay would never pass.
        while (await memory.flush(scope, timeout=1)).pending:
            clock.moment += 1


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    engine.add_arguments(parser)
    extractors.add_arguments(parser)
    arguments = parser.parse_args()
    user = sets.load(arguments.sets)[0]
    async with engine.embedder_of(arguments) as embedder, extractors.model_of(arguments) as extractor:
        for model in (None, extractor):
            clock = Replayed()
            options = Options(extraction=bool(model), recall_deadline=engine.PATIENT, retry_delay=0)
            with tempfile.TemporaryDirectory() as folder:
                async with Memory(folder, embedder=embedder, model=model, clock=clock, options=options) as memory:
                    await live_through(memory, user, clock)
                    usage = (await memory.flush(engine.scope_of(user))).extraction
                    scores = {size: await recall.measure(memory, [user], size, "Memlane") for size in (1500, 750)}
            print(json.dumps({"extractor": model and arguments.model, "recall": scores, **asdict(usage)}), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
