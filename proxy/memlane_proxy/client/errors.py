"""The client's errors, by what a caller can do about them."""

import json
from contextlib import suppress

from memlane_memory import MemlaneError


class ClientError(MemlaneError):
    """`status` is None if the server did not answer. `code` names the cause, and `param` the field or place."""

    def __init__(
        self, message: str, status: int | None = None, *, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param
        self.retry_after: float | None = None


class InvalidRequest(ClientError):
    """The request is malformed or too large. Nothing was changed."""


class Unauthorized(ClientError):
    """The key is missing, unknown or revoked."""


class Forbidden(ClientError):
    """The key may not do this, or the item is locked."""


class NotFound(ClientError):
    """What was asked for does not exist, or is someone else's."""


class Conflict(ClientError):
    """The limit on items is reached, or the memory was erased meanwhile."""


class RateLimited(ClientError):
    """Try again after `retry_after` seconds."""


class Unavailable(ClientError):
    """The server did not answer, or cannot reach its store."""


_ERRORS_BY_STATUS = {
    400: InvalidRequest,
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    413: InvalidRequest,
    429: RateLimited,
}


def error_of(data: bytes, status: int, retry_after: str | None = None) -> ClientError:
    """Returns the error for a response. If the body is not in OpenAI's error shape, the message is only the status."""
    fallback = Unavailable if status >= 500 else ClientError
    kind = _ERRORS_BY_STATUS.get(status, fallback)

    error = kind(f"The server answered {status}.", status)
    with suppress(ValueError, RecursionError, LookupError, TypeError, AttributeError):
        details = json.loads(data)["error"]
        message = str(details["message"] or error)
        error = kind(message, status, code=details.get("code"), param=details.get("param"))

    if retry_after and retry_after.isdecimal():
        error.retry_after = float(retry_after)
    return error
