"""Finds the JSON files in what was uploaded: itself, a gzip, a zip, or a zip of zips."""

import gzip
import io
import lzma
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from memlane_memory import InvalidInput, support

TOO_LARGE = "The file is larger, unpacked, than MEMLANE_MAX_IMPORT_MB allows."
# A damaged zip can make its reader seek anywhere, and can name any of three compressors.
DAMAGED = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, OverflowError, RuntimeError, ValueError)
_CONVERSATIONS = support.Pattern(r"(?i)(?>.*/)?conversations[^/]*\.json")
_IN_ACCOUNT_EXPORT = support.Pattern(r"(?i)(?>.*/)?(?:conversations|memories)[^/]*\.json")
_ANY_JSON = support.Pattern(r"(?i)(?>.*/)?[^./][^/]*\.(?:json|jsonl|ndjson)")
_DEEPEST = 3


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
                if _is_zip(member) and depth < _DEEPEST:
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
