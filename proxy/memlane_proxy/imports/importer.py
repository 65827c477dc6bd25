"""Hands a surveyed file's records to the engine, and reports how far it has come."""

import time
from collections.abc import AsyncIterator, Iterator, Set
from typing import Any

from memlane_memory import ChatModel, ErasedMeanwhile, Import, MemlaneError
from memlane_memory.for_proxy.models import estimated_tokens
from memlane_proxy.http.errors import ApiError
from memlane_proxy.imports.survey import MOST_REPORTED, Record, Survey, printable

_PROGRESS_EVERY = 0.25
"""In seconds."""

Step = tuple[int, dict[str, int]]
"""How many records are done, and the counts so far."""


def person_among(people: Set[str], chosen: str | None, user: str) -> str | None:
    """Returns the person whose part of a file is imported, or None for all of it."""
    if chosen is None and len(people) <= 1:
        return None
    person = user if chosen is None else chosen
    if person in people:
        return person if len(people) > 1 else None

    if chosen is None:
        code = "several_people"
        fault = "holds several people's records"
    else:
        code = "unknown_person"
        fault = "has no such person"
    named = ", ".join(_some_of(people)) or "no one"
    message = f"The file {fault}. It names {named}. Choose one with `person`. Nothing was imported."
    raise ApiError(400, code, message, "person")


def _some_of(people: Set[str]) -> list[str]:
    return list(map(printable, sorted(people)[:MOST_REPORTED]))


async def steps_of(begun: Import, records: Iterator[Record], model: ChatModel | None) -> AsyncIterator[Step]:
    """Imports the records, and yields its progress on the way."""
    seen = 0

    def counted() -> Iterator[Record]:
        nonlocal seen
        for record in records:
            seen += 1
            yield record

    async for counts in begun.records(counted(), model=model):
        yield seen, dict(counts)


async def report(survey: Survey, steps: AsyncIterator[Step] | None, batch: int) -> AsyncIterator[dict[str, Any]]:
    """Yields what the survey found. Unless it is a dry run, progress follows, and last the result or an error."""
    notes = {name: count for name, count in sorted(survey.notes.items()) if count > 0}
    yield {"found": _findings(survey, notes, batch)}
    if steps is None:
        return

    done = 0
    counts: dict[str, int] = {}
    reported_at = time.monotonic()
    try:
        async for step in steps:
            done, counts = step
            if time.monotonic() - reported_at > _PROGRESS_EVERY:
                reported_at = time.monotonic()
                yield {"done": done, "of": survey.records}
    except ErasedMeanwhile as error:
        yield ApiError(409, "erased_meanwhile", str(error)).in_openai_shape()
    except (MemlaneError, ApiError) as error:
        message = f"{error} {done} of {survey.records} records are stored. Send the file again for the rest."
        yield ApiError(503, "import_cut_short", message).in_openai_shape()
    else:
        imported = counts | {"skipped": survey.bad}
        for name, count in notes.items():
            imported[name] = count + counts.get(name, 0)
        yield {"imported": imported}


def _findings(survey: Survey, notes: dict[str, int], batch: int) -> dict[str, Any]:
    findings: dict[str, Any] = {
        "records": survey.records,
        "messages": survey.messages,
        "bad": survey.bad,
        "faults": survey.faults,
        **notes,
    }
    if survey.unread:
        findings["unread"] = survey.unread
    if len(survey.people) > 1:
        findings["people"] = _some_of(survey.people)
    findings["distilling_tokens"] = estimated_tokens(survey.user_messages, survey.user_characters, batch)
    return findings
