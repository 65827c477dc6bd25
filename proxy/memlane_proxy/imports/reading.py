"""Finds the records in a file, one at a time, however it was packed and saved."""

import gzip
import io
import json
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, cast

import ijson

from memlane_memory import InvalidInput, support

LARGEST_RECORD = 256 * 2**20
_LISTS = ("conversations", "results", "memories")
_IN_ACCOUNT_EXPORT = support.Pattern(r"(?>.*/)?conversations[^/]*\.json")
_ANY_JSON = support.Pattern(r"(?>.*/)?[^./][^/]*\.(?:json|jsonl|ndjson)")
# A damaged zip can make its reader seek anywhere, and can name any of three compressors.
_DAMAGED = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, OverflowError, RuntimeError, ValueError)
_LONGEST_PROBE = 2**20
_DEEPEST = 128
_MOST_VALUES = 5_000_000
_TOO_MANY_VALUES = f"One record has more than {_MOST_VALUES:,} values."
_NESTING = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}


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
            raise InvalidInput("The file is larger, unpacked, than MEMLANE_MAX_IMPORT_MB allows.")
        if self.in_record > LARGEST_RECORD:
            raise InvalidInput(f"One record is larger than {LARGEST_RECORD // 2**20} MB.")
        return text


def records_in(file: IO[bytes], limit: int) -> Iterator[RawRecord]:
    file.seek(0)
    magic = file.read(2)
    try:
        if magic == b"PK":
            with zipfile.ZipFile(file) as archive:
                for name in _members(archive, limit):
                    with archive.open(name) as member:
                        yield from _records(member, f"{name}, ", limit)
        else:
            file.seek(0)
            yield from _records(
                cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb")) if magic == b"\x1f\x8b" else file, "", limit
            )
    except UnicodeError:
        raise InvalidInput("The file is neither UTF-8 nor UTF-16; save it as UTF-8.") from None
    except _DAMAGED as error:
        raise InvalidInput(f"The archive cannot be unpacked: {error}.") from None


def unpacks_within(file: IO[bytes], size: int) -> bool:
    if file.seek(0, io.SEEK_END) > size:
        return False
    file.seek(0)
    magic = file.read(2)
    file.seek(0)
    with suppress(*_DAMAGED):
        if magic == b"PK":
            return sum(member.file_size for member in zipfile.ZipFile(file).infolist()) <= size
        if magic == b"\x1f\x8b":
            return len(gzip.GzipFile(fileobj=file, mode="rb").read(size + 1)) <= size
    return True


def _members(archive: zipfile.ZipFile, limit: int) -> list[str]:
    names = sorted(name for name in archive.namelist() if "__MACOSX" not in name)
    wanted = [name for name in names if _IN_ACCOUNT_EXPORT.fullmatch(name)] or list(filter(_ANY_JSON.fullmatch, names))
    if not wanted:
        raise InvalidInput("The archive holds no conversations.json, nor any other JSON file.")
    if sum(archive.getinfo(name).file_size for name in wanted) > limit:
        raise InvalidInput("The file is larger, unpacked, than MEMLANE_MAX_IMPORT_MB allows.")
    return wanted


def _records(raw: IO[bytes], within: str, limit: int) -> Iterator[RawRecord]:
    with _Utf8(raw, limit) as text:
        prefix = _list_in(text)
    with _Utf8(raw, limit) as text:
        first = next(filter(str.strip, iter(lambda: text.readline(_LONGEST_PROBE), "")), "").strip()
    by_line = prefix is None and (first.endswith("}") or len(first) > _LONGEST_PROBE - 100)
    with _Utf8(raw, limit) as text:
        for found in _lines(text, within) if by_line else _values(text, prefix or "", within) if first else ():
            text.in_record = text.values = 0
            yield found


def _list_in(text: _Utf8) -> str | None:
    """Where the list of records is, if the file is one value that holds them."""
    with suppress(ijson.JSONError):
        for prefix, event, _ in _events(text):
            if event == "start_array" and prefix in ("", *_LISTS):
                return f"{prefix}.item".lstrip(".")
            if (prefix, event) == ("", "end_map"):
                break
    return None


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


def _values(text: _Utf8, prefix: str, within: str) -> Iterator[RawRecord]:
    number = 0
    try:
        for number, value in enumerate(ijson.items(_events(text), prefix), 1):
            yield RawRecord(f"{within}record {number}", value)
    except ijson.JSONError as error:
        reason = (
            error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        ).splitlines()[0]
        raise InvalidInput(f"The JSON is malformed or cut short in {within}record {number + 1} ({reason}).") from None


def _events(text: _Utf8) -> Iterator[tuple[str, str, Any]]:
    """Depth is checked before the parser names each event's path, which takes time in its square."""

    def shallow() -> Iterator[tuple[str, Any]]:
        depth = 0
        for event in ijson.basic_parse(text, use_float=True, multiple_values=True):
            depth += _NESTING.get(event[0], 0)
            text.values, text.since_value = text.values + 1, 0
            if text.values > _MOST_VALUES:
                raise InvalidInput(_TOO_MANY_VALUES)
            if depth > _DEEPEST:
                raise InvalidInput(f"The JSON is nested more than {_DEEPEST} levels deep.")
            yield event

    events: Iterator[tuple[str, str, Any]] = ijson.parse(shallow())
    return events
