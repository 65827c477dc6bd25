"""Finds the records in an uploaded file, one at a time, however it was saved.

The upload may be JSON itself, a gzip, a zip, or a zip of zips. Each file in it holds JSON values or JSON Lines. Records
may stand by themselves, in an array, or in a page: an object with lists of them, such as an API returns.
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
"""The fields in which a page may hold records."""
_PARSER = ijson.get_backend("python")
"""The faster backend refuses what real exports hold: lone surrogates, and integers of 64 bits."""
_LONGEST_PROBE = 2**20
"""The characters of a line that are read to tell whether a file is JSON Lines."""
_LONGEST_REASON = 60
_DEEPEST = 128
_DEEPEST_PAGE = 3
_MOST_VALUES = 5_000_000
_TOO_MANY_VALUES = f"One record has more than {_MOST_VALUES:,} values."
_NESTING = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
"""How each of the parser's events changes the depth."""

TOO_LARGE = "The file is larger, unpacked, than MEMLANE_MAX_IMPORT_MB allows."
# A damaged zip can make its reader seek anywhere, and can name any of three compressors.
DAMAGED = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, OverflowError, RuntimeError, ValueError)
_CONVERSATIONS = Pattern(r"(?i)(?>.*/)?conversations[^/]*\.json")
_IN_ACCOUNT_EXPORT = Pattern(r"(?i)(?:.*/)?(?:conversations|memories|memories/)[^/]*\.json")
_ANY_JSON = Pattern(r"(?i)(?>.*/)?[^./][^/]*\.(?:json|jsonl|ndjson)")
_DEEPEST_ZIP = 3
_ZIP_MAGIC = b"PK"
_GZIP_MAGIC = b"\x1f\x8b"

Event: TypeAlias = tuple[str, Any]
"""The kind of a parser's event, and its value."""
Events: TypeAlias = Iterator[Event]
Unread: TypeAlias = Callable[[str], None]
"""Called with the name of each file or list that is passed over."""


@dataclass(frozen=True)
class RawRecord:
    place: str
    value: Any
    fault: str = ""
    """Why the record cannot be read, if it cannot."""


def records_in(file: IO[bytes], limit: int, folder: Path | None, unread: Unread) -> Iterator[RawRecord]:
    """Yields the upload's records. `unread` is told of each file, and each list beside them, that is passed over."""
    try:
        for name, stream in files_in(file, limit, folder, unread):
            within = f"{name}, " if name else ""
            yield from _records(stream, within, limit, unread)
    except UnicodeError:
        raise InvalidInput("The file is neither UTF-8 nor UTF-16; save it as UTF-8.", reason="file_encoding") from None
    except DAMAGED as error:
        raise InvalidInput(f"The archive cannot be unpacked: {error}.", reason="damaged_file") from None


def files_in(file: IO[bytes], limit: int, folder: Path | None, unread: Unread) -> Iterator[tuple[str, IO[bytes]]]:
    """Yields each JSON file in the upload, with its name if it has one.

    An inner zip is held in `folder`, and `unread` is told of the other files.
    """
    magic = _magic(file)
    if magic == _GZIP_MAGIC:
        yield "", cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb"))
        return
    if magic != _ZIP_MAGIC:
        yield "", file
        return

    names = [member.filename for _, _, member in _Walk(limit, folder).members(file)]
    is_account_export = any(map(_CONVERSATIONS.fullmatch, names))
    wanted = _IN_ACCOUNT_EXPORT if is_account_export else _ANY_JSON
    if not any(map(wanted.fullmatch, names)):
        raise InvalidInput(
            "The archive holds no conversations.json, nor any other JSON file.", reason="no_json_in_archive"
        )

    walk = _Walk(limit, folder)
    for name, archive, member in walk.members(file):
        if wanted.fullmatch(member.filename):
            with walk.opened(archive, member) as stream:
                yield name, stream
        else:
            unread(name)


