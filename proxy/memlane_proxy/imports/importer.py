"""Hands a surveyed file's records to the engine, and reports how far it has come."""

import time
from collections.abc import AsyncIterator, Iterator, Set
from typing import Any

from memlane_memory import ChatModel, ErasedMeanwhile, Import, MemlaneError
from memlane_memory.for_proxy.models import estimated_tokens
from memlane_proxy.http.errors import ApiError
from memlane_proxy.imports.survey import MOST_REPORTED, Record, Survey, printable

_PROGRESS_EVERY = 0.25

Step = tuple[int, dict[str, int]]
"""How many records are done, and the counts so far."""


def person_among(people: Set[str], chosen: str | None, user: str) -> str | None:
    """Whose part of a file is imported. None for all of it."""
    if chosen is None and len(people) <= 1:
        return None
    if (person := user if chosen is None else chosen) not in people:
        named = ", ".join(_some_of(people)) or "no one"
        fault = "holds several people's records" if chosen is None else "has no such person"
        message = f"The file {fault}. It names {named}. Choose one with `person`. Nothing was imported."
        raise ApiError(400, "several_people" if chosen is None else "unknown_person", message, "person")
    return person if len(people) > 1 else None


def _some_of(people: Set[str]) -> list[str]:
    return list(map(printable, sorted(people)[:MOST_REPORTED]))


async def steps_of(begun: Import, records: Iterator[Record], model: ChatModel | None) -> AsyncIterator[Step]:
    seen = 0

    def counted() -> Iterator[Record]:
        nonlocal seen
        for record in records:
            seen += 1
            yield record

    async for counts in begun.records(counted(), model=model):
        yield seen, dict(counts)


async def report(found: Survey, steps: AsyncIterator[Step] | None, batch: int) -> AsyncIterator[dict[str, Any]]:
    """What was found; then, unless it is a dry run, progress, and last what was imported or an error."""
    notes = dict(sorted((+found.notes).items()))
    named = {"unread": found.unread, "people": _some_of(found.people) if len(found.people) > 1 else []}
    counted = {"records": found.records, "messages": found.messages, "bad": found.bad, "faults": found.faults}
    tokens = estimated_tokens(found.user_messages, found.user_characters, batch)
    yield {
        "found": counted | notes | {name: some for name, some in named.items() if some} | {"distilling_tokens": tokens}
    }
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
        yield {
            "imported": counts
            | {"skipped": found.bad}
            | {name: count + counts.get(name, 0) for name, count in notes.items()}
        }
