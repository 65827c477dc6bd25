"""The reply headers that say what memory did, and why."""

import logging
from typing import Literal

from memlane_config.values import Mode
from memlane_memory import Recall
from memlane_memory.throttle import should_log
from memlane_proxy.http.call import Call

log = logging.getLogger("memlane")

STATUS, TOKENS, RECEIPT, TIMING = "x-memory-status", "x-memory-tokens", "x-memory-receipt", "server-timing"
_ADVICE = {
    "no-user": "A chat named no user and got no memory. Send X-Memory-User, or set MEMLANE_DEFAULT_USER.",
    "placeholder": "A chat's user or space was an unfilled placeholder, so it got no memory. Check the client.",
    "invalid-user": "A chat's user id was too long or held control characters, so it got no memory.",
    "unchecked-token": "A chat named its user in a signed token and got no memory. Set MEMLANE_FRONT_END_SECRET.",
    "invalid-token": "A chat's user token was expired, or not signed with MEMLANE_FRONT_END_SECRET. It got no memory.",
}


def report(call: Call, mode: Mode | Literal["held-out"], recalled: Recall, *, replayed: bool = False) -> None:
    outcome = "recalled" if recalled.block else "replayed" if replayed else "empty"
    call.reply_headers |= {STATUS: outcome if mode in ("on", "read") else mode, TOKENS: str(recalled.tokens)}
    if recalled.timings:
        call.reply_headers[TIMING] = ", ".join(f"{part};dur={ms:.1f}" for part, ms in recalled.timings.items())
    for part, how in recalled.failed.items():
        degrade(call, part, how)


def degrade(call: Call, part: str, how: str) -> None:
    if f" {part}=" not in call.reply_headers[STATUS]:
        call.reply_headers[STATUS] += f"; {part}={how}"


def report_skip(call: Call, reason: str) -> None:
    call.reply_headers |= {STATUS: f"skipped; reason={reason}", TOKENS: "0"}
    if reason in _ADVICE and should_log(reason):
        log.warning(_ADVICE[reason])
