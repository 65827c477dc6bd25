"""A provider's reply, however it was obtained."""

from dataclasses import dataclass, field
from typing import Protocol

from memlane_proxy.http.call import Headers


class Answer(Protocol):
    """Reading raises `ApiError` if the provider fails."""

    status: int
    headers: Headers
    streamed: bool

    @property
    def exhausted(self) -> bool: ...

    async def read(self) -> bytes:
        """The whole body. It can be read again."""

    async def read_some(self) -> bytes: ...


@dataclass
class OwnAnswer:
    """JSON that Memlane gives in a provider's place."""

    data: bytes
    status: int = 200
    headers: Headers = field(default_factory=lambda: [(b"content-type", b"application/json")])
    streamed: bool = False
    exhausted: bool = True

    async def read(self) -> bytes:
        return self.data

    async def read_some(self) -> bytes:
        return b""