def unpacks_within(file: IO[bytes], size: int) -> bool:
    """Returns whether the upload has at most `size` bytes when unpacked. A zip of zips is taken to have more."""
    if file.seek(0, io.SEEK_END) > size:
        return False

    magic = _magic(file)
    with suppress(*DAMAGED):
        if magic == _ZIP_MAGIC:
            members = zipfile.ZipFile(file).infolist()
            unpacked_size = sum(member.file_size for member in members)
            return unpacked_size <= size and not any(map(_is_zip, members))
        if magic == _GZIP_MAGIC:
            unpacked = gzip.GzipFile(fileobj=file, mode="rb").read(size + 1)
            return len(unpacked) <= size
    return True


class _Walk:
    """One pass over an archive, with one limit for all that it unpacks."""

    def __init__(self, limit: int, folder: Path | None) -> None:
        self._bytes_left = limit
        self._folder = folder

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
        self._bytes_left -= member.file_size
        if self._bytes_left < 0:
            raise InvalidInput(TOO_LARGE, reason="file_too_large")
        return archive.open(member)


def _is_zip(member: zipfile.ZipInfo) -> bool:
    return member.filename.lower().endswith(".zip") and "__MACOSX" not in member.filename


def _magic(file: IO[bytes]) -> bytes:
    file.seek(0)
    magic = file.read(2)
    file.seek(0)
    return magic


class _Utf8:
    """A text stream as the UTF-8 that the parser wants. It counts what is read, since an archive can lie about it."""

    def __init__(self, raw: IO[bytes], limit: int) -> None:
        raw.seek(0)
        encoding = json.detect_encoding(raw.read(4))
        self._text = io.TextIOWrapper(raw, encoding)
        raw.seek(0)
        self._raw = raw
        self._limit = limit

        self.record_bytes = 0
        self.record_values = 0
        self.since_value = 0
        """The characters that have been read since the parser's last event."""

    def read(self, size: int) -> bytes:
        # The parser reads an unfinished string again with each piece, so pieces grow with it.
        if size:
            size = max(size, self.since_value // 2)
        return self._counted(self._text.read(size)).encode()

    def readline(self, size: int = LARGEST_RECORD + 1) -> str:
        return self._counted(self._text.readline(size))

    def __enter__(self) -> "_Utf8":
        return self

    def __exit__(self, *_: object) -> None:
        self._text.detach()

    def _counted(self, text: str) -> str:
        self.record_bytes += len(text) if text.isascii() else len(text.encode())
        self.since_value += len(text)
        if self._raw.tell() > self._limit:
            raise InvalidInput(TOO_LARGE, reason="file_too_large")
        if self.record_bytes > LARGEST_RECORD:
            raise InvalidInput(f"One record is larger than {LARGEST_RECORD // 2**20} MB.", reason="file_too_large")
        return text


def _records(raw: IO[bytes], within: str, limit: int, unread: Unread) -> Iterator[RawRecord]:
    """Yields the records of one JSON file. The place of each begins with `within`."""
    with _Utf8(raw, limit) as text:
        opening = list(islice(_line_openings(text), 3))
    if not opening:
        return

    read_records = _from_lines if _is_json_lines(opening) else _from_values
    with _Utf8(raw, limit) as text:
        for record in read_records(text, within):
            text.record_bytes = 0
            text.record_values = 0
            yield from _unpaged(record, unread)


def _line_openings(text: _Utf8) -> Iterator[str]:
    """Yields the start of each line that is not blank."""
    while piece := text.readline(_LONGEST_PROBE):
        line = piece.strip()
        if line:
            yield line
        while piece and not piece.endswith("\n"):
            piece = text.readline(_LONGEST_PROBE)
            text.record_bytes = 0


def _is_json_lines(opening: Sequence[str]) -> bool:
    """Returns whether a file that opens with these lines is JSON Lines.

    The first line may be cut, and a single JSON value too may have a line for each record.
    """

    def is_object(line: str) -> bool:
        if not line.startswith("{"):
            return False
        if len(line) > _LONGEST_PROBE - 100:  # Only its start may have been read.
            return True
        try:
            return bool(json.loads(line))
        except (ValueError, RecursionError):
            return False

    first, second, third = [*opening, "", ""][:3]
    if len(first) < _LONGEST_PROBE - 100 and is_object(first):
        return True
    return is_object(second) and not first.endswith("[") and not third.startswith(("]", "}", ","))


def _from_lines(text: _Utf8, within: str) -> Iterator[RawRecord]:
    read: Callable[[], str] = text.readline
    for number, line in enumerate(iter(read, ""), 1):
        line = line.strip().lstrip("\ufeff")
        if not line:
            continue
        if len(line) > _MOST_VALUES and line.count("{") + line.count("[") + line.count(",") > _MOST_VALUES:
            raise InvalidInput(_TOO_MANY_VALUES, reason="file_too_large")

        place = f"{within}line {number}"
        try:
            yield RawRecord(place, json.loads(line))
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "too deep")
            yield RawRecord(place, None, f"not valid JSON ({reason})")


