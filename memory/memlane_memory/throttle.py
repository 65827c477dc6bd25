"""Keeps a fault that hits every request from flooding the log."""

import time

_INTERVAL = 60
_last: dict[str, float] = {}


def should_log(subject: str) -> bool:
    """True at most once a minute for each of a fixed set of subjects."""
    if time.monotonic() - _last.get(subject, -_INTERVAL) < _INTERVAL:
        return False
    _last[subject] = time.monotonic()
    return True
