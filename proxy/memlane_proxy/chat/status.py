"""The reply headers that say what memory did, and why."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from memlane_config.values import Mode
from memlane_memory import Recall
from memlane_memory.for_proxy.helpers import should_log

log = logging.getLogger("memlane")

STATUS = "x-memory-status"
TOKENS = "x-memory-tokens"
RECEIPT = "x-memory-receipt"
DROPPED = "x-memory-dropped"
TIMING = "server-timing"
_ADVICE = {
    "no-user": "A chat named no user and got no memory. Send X-Memory-User, or set MEMLANE_DEFAULT_USER.",
    "placeholder": "A chat's user or space was an unfilled placeholder, so it got no memory. Check the client.",
    "invalid-user": "A chat's user id was too long or held control characters, so it got no memory.",
    "unchecked-token": "A chat named its user in a signed token and got no memory. Set MEMLANE_FRONT_END_SECRET.",
    "invalid-token": "A chat's user token was expired, or not signed with MEMLANE_FRONT_END_SECRET. It got no memory.",
}


@dataclass(frozen=True)
class MemoryStatus:
    outcome: str = "off"
    tokens: int = 0
    timings: Mapping[str, float] = field(default_factory=dict)
    failed: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, mode: Mode | Literal["held-out"], recalled: Recall, *, replayed: bool) -> "MemoryStatus":
        outcome: str
        if mode not in ("on", "read"):
            outcome = mode
        elif recalled.block:
            outcome = "recalled"
        elif replayed:
            outcome = "replayed"
        else:
            outcome = "empty"
        sent_tokens = 0 if mode == "shadow" else recalled.tokens
        return cls(outcome, sent_tokens, recalled.timings, recalled.failed)

    @classmethod
    def skipped(cls, reason: str) -> "MemoryStatus":
        if reason in _ADVICE and should_log(reason):
            log.warning(_ADVICE[reason])
        return cls(f"skipped; reason={reason}")

    def degraded(self, part: str, how: str) -> "MemoryStatus":
        """Returns the status with a failure of `part` added. An earlier failure of the same part stands."""
        if part in self.failed:
            return self
        return replace(self, failed={**self.failed, part: how})

    def __str__(self) -> str:
        failures = [f"{part}={how}" for part, how in self.failed.items()]
        return "; ".join([self.outcome, *failures])

    @property
    def headers(self) -> dict[str, str]:
        headers = {STATUS: str(self), TOKENS: str(self.tokens)}
        if self.timings:
            timings = (f"{part};dur={milliseconds:.1f}" for part, milliseconds in self.timings.items())
            headers[TIMING] = ", ".join(timings)
        return headers
