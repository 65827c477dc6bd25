"""Finds the records in a file, one at a time, however it was saved.

Finds the JSON files in what was uploaded: itself, a gzip, a zip, or a zip of zips.
"""

import gzip
import io
import json
import lzma
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any, TypeAlias, cast

import ijson

from memlane_memory import InvalidInput
from memlane_memory.for_proxy.helpers import Pattern
from memlane_proxy.imports.formats import is_record

LARGEST_RECORD = 256 * 2**20
_LISTS = ("conversations", "results", "memories", "items", "data", "chats")
_PARSER = ijson.get_backend("python")
"""The faster one refuses what real exports hold: lone surrogates, and integers of 64 bits."""
_LONGEST_PROBE = 2**20
_LONGEST_REASON = 60
_DEEPEST = 128
_DEEPEST_PAGE = 3
_MOST_VALUES = 5_000_000
_TOO_MANY_VALUES = f"One record has more than {_MOST_VALUES:,} values."
_NESTING = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}

Event: TypeAlias = tuple[str, Any]
Events: TypeAlias = Iterator[Event]
Unread: TypeAlias = Callable[[str], None]

TOO_LARGE = "The file is larger, unpacked, than MEMLANE_MAX_IMPORT_MB allows."
# A damaged zip can make its reader seek anywhere, and can name any of three compressors.
DAMAGED = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, OverflowError, RuntimeError, ValueError)
_CONVERSATIONS = Pattern(r"(?i)(?>.*/)?conversations[^/]*\.json")
_IN_ACCOUNT_EXPORT = Pattern(r"(?i)(?>.*/)?(?:conversations|memories)[^/]*\.json")
_ANY_JSON = Pattern(r"(?i)(?>.*/)?[^./][^/]*\.(?:json|jsonl|ndjson)")
_DEEPEST_ZIP = 3


@dataclass(frozen=True)
class RawRecord:
    place: str
    value: Any
    fault: str = ""
    """Why it cannot be read, if it cannot."""


