"""Frames server-sent events. Works on bytes: a chunk can end inside a character, and only CR and LF end lines."""

import re  # noqa: TID251 - For one pattern on bytes, which repeats nothing.
from dataclasses import dataclass

from memlane_proxy.http.body import dump

_BLANK_LINE = re.compile(rb"(?>\r\n|\r|\n){2}")


@dataclass(frozen=True)
class ServerEvent:
    raw: bytes
    """Exactly as it arrived, with the blank line that ends it."""

    @property
    def data(self) -> bytes:
        lines = self.raw.removeprefix(b"\xef\xbb\xbf").splitlines()
        return b"\n".join(line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:"))


class EventReader:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def __len__(self) -> int:
        return len(self._buffer)

    def feed(self, chunk: bytes) -> list[ServerEvent]:
        searched = max(len(self._buffer) - 3, 0)
        self._buffer += chunk
        events, start = [], 0
        for match in _BLANK_LINE.finditer(self._buffer, searched):
            events.append(ServerEvent(bytes(self._buffer[start : match.end()])))
            start = match.end()
        self._buffer = self._buffer[start:] if start else self._buffer
        return events

    def rest(self) -> ServerEvent:
        """What the stream ended with, if that was not a blank line."""
        return ServerEvent(bytes(self._buffer))


def encode(data: object, name: str | None = None) -> bytes:
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + dump(data) + b"\n\n"
