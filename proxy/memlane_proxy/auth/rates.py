"""Limits on requests a minute."""

import time
from collections.abc import Callable, Hashable

from memlane_proxy.http.errors import too_often

_MINUTE = 60
_SWEPT_FROM = 10_000


class Rates:
    """A bucket for each key, which holds a minute's requests and refills evenly."""

    def __init__(
        self, a_minute: int, now: Callable[[], float] = time.monotonic, *, rule: str = "This key may send {:,} requests"
    ) -> None:
        self._a_minute, self._now = a_minute, now
        self._full_at: dict[Hashable, float] = {}
        self._sweep_at, self._rule = _SWEPT_FROM, f"{rule.format(a_minute)} a minute."

    def require(self, key: Hashable) -> None:
        """Refuses as `spend` would, and spends nothing."""
        if self._a_minute:
            now, cost = self._now(), _MINUTE / self._a_minute
            if (early := self._full_at.get(key, now) - now + cost - _MINUTE) > cost / 1000:
                raise too_often("rate_limit_exceeded", self._rule, early)

    def spend(self, key: Hashable) -> None:
        if not self._a_minute:
            return
        self.require(key)
        now = self._now()
        self._full_at[key] = max(self._full_at.get(key, now), now) + _MINUTE / self._a_minute
        if len(self._full_at) > self._sweep_at:
            self._full_at = {each: at for each, at in self._full_at.items() if at > now}
            self._sweep_at = _SWEPT_FROM + 2 * len(self._full_at)