class _Utf8:
    """A text stream as the UTF-8 that the parser wants. It counts what is read, since an archive can lie about it."""

    def __init__(self, raw: IO[bytes], limit: int) -> None:
        raw.seek(0)
        self._raw, self._text, self._limit = raw, io.TextIOWrapper(raw, json.detect_encoding(raw.read(4))), limit
        raw.seek(0)
        self.in_record = self.values = self.since_value = 0

    def read(self, size: int) -> bytes:
        # The parser reads an unfinished string again with each piece, so pieces grow with it.
        return self._counted(self._text.read(size and max(size, self.since_value // 2))).encode()

    def readline(self, size: int = LARGEST_RECORD + 1) -> str:
        return self._counted(self._text.readline(size))

    def __enter__(self) -> "_Utf8":
        return self

    def __exit__(self, *_: object) -> None:
        self._text.detach()

    def _counted(self, text: str) -> str:
        self.in_record += len(text) if text.isascii() else len(text.encode())
        self.since_value += len(text)
        if self._raw.tell() > self._limit:
            raise InvalidInput(TOO_LARGE)
        if self.in_record > LARGEST_RECORD:
            raise InvalidInput(f"One record is larger than {LARGEST_RECORD // 2**20} MB.")
        return text


def records_in(file: IO[bytes], limit: int, folder: Path | None, unread: Unread) -> Iterator[RawRecord]:
    """`unread` is told of each file, and each list beside the records, that is passed over."""
    try:
        for name, stream in files_in(file, limit, folder, unread):
            yield from _records(stream, f"{name}, " if name else "", limit, unread)
    except UnicodeError:
        raise InvalidInput("The file is neither UTF-8 nor UTF-16; save it as UTF-8.") from None
    except DAMAGED as error:
        raise InvalidInput(f"The archive cannot be unpacked: {error}.") from None


def _records(raw: IO[bytes], within: str, limit: int, unread: Unread) -> Iterator[RawRecord]:
    with _Utf8(raw, limit) as text:
        opening = list(islice(_line_openings(text), 3))
    with _Utf8(raw, limit) as text:
        for found in (_lines if _is_by_line(opening) else _values)(text, within) if opening else ():
            text.in_record = text.values = 0
            yield from _unpaged(found, unread)


def _line_openings(text: _Utf8) -> Iterator[str]:
    while rest := text.readline(_LONGEST_PROBE):
        if line := rest.strip():
            yield line
        while rest and not rest.endswith("\n"):
            rest, text.in_record = text.readline(_LONGEST_PROBE), 0


def _is_by_line(opening: Sequence[str]) -> bool:
    """The first line may be cut, and one JSON value too may have a line for each record."""

    def is_object(line: str) -> bool:
        with suppress(ValueError, RecursionError):
            return line.startswith("{") and (len(line) > _LONGEST_PROBE - 100 or bool(json.loads(line)))
        return False

    first, second, third = [*opening, "", ""][:3]
    if len(first) < _LONGEST_PROBE - 100 and is_object(first):
        return True
    return is_object(second) and not first.endswith("[") and not third.startswith(("]", "}", ","))


def _lines(text: _Utf8, within: str) -> Iterator[RawRecord]:
    read: Callable[[], str] = text.readline
    for number, line in enumerate(iter(read, ""), 1):
        if line := line.strip().lstrip("\ufeff"):
            if len(line) > _MOST_VALUES and line.count("{") + line.count("[") + line.count(",") > _MOST_VALUES:
                raise InvalidInput(_TOO_MANY_VALUES)
            try:
                yield RawRecord(f"{within}line {number}", json.loads(line))
            except (ValueError, RecursionError) as error:
                yield RawRecord(f"{within}line {number}", None, f"not valid JSON ({getattr(error, 'msg', 'too deep')})")


def _values(text: _Utf8, within: str) -> Iterator[RawRecord]:
    number = 0
    try:
        for number, value in enumerate(_outermost(_events(text)), 1):
            yield RawRecord(f"{within}record {number}", value)
    except ijson.JSONError as error:
        reason = str(error).splitlines()[0][:_LONGEST_REASON]
        raise InvalidInput(f"The JSON is malformed or cut short in {within}record {number + 1} ({reason}).") from None


def _outermost(events: Events) -> Iterator[Any]:
    """A file's values, or those of its lists of records, which may be too long to hold. The rest of a page follows."""
    for event in events:
        if event[0] == "start_array":
            yield from _elements(events)
        elif event[0] != "start_map":
            yield event[1]
        else:
            rest: dict[str, Any] = {}
            while (key := next(events))[0] == "map_key":
                if (event := next(events))[0] == "start_array" and key[1] in _LISTS and not is_record(rest):
                    yield from (_owned(each, rest) for each in _elements(events))
                    rest[key[1]] = []
                else:
                    rest[key[1]] = _built(event, events)
            yield rest


def _elements(events: Events) -> Iterator[Any]:
    while (event := next(events))[0] != "end_array":
        yield _built(event, events)


def _built(event: Event, events: Events) -> Any:
    builder, depth = ijson.ObjectBuilder(), 0
    while True:
        builder.event(*event)
        if not (depth := depth + _NESTING.get(event[0], 0)):
            return builder.value
        event = next(events)


def _unpaged(record: RawRecord, unread: Unread, depth: int = 0) -> Iterator[RawRecord]:
    """A page holds lists of records, wherever it stands."""
    page = record.value if isinstance(record.value, dict) and depth < _DEEPEST_PAGE else {}
    lists = {name: page[name] for name in _LISTS if isinstance(page.get(name), list | dict)}
    if not lists or is_record(page):
        yield record
        return
    for name, values in page.items():
        if name in lists:
            for number, value in enumerate(values if isinstance(values, list) else [values]):
                inner = RawRecord(f"{record.place}, {name}[{number}]", _owned(value, page))
                yield from _unpaged(inner, unread, depth + 1)
        elif values and isinstance(values, list):
            unread(f"the list {name}")


def _owned(value: Any, page: Mapping[str, Any]) -> Any:
    return {"user_id": page["user_id"]} | value if "user_id" in page and isinstance(value, dict) else value


def _events(text: _Utf8) -> Events:
    depth = 0
    for event in _PARSER.basic_parse(text, use_float=True, multiple_values=True):
        depth += _NESTING.get(event[0], 0)
        text.values, text.since_value = text.values + 1, 0
        if text.values > _MOST_VALUES:
            raise InvalidInput(_TOO_MANY_VALUES)
        if depth > _DEEPEST:
            raise InvalidInput(f"The JSON is nested more than {_DEEPEST} levels deep.")
        yield event


def files_in(
    file: IO[bytes], limit: int, folder: Path | None, unread: Callable[[str], None]
) -> Iterator[tuple[str, IO[bytes]]]:
    """Each with its name, if it has one. An inner zip is held in `folder`, and `unread` is told of other files."""
    if (magic := _magic(file)) != b"PK":
        yield "", cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb")) if magic == b"\x1f\x8b" else file
        return
    names = [member.filename for _, _, member in _Walk(limit, folder).members(file)]
    wanted = _IN_ACCOUNT_EXPORT if any(map(_CONVERSATIONS.fullmatch, names)) else _ANY_JSON
    if not any(map(wanted.fullmatch, names)):
        raise InvalidInput("The archive holds no conversations.json, nor any other JSON file.")
    walk = _Walk(limit, folder)
    for name, archive, member in walk.members(file):
        if wanted.fullmatch(member.filename):
            with walk.opened(archive, member) as stream:
                yield name, stream
        else:
            unread(name)


def unpacks_within(file: IO[bytes], size: int) -> bool:
    if file.seek(0, io.SEEK_END) > size:
        return False
    magic = _magic(file)
    with suppress(*DAMAGED):
        if magic == b"PK":
            members = zipfile.ZipFile(file).infolist()
            return sum(member.file_size for member in members) <= size and not any(map(_is_zip, members))
        if magic == b"\x1f\x8b":
            return len(gzip.GzipFile(fileobj=file, mode="rb").read(size + 1)) <= size
    return True


class _Walk:
    """One pass over an archive, with one limit for all that it unpacks."""

    def __init__(self, limit: int, folder: Path | None) -> None:
        self._left, self._folder = limit, folder

    def members(
        self, file: IO[bytes], within: str = "", depth: int = 1
    ) -> Iterator[tuple[str, zipfile.ZipFile, zipfile.ZipInfo]]:
        with zipfile.ZipFile(file) as archive:
            for member in sorted(archive.infolist(), key=lambda member: member.filename):
                if _is_zip(member) and depth < _DEEPEST_ZIP:
                    # A zip is read back and forth, which a compressed stream can do only by starting again.
                    with self.opened(archive, member) as inner, tempfile.TemporaryFile(dir=self._folder) as copy:
                        shutil.copyfileobj(inner, copy)
                        yield from self.members(copy, f"{within}{member.filename}/", depth + 1)
                elif not member.is_dir() and "__MACOSX" not in member.filename:
                    yield within + member.filename, archive, member

    def opened(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
        self._left -= member.file_size
        if self._left < 0:
            raise InvalidInput(TOO_LARGE)
        return archive.open(member)


def _is_zip(member: zipfile.ZipInfo) -> bool:
    return member.filename.lower().endswith(".zip") and "__MACOSX" not in member.filename


def _magic(file: IO[bytes]) -> bytes:
    file.seek(0)
    magic = file.read(2)
    file.seek(0)
    return magic