def _from_values(text: _Utf8, within: str) -> Iterator[RawRecord]:
    number = 0
    try:
        for number, value in enumerate(_outermost(_events(text)), 1):
            yield RawRecord(f"{within}record {number}", value)
    except ijson.JSONError as error:
        reason = str(error).splitlines()[0][:_LONGEST_REASON]
        raise InvalidInput(
            f"The JSON is malformed or cut short in {within}record {number + 1} ({reason}).", reason="damaged_file"
        ) from None


def _events(text: _Utf8) -> Events:
    depth = 0
    for event in _PARSER.basic_parse(text, use_float=True, multiple_values=True):
        depth += _NESTING.get(event[0], 0)
        text.record_values += 1
        text.since_value = 0
        if text.record_values > _MOST_VALUES:
            raise InvalidInput(_TOO_MANY_VALUES, reason="file_too_large")
        if depth > _DEEPEST:
            raise InvalidInput(f"The JSON is nested more than {_DEEPEST} levels deep.", reason="damaged_file")
        yield event


def _outermost(events: Events) -> Iterator[Any]:
    """Yields a file's values. A list of records may be too long to hold, so its elements are yielded one by one."""
    for kind, value in events:
        if kind == "start_array":
            yield from _elements(events)
        elif kind == "start_map":
            yield from _outermost_object(events)
        else:
            yield value


def _outermost_object(events: Events) -> Iterator[Any]:
    """Yields the records in an object's lists if it is a page, and then the rest of the object."""
    rest: dict[str, Any] = {}
    while True:
        kind, key = next(events)
        if kind != "map_key":
            break
        event = next(events)
        if event[0] == "start_array" and key in _LISTS and not is_record(rest):
            for element in _elements(events):
                yield _with_page_user(element, rest)
            rest[key] = []
        else:
            rest[key] = _built(event, events)
    yield rest


def _elements(events: Events) -> Iterator[Any]:
    while (event := next(events))[0] != "end_array":
        yield _built(event, events)


def _built(event: Event, events: Events) -> Any:
    """Returns the whole value that begins with `event`."""
    builder = ijson.ObjectBuilder()
    depth = 0
    while True:
        builder.event(*event)
        depth += _NESTING.get(event[0], 0)
        if not depth:
            return builder.value
        event = next(events)


def _unpaged(record: RawRecord, unread: Unread, depth: int = 0) -> Iterator[RawRecord]:
    """Yields the records in a page, wherever that stands. Anything else is yielded as it is."""
    page = record.value
    if not isinstance(page, dict) or depth >= _DEEPEST_PAGE:
        yield record
        return
    lists = {name for name in _LISTS if isinstance(page.get(name), list | dict)}
    if not lists or is_record(page):
        yield record
        return

    for name, values in page.items():
        if name in lists:
            elements = values if isinstance(values, list) else [values]
            for number, element in enumerate(elements):
                inner = RawRecord(f"{record.place}, {name}[{number}]", _with_page_user(element, page))
                yield from _unpaged(inner, unread, depth + 1)
        elif values and isinstance(values, list):
            unread(f"the list {name}")


def _with_page_user(value: Any, page: Mapping[str, Any]) -> Any:
    """Returns the record with its page's `user_id`, unless it has its own."""
    if "user_id" in page and isinstance(value, dict):
        return {"user_id": page["user_id"]} | value
    return value
