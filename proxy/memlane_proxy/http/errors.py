"""The errors that Memlane itself answers with."""

import math
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastapi.exceptions import RequestValidationError
    from pydantic import ValidationError

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ANTHROPIC_TYPES = {404: "not_found_error", 413: "request_too_large", 504: "timeout_error", 529: "overloaded_error"}
_REASONS = {"string_too_long": "too_long", "too_long": "too_many", "string_too_short": "empty", "too_short": "empty"}
"""The reason that an error gives, by pydantic's type of fault."""


class ApiError(Exception):
    """`reason` narrows the code down, and `limit` is the most that a value may have. The page words errors by them."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        param: str | None = None,
        reason: str | None = None,
        limit: int | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param
        self.reason = reason
        self.limit = limit
        self.headers: dict[str, str] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ApiError, (self.status, self.code, str(self), self.param, self.reason, self.limit)

    def in_openai_shape(self) -> dict[str, Any]:
        default = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = _TYPES.get(self.status, default)
        error: dict[str, Any] = {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        if self.reason:
            error["reason"] = self.reason
        if self.limit:
            error["limit"] = self.limit
        return {"error": error}

    def in_anthropic_shape(self) -> dict[str, Any]:
        default = "api_error" if self.status >= 500 else "invalid_request_error"
        kind = (_TYPES | _ANTHROPIC_TYPES).get(self.status, default)
        return {"type": "error", "error": {"type": kind, "message": str(self)}}


class Skip(Exception):
    """The request goes on without memory. The message is the reason that the status header gives."""


def too_often(code: str, message: str, seconds: float) -> ApiError:
    error = ApiError(429, code, message)
    error.headers["retry-after"] = str(math.ceil(seconds))
    return error


def internal_error(request_id: str) -> ApiError:
    return ApiError(500, "internal_error", f"Memlane failed. Its log has the cause, under {request_id}.")


def invalid_value(error: "ValidationError | RequestValidationError", *, outcome: str = "") -> ApiError:
    """Returns the error for the first invalid value. `outcome` is a sentence to end its message."""
    first = error.errors()[0]
    place, fault = place_and_reason(error)
    message = f"{place}: {fault}. {outcome}".strip()
    limit = first.get("ctx", {}).get("max_length")
    return ApiError(400, "invalid_value", message, place, _REASONS.get(first["type"]), limit)


def place_and_reason(error: "ValidationError | RequestValidationError") -> tuple[str, str]:
    """Returns where the first invalid value is, such as `messages[0].role`, and what is wrong with it."""
    first = error.errors()[0]
    steps = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])
    place = "".join(steps).lstrip(".")
    reason = first["msg"].removeprefix("Value error, ").rstrip(".")
    return place, reason
