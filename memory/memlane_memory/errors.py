"""The engine's errors. Other libraries' exceptions are converted to these at the boundary.

Keeps a fault that hits every request from flooding the log.
"""

import time
import traceback
from pathlib import Path

_INTERVAL = 60
_last: dict[str, float] = {}


class MemlaneError(Exception):
    """The root of every error that Memlane raises on purpose."""


class InvalidInput(MemlaneError):
    """The caller's input cannot be used. Nothing was changed."""


class OverLimit(InvalidInput):
    """The user has as many items as they may."""


class Locked(InvalidInput):
    """The item is the operator's, and its user cannot change it."""


class Backlog(InvalidInput):
    """The user's queue is full. The same call will succeed when it has drained."""


class NotFound(MemlaneError):
    """There is no such thing in this scope. It may well exist in another."""


class PatternTimeout(MemlaneError):
    """A regular expression took too long on some text."""


class ErasedMeanwhile(MemlaneError):
    """The memory was erased after this work began, so the work stops."""


class StoreError(MemlaneError):
    """The database cannot be opened, read or written."""


class BadData(StoreError):
    """The fault is in these rows, so trying again will not help."""


class EmbedderError(MemlaneError):
    """The embedder cannot be loaded, or gave no usable vectors."""


class EmbedderUnavailable(EmbedderError):
    """The model is not here and cannot be downloaded now."""


class EmbedderLoading(EmbedderError):
    """The model is on its way."""


class ExtractionError(MemlaneError):
    """The chat model failed, or its answer cannot be read."""


class ModelUnavailable(ExtractionError):
    """The provider is down, or `busy` as by a 429. The same call will work later, so the turns wait."""

    def __init__(self, message: str, *, busy: bool = False, retry_after: float = 0) -> None:
        super().__init__(message)
        self.busy, self.retry_after = busy, retry_after


class ModelRefused(ExtractionError):
    """The provider will not take this text, so it is not sent again."""


def locked() -> Locked:
    return Locked("This item is locked: only the operator can change or erase it.")


def describe(error: BaseException) -> str:
    """A line for logs. Foreign errors may quote their input, so only their type and place are given."""
    if isinstance(error, MemlaneError):
        return str(error)
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if "memlane_" in frame.filename]
    place = f" in {Path(own[-1].filename).name}:{own[-1].lineno}" if own and not isinstance(error, TimeoutError) else ""
    return type(error).__name__ + place


def should_log(subject: str) -> bool:
    """True at most once a minute for each of a fixed set of subjects."""
    if time.monotonic() - _last.get(subject, -_INTERVAL) < _INTERVAL:
        return False
    _last[subject] = time.monotonic()
    return True
