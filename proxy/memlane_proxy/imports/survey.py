"""Reads a file's records and checks each. A large file is read by a process of its own."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import IO, TypeVar

from pydantic import ValidationError

from memlane_memory import Conversation, ExportRecord, InvalidInput, ItemView, MessageRecord, support
from memlane_proxy.http import child
from memlane_proxy.http.errors import place_and_reason
from memlane_proxy.imports import formats
from memlane_proxy.imports.formats import LoneMessage, OwnedFact
from memlane_proxy.imports.reading import records_in, unpacks_within

T = TypeVar("T")
Record = Conversation | OwnedFact | ExportRecord

_MOST_REPORTED = 20
_LONE_AT_ONCE = 5000
_LIGHT = 2 * 2**20


@dataclass
class Survey:
    records: int = 0
    messages: int = 0
    user_messages: int = 0
    user_characters: int = 0
    shortened: int = 0
    bad: int = 0
    faults: list[str] = field(default_factory=list)
    """The first few."""
    owners: set[str] = field(default_factory=set)
    """The users that mem0's memories name."""


def survey(file: IO[bytes], limit: int) -> Survey:
    if unpacks_within(file, _LIGHT):
        return _survey(file, limit)
    return child.result_of(partial(_on_descriptor, _survey, file.fileno(), limit), [file.fileno()])


def good_records(file: IO[bytes], limit: int) -> Iterator[Record]:
    if unpacks_within(file, _LIGHT):
        yield from _understood(file, limit, Survey())
    else:
        yield from child.values_of(
            partial(_on_descriptor, _understood, file.fileno(), limit, Survey()), [file.fileno()]
        )


def _on_descriptor(work: Callable[..., T], descriptor: int, *arguments: object) -> T:
    return work(os.fdopen(descriptor, "rb"), *arguments)


def _survey(file: IO[bytes], limit: int) -> Survey:
    found = Survey()
    for record in support.with_pauses(_understood(file, limit, found)):
        found.records += 1
        if isinstance(record, Conversation):
            own = [each.content for each in record.messages if each.role == "user" and not each.abandoned]
            found.messages += len(record.messages)
            found.shortened += sum(len(each.content) > support.LONGEST_MESSAGE for each in record.messages)
            found.user_messages += len(own)
            found.user_characters += sum(min(len(text), 4000) for text in own)
        elif isinstance(record, OwnedFact) and record.user:
            found.owners.add(record.user)
        found.messages += isinstance(record, ExportRecord) and isinstance(record.value, MessageRecord)
    return found


def _understood(file: IO[bytes], limit: int, found: Survey) -> Iterator[Record]:
    lone, exported = [], set[tuple[str, int]]()
    for record in records_in(file, limit):
        try:
            if record.fault:
                raise ValueError(record.fault)
            parsed = formats.parse(record.value)
            if isinstance(parsed, ExportRecord):
                _check_sources(parsed, exported)
        except (ValueError, InvalidInput) as error:
            found.bad += 1
            reason = ": ".join(place_and_reason(error)) if isinstance(error, ValidationError) else str(error)
            found.faults += [f"{record.place}: {reason.rstrip('.')}"][: _MOST_REPORTED - len(found.faults)]
            continue
        if isinstance(parsed, LoneMessage):
            lone.append(parsed.message)
        if lone and (not isinstance(parsed, LoneMessage) or len(lone) >= _LONE_AT_ONCE):
            yield _gathered(lone)
            lone = []
        if not isinstance(parsed, LoneMessage):
            yield parsed
    if lone:
        yield _gathered(lone)


def _gathered(messages: list[dict[str, object]]) -> Conversation:
    """Named after its opening, so that a log that has grown adds only what is new."""
    return formats.plain({"id": formats.plain({"messages": messages[:2]}).id, "messages": messages})


def _check_sources(record: ExportRecord, exported: set[tuple[str, int]]) -> None:
    if isinstance(record.value, MessageRecord):
        exported.add((record.space, record.value.id))
    elif isinstance(record.value, ItemView):
        sources = {(record.space, source.message) for source in record.value.evidence}
        if not sources or not sources <= exported:
            raise ValueError("evidence: names a message that does not come before it in the file")
