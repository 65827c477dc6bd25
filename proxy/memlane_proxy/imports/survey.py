"""Reads a file's records and checks each. A large file is read by a process of its own."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, TypeVar

from pydantic import ValidationError

from memlane_memory import Conversation, ExportRecord, Fact, InvalidInput, ItemView, MessageRecord
from memlane_memory.for_proxy.helpers import LONGEST_MESSAGE, digest, with_pauses
from memlane_proxy.http import child
from memlane_proxy.http.errors import place_and_reason
from memlane_proxy.imports import formats
from memlane_proxy.imports.conversations import OTHERS, ImportedConversation
from memlane_proxy.imports.formats import Chat, Facts, LoneMessage, Parsed
from memlane_proxy.imports.reader import records_in, unpacks_within

T = TypeVar("T")
Record = Conversation | Fact | ExportRecord

MOST_REPORTED = 20
_LONE_AT_ONCE = 5000
_LONGEST_NAME = 200
_LIGHT = 2 * 2**20


@dataclass(frozen=True)
class Reading:
    limit: int
    """In bytes, unpacked."""
    folder: Path | None = None
    """For temporary files."""
    person: str | None = None
    """If it is given, what the file has of anyone else is left out."""
    people: frozenset[str] = frozenset()


@dataclass
class Survey:
    records: int = 0
    messages: int = 0
    user_messages: int = 0
    user_characters: int = 0
    has_talk: bool = False
    """Whether it has other messages than those of items that were added by hand."""
    bad: int = 0
    faults: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    """The first few of each."""
    notes: Counter[str] = field(default_factory=Counter)
    """What is left out or shortened, by its name in the report."""
    people: set[str] = field(default_factory=set)

    def pass_over(self, name: str) -> None:
        if (name := printable(name)) not in self.unread:
            self.notes["unread_parts"] += 1
            self.unread += [name][: MOST_REPORTED - len(self.unread)]


def printable(name: str) -> str:
    return name[:_LONGEST_NAME].encode(errors="replace").decode()


def survey(file: IO[bytes], how: Reading) -> Survey:
    if unpacks_within(file, _LIGHT):
        return _survey(file, how)
    return child.result_of(partial(_on_descriptor, _survey, file.fileno(), how), [file.fileno()])


def good_records(file: IO[bytes], how: Reading) -> Iterator[Record]:
    if unpacks_within(file, _LIGHT):
        yield from _understood(file, how, Survey())
    else:
        yield from child.values_of(partial(_on_descriptor, _understood, file.fileno(), how, Survey()), [file.fileno()])


def _on_descriptor(work: Callable[..., T], descriptor: int, *arguments: object) -> T:
    return work(os.fdopen(descriptor, "rb"), *arguments)


def _survey(file: IO[bytes], how: Reading) -> Survey:
    found = Survey()
    for record in with_pauses(_understood(file, how, found)):
        found.records += 1
        if isinstance(record, Conversation):
            own = [each.content for each in record.messages if each.role == "user" and not each.abandoned]
            found.messages += len(record.messages)
            found.notes["shortened"] += sum(len(each.content) > LONGEST_MESSAGE for each in record.messages)
            found.user_messages += len(own)
            found.user_characters += sum(min(len(text), 4000) for text in own)
            found.has_talk = True
        elif isinstance(record, ExportRecord) and isinstance(record.value, MessageRecord):
            found.messages += 1
            found.has_talk |= record.value.role != "note"
    return found


def _understood(file: IO[bytes], how: Reading, found: Survey) -> Iterator[Record]:
    instructions: Sequence[Fact] = ()
    for parsed in _with_lines_gathered(_parsed(file, how, found)):
        if isinstance(parsed, ExportRecord):
            yield parsed
        elif isinstance(parsed, Facts):
            found.people.update(filter(None, [parsed.user]))
            found.notes["skipped_inactive"] += parsed.inactive
            if how.person in (None, parsed.user):
                yield from parsed.facts
            else:
                found.notes[OTHERS] += len(parsed.facts)
        else:
            found.people |= parsed.conversation.people()
            found.notes.update({f"skipped_{reason}": count for reason, count in parsed.left_out.items()})
            instructions = max(instructions, parsed.instructions if how.person is None else (), key=_age)
            yield parsed.conversation.of(how.person, how.people, found.notes).spoken(found.notes)
    # Every conversation has a copy of them as they then were, and only the latest still hold.
    yield from instructions


def _age(facts: Sequence[Fact]) -> float:
    return max((fact.moment.timestamp() if fact.moment else 0 for fact in facts), default=-1)


def _parsed(file: IO[bytes], how: Reading, found: Survey) -> Iterator[Parsed]:
    exported = set[tuple[str, int]]()
    for record in with_pauses(records_in(file, how.limit, how.folder, found.pass_over)):
        try:
            if record.fault:
                raise ValueError(record.fault)
            parsed = formats.parse(record.value)
            if isinstance(parsed, ExportRecord):
                _check_sources(parsed, exported)
        except (ValueError, InvalidInput) as error:
            found.bad += 1
            found.notes["messages_in_bad_records"] += formats.messages_in(record.value)
            reason = ": ".join(place_and_reason(error)) if isinstance(error, ValidationError) else str(error)
            fault = f"{printable(record.place)}: {printable(reason).rstrip('.')}"
            found.faults += [fault][: MOST_REPORTED - len(found.faults)]
        else:
            yield parsed


def _with_lines_gathered(records: Iterator[Parsed]) -> Iterator[Chat | Facts | ExportRecord]:
    """Lines that name no conversation and follow each other are one."""
    lines, count = defaultdict[str | None, list[LoneMessage]](list), 0
    for parsed in records:
        if isinstance(parsed, LoneMessage):
            lines[parsed.conversation].append(parsed)
        if (count := count + 1) >= _LONE_AT_ONCE or not isinstance(parsed, LoneMessage):
            yield from map(_gathered, lines.values())
            lines, count = defaultdict(list), 0
        if not isinstance(parsed, LoneMessage):
            yield parsed
    yield from map(_gathered, lines.values())


def _gathered(lines: Sequence[LoneMessage]) -> Chat:
    """Without a name it is known by its opening, so that a log that has grown adds only what is new."""
    name = lines[0].conversation or digest(*(line.words for line in lines[:2]))
    return Chat(ImportedConversation(id=name, messages=[line.message for line in lines]))


def _check_sources(record: ExportRecord, exported: set[tuple[str, int]]) -> None:
    if isinstance(record.value, MessageRecord):
        exported.add((record.space, record.value.id))
    elif isinstance(record.value, ItemView):
        sources = {(record.space, source.message) for source in record.value.evidence}
        if not sources or not sources <= exported:
            raise ValueError("evidence: names a message that does not come before it in the file")
