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
"""How many faults, unread parts or people a report names."""
_LONE_AT_ONCE = 5000
"""How many messages on lines of their own are gathered into conversations at a time."""
_LONGEST_NAME = 200
_LIGHT = 2 * 2**20
"""A file that unpacks to at most this many bytes is read in this process."""


@dataclass(frozen=True)
class Reading:
    limit: int
    """The most bytes that the file may unpack to."""
    folder: Path | None = None
    """The folder for temporary files."""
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
    """Whether the file has other messages than those of items that were added by hand."""
    bad: int = 0
    faults: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    """This and `faults` hold only the first few."""
    notes: Counter[str] = field(default_factory=Counter)
    """What is left out or shortened, by its name in the report."""
    people: set[str] = field(default_factory=set)

    def pass_over(self, name: str) -> None:
        """Notes a part of the upload that is not read."""
        name = printable(name)
        if name in self.unread:
            return
        self.notes["unread_parts"] += 1
        if len(self.unread) < MOST_REPORTED:
            self.unread.append(name)


def printable(name: str) -> str:
    return name[:_LONGEST_NAME].encode(errors="replace").decode()


def survey(file: IO[bytes], how: Reading) -> Survey:
    if unpacks_within(file, _LIGHT):
        return _survey(file, how)
    work = partial(_on_descriptor, _survey, file.fileno(), how)
    return child.result_of(work, [file.fileno()])


def good_records(file: IO[bytes], how: Reading) -> Iterator[Record]:
    if unpacks_within(file, _LIGHT):
        yield from _checked_records(file, how, Survey())
    else:
        work = partial(_on_descriptor, _checked_records, file.fileno(), how, Survey())
        yield from child.values_of(work, [file.fileno()])


def _on_descriptor(work: Callable[..., T], descriptor: int, *arguments: object) -> T:
    return work(os.fdopen(descriptor, "rb"), *arguments)


def _survey(file: IO[bytes], how: Reading) -> Survey:
    findings = Survey()
    for record in with_pauses(_checked_records(file, how, findings)):
        findings.records += 1
        if isinstance(record, Conversation):
            user_texts = [
                message.content for message in record.messages if message.role == "user" and not message.abandoned
            ]
            findings.messages += len(record.messages)
            findings.notes["shortened"] += sum(len(message.content) > LONGEST_MESSAGE for message in record.messages)
            findings.user_messages += len(user_texts)
            findings.user_characters += sum(min(len(text), 4000) for text in user_texts)
            findings.has_talk = True
        elif isinstance(record, ExportRecord) and isinstance(record.value, MessageRecord):
            findings.messages += 1
            findings.has_talk |= record.value.role != "note"
    return findings


def _checked_records(file: IO[bytes], how: Reading, findings: Survey) -> Iterator[Record]:
    """Yields the records to import, and notes in `findings` who they name and what is left out."""
    instructions: Sequence[Fact] = ()
    for parsed in _with_lines_gathered(_parsed(file, how, findings)):
        if isinstance(parsed, ExportRecord):
            yield parsed
        elif isinstance(parsed, Facts):
            if parsed.user:
                findings.people.add(parsed.user)
            findings.notes["skipped_inactive"] += parsed.inactive
            if how.person in (None, parsed.user):
                yield from parsed.facts
            else:
                findings.notes[OTHERS] += len(parsed.facts)
        else:
            findings.people |= parsed.conversation.people()
            findings.notes.update({f"skipped_{reason}": count for reason, count in parsed.left_out.items()})
            if how.person is None:
                instructions = max(instructions, parsed.instructions, key=_newest_time)
            conversation = parsed.conversation.of(how.person, how.people, findings.notes)
            yield conversation.spoken(findings.notes)

    # Every conversation has a copy of the custom instructions as they then were, and only the latest still hold.
    yield from instructions


def _newest_time(facts: Sequence[Fact]) -> float:
    timestamps = (fact.moment.timestamp() if fact.moment else 0 for fact in facts)
    return max(timestamps, default=-1)


def _parsed(file: IO[bytes], how: Reading, findings: Survey) -> Iterator[Parsed]:
    """Yields the records that can be parsed, and counts the others in `findings`."""
    exported: set[tuple[str, int]] = set()
    for record in with_pauses(records_in(file, how.limit, how.folder, findings.pass_over)):
        try:
            if record.fault:
                raise ValueError(record.fault)
            parsed = formats.parse(record.value)
            if isinstance(parsed, ExportRecord):
                _check_sources(parsed, exported)
        except (ValueError, InvalidInput) as error:
            findings.bad += 1
            findings.notes["messages_in_bad_records"] += formats.messages_in(record.value)
            if len(findings.faults) < MOST_REPORTED:
                findings.faults.append(_fault(record.place, error))
        else:
            yield parsed


def _fault(place: str, error: Exception) -> str:
    reason = ": ".join(place_and_reason(error)) if isinstance(error, ValidationError) else str(error)
    return f"{printable(place)}: {printable(reason).rstrip('.')}"


def _with_lines_gathered(records: Iterator[Parsed]) -> Iterator[Chat | Facts | ExportRecord]:
    """Yields the records, with each run of lone messages gathered into conversations.

    Lines that name no conversation and follow each other are one conversation.
    """
    lines: defaultdict[str | None, list[LoneMessage]] = defaultdict(list)
    count = 0
    for parsed in records:
        if isinstance(parsed, LoneMessage):
            lines[parsed.conversation].append(parsed)
            count += 1
            if count < _LONE_AT_ONCE:
                continue

        yield from map(_gathered, lines.values())
        lines = defaultdict(list)
        count = 0
        if not isinstance(parsed, LoneMessage):
            yield parsed
    yield from map(_gathered, lines.values())


def _gathered(lines: Sequence[LoneMessage]) -> Chat:
    """Returns the lines as a conversation.

    One without a name is known by its opening, so that a log that has grown adds only what is new.
    """
    name = lines[0].conversation or digest(*(line.words for line in lines[:2]))
    return Chat(ImportedConversation(id=name, messages=[line.message for line in lines]))


def _check_sources(record: ExportRecord, exported: set[tuple[str, int]]) -> None:
    """Adds an exported message to `exported`. Refuses an item whose evidence is not among those messages."""
    if isinstance(record.value, MessageRecord):
        exported.add((record.space, record.value.id))
    elif isinstance(record.value, ItemView):
        sources = {(record.space, source.message) for source in record.value.evidence}
        if not sources or not sources <= exported:
            raise ValueError("evidence: names a message that does not come before it in the file")
