"""Frames server-sent events. Works on bytes: a chunk can end inside a character, and only CR and LF end lines."""

import re  # noqa: TID251 - For one pattern on bytes, which repeats nothing.
from dataclasses import dataclass

from memlane_proxy.http.body import dump

_BLANK_LINE = re.compile(rb"(?>\r\n|\r|\n){2}")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


@dataclass(frozen=True)
class ServerEvent:
    raw: bytes
    """The event exactly as it arrived, with the blank line that ends it."""

    @property
    def data(self) -> bytes:
        lines = self.raw.removeprefix(_BYTE_ORDER_MARK).splitlines()
        return b"\n".join(line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:"))


class EventReader:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def __len__(self) -> int:
        return len(self._buffer)

    def feed(self, chunk: bytes) -> list[ServerEvent]:
        """Adds a chunk, and returns the events that it completes."""
        # A blank line takes up to four bytes, so it may have begun in the last three of the buffer.
        search_from = max(len(self._buffer) - 3, 0)
        self._buffer += chunk

        events = []
        start = 0
        for match in _BLANK_LINE.finditer(self._buffer, search_from):
            events.append(ServerEvent(bytes(self._buffer[start : match.end()])))
            start = match.end()
        if start:
            self._buffer = self._buffer[start:]
        return events

    def rest(self) -> ServerEvent:
        """Returns what the stream ended with, if that was not a blank line."""
        return ServerEvent(bytes(self._buffer))


def encode(data: object, name: str | None = None) -> bytes:
    name_line = f"event: {name}\n".encode() if name else b""
    return name_line + b"data: " + dump(data) + b"\n\n"
