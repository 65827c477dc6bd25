"""A provider's reply, however it was obtained."""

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
