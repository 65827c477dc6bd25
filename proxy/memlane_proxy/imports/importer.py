"""Hands a surveyed file's records to the engine, and reports how far it has come."""

import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from typing import Any

from memlane_memory import ChatModel, Conversation, ErasedMeanwhile, ExportRecord, Fact, Import, MemlaneError, hosting
from memlane_proxy.http.errors import ApiError
from memlane_proxy.imports.formats import OwnedFact
from memlane_proxy.imports.survey import Record, Survey

_PROGRESS_EVERY = 0.25

Step = tuple[int, dict[str, int]]
"""How many records are done, and the counts so far."""


async def steps_of(
    begun: Import, records: Iterator[Record], found: Survey, user: str, model: ChatModel | None
) -> AsyncIterator[Step]:
    def own() -> Iterator[Conversation | Fact | ExportRecord]:
        for record in records:
            seen["records"] += 1
            if not isinstance(record, OwnedFact):
                yield record
            elif len(found.owners) > 1 and record.user != user:
                # A list that holds several people's memories gives each only their own.
                seen["of_other_users"] += 1
            else:
                yield record.fact

    seen = Counter[str]()
    async for counts in begun.records(own(), model=model):
        yield seen["records"], dict(counts) | {name: count for name, count in seen.items() if name != "records"}


async def report(found: Survey, steps: AsyncIterator[Step] | None, batch: int) -> AsyncIterator[dict[str, Any]]:
    """What was found; then, unless it is a dry run, progress, and last what was imported or an error."""
    shortened = {"shortened": found.shortened} if found.shortened else {}
    counted = {"records": found.records, "messages": found.messages, "bad": found.bad, "faults": found.faults}
    tokens = hosting.estimated_tokens(found.user_messages, found.user_characters, batch)
    yield {"found": counted | shortened | {"distilling_tokens": tokens}}
    if steps is None:
        return
    done, counts, shown = 0, dict[str, int](), time.monotonic()
    try:
        async for step in steps:
            done, counts = step
            if time.monotonic() - shown > _PROGRESS_EVERY:
                shown = time.monotonic()
                yield {"done": done, "of": found.records}
    except ErasedMeanwhile as error:
        yield ApiError(409, "erased_meanwhile", str(error)).in_openai_shape()
    except (MemlaneError, ApiError) as error:
        message = f"{error} {done} of {found.records} records are stored. Send the file again for the rest."
        yield ApiError(503, "import_cut_short", message).in_openai_shape()
    else:
        yield {"imported": counts | {"skipped": found.bad} | shortened}
