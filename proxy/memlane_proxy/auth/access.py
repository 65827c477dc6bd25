"""Who may call: anyone on this machine until the first key is issued, and after that only keys.

Limits on requests a minute.
"""

import asyncio
import ipaddress
import time
from collections.abc import Callable, Coroutine, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeVar

from memlane_config import Settings
from memlane_memory import StoreError
from memlane_memory.for_proxy.helpers import digest
from memlane_memory.for_proxy.store import KEY_PREFIX, Store
from memlane_proxy.auth import links
from memlane_proxy.auth.caller import OPERATOR, Caller, store_down
from memlane_proxy.http.call import Call
from memlane_proxy.http.errors import ApiError, too_often

T = TypeVar("T")
GRACE = 300
"""Seconds for which a verified key may go on chatting, without memory, while the store is unreachable."""

_INVALID_A_MINUTE = 60
_GUESSES_A_MINUTE = 600
"""Past the first number, an address's invalid keys get 429. Past this one, its new keys are not even looked up.

Between the two, a bad client behind a gateway does not lock out the gateway's other clients.
"""
_FRESH = 0.5
_LOOKUP_TIMEOUT = 2
_NOTE_USE_EVERY = 60
_FORWARDING = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip", "via")

_MINUTE = 60
_SWEPT_FROM = 10_000


@lru_cache(64)
def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]").removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False


class Access:
    def __init__(self, store: Store, link_secret: str, keyed: bool, settings: Settings) -> None:
        self._keys, self.link_secret, self.keyed = store.keys, link_secret, keyed
        self._origins, self._rates = settings.cors_origins, Rates(rate_limit := settings.rate_limit)
        rule = "This address may send {:,} invalid keys"
        self._invalid = Rates(min(rate_limit, _INVALID_A_MINUTE), rule=rule)
        self._guesses = Rates(rate_limit and _GUESSES_A_MINUTE, rule=rule)
        self._lookups: dict[str, tuple[float, asyncio.Task[Any]]] = {}
        self._open_checked = time.monotonic()
        self._verified: dict[str, tuple[float, Caller]] = {}
        self._noting: dict[str, asyncio.Task[None]] = {}

    @classmethod
    async def open(cls, store: Store, settings: Settings) -> "Access":
        if settings.bootstrap_key:
            await store.bootstrap(settings.bootstrap_key.get_secret_value(), OPERATOR)
        return cls(store, await store.link_secret(), await store.keys.any_issued(), settings)

    def keys_changed(self) -> None:
        self.keyed = True
        self._lookups.clear()
        self._verified = {hashed: (at - _FRESH, caller) for hashed, (at, caller) in self._verified.items()}

    async def admit(self, call: Call) -> Caller:
        try:
            caller = await self.identify(call)
        except ApiError as error:
            if error.code in ("invalid_api_key", "invalid_link"):
                self._guesses.spend(_address(call))
                self._invalid.spend(_address(call))
            raise
        if caller.key_id or caller.link:
            self._rates.spend(caller.key_id or (caller.tenant, caller.user))
        return caller

    async def identify(self, call: Call) -> Caller:
        azure: str | None = call.single("api-key")
        own = call.single("x-memory-key") or (azure if azure and azure.startswith(KEY_PREFIX) else "")
        scheme, _, token = call.single("authorization").partition(" ")
        bearer = (token.strip() if scheme.lower() == "bearer" else "") or call.single("x-api-key")
        secret = own or bearer
        azure = azure if azure and not azure.startswith(KEY_PREFIX) else None
        reachable = await self._check_mode(offered=bool(own) or bearer.startswith(KEY_PREFIX))
        if self.keyed or own or bearer.startswith(KEY_PREFIX):
            if secret and digest(secret) not in self._verified and not secret.startswith(links.PREFIX):
                self._guesses.require(_address(call))
            caller = await (self._follow if secret.startswith(links.PREFIX) else self._verify)(secret)
            # Whichever header it came in, a Memlane key never goes to the provider.
            theirs = bearer if bearer and bearer != secret and not bearer.startswith(KEY_PREFIX) else None
            return replace(caller, provider_key=theirs, azure_key=azure if azure != secret else None)
        _require_local(call, self._origins)
        return Caller(provider_key=bearer or None, azure_key=azure, unverified=not reachable)

    async def _check_mode(self, offered: bool) -> bool:
        """Notice a first key that the CLI has issued. False if the store cannot say."""
        if self.keyed or (not offered and time.monotonic() - self._open_checked < _FRESH):
            return True
        try:
            _, issued = await self._look_up("", self._keys.any_issued)
        except (StoreError, TimeoutError):
            return False
        self.keyed, self._open_checked = self.keyed or issued, time.monotonic()
        return True

    async def _look_up(self, name: str, work: Callable[[], Coroutine[None, None, T]]) -> tuple[float, T]:
        """With when it began. Requests share a lookup, so a store that hangs delays only those of its first moments."""

        def done(task: asyncio.Task[T]) -> None:
            if name in self._lookups and self._lookups[name][1] is task:
                del self._lookups[name]
            if not task.cancelled():
                task.exception()

        if name not in self._lookups:
            self._lookups[name] = time.monotonic(), asyncio.create_task(work())
            self._lookups[name][1].add_done_callback(done)
        began, task = self._lookups[name]
        async with asyncio.timeout(began + _LOOKUP_TIMEOUT - time.monotonic()):
            return began, await asyncio.shield(task)

    async def _follow(self, token: str) -> Caller:
        claims = links.claims_of(self.link_secret, token)
        try:
            maker = await self._keys.with_id(claims["key"]) if claims and claims["key"] else None
        except StoreError:
            raise store_down() from None
        if not claims or (maker and maker.revoked_at):
            raise ApiError(401, "invalid_link", "This link has expired. Ask for a new one.")
        return (
            Caller(claims["tenant"], claims["user"], "manage", link=True)
            if claims["user"]
            else Caller(claims["tenant"])
        )

    async def _verify(self, secret: str) -> Caller:
        if not secret:
            raise ApiError(401, "missing_key", "Send a Memlane key, in X-Memory-Key or as the bearer token.")
        hashed, now = digest(secret), time.monotonic()
        at, known = self._verified.get(hashed, (0, None))
        if known and now - at < _FRESH:
            return known
        try:
            now, key = await self._look_up(hashed, partial(self._keys.with_secret, secret))
        except (StoreError, TimeoutError):
            if known and now - at < GRACE:
                return replace(known, unverified=True)
            raise store_down() from None
        if key is None or key.revoked_at:
            self._verified.pop(hashed, None)
            raise ApiError(401, "invalid_api_key", "This is not a Memlane key, or it was revoked.")
        if time.time() - (key.last_used_at or 0) >= _NOTE_USE_EVERY and key.id not in self._noting:
            self._noting[key.id] = asyncio.create_task(self._note_use(key.id))
        self._verified[hashed] = (
            now,
            Caller(key.tenant, key.user, key.role, key.id, policy=key.policy, shared=frozenset(key.shared or ())),
        )
        return self._verified[hashed][1]

    async def _note_use(self, key_id: str) -> None:
        with suppress(StoreError):
            await self._keys.note_use(key_id)
        del self._noting[key_id]


def _require_local(call: Call, origins: Sequence[str]) -> None:
    """Host and Origin are checked because a web page can make a browser call loopback."""
    host = call.headers.get("host", "")
    name = host if host.endswith("]") else host.rpartition(":")[0] or host
    origin = call.headers.get("origin")
    faults = {
        "comes from another machine": not is_loopback(_address(call)),
        "names another host": not is_loopback(name),
        "comes from another site": origin is not None and origin.partition("://")[2] != host and origin not in origins,
        "was forwarded": any(header in call.headers for header in _FORWARDING),
    }
    if fault := next((fault for fault, found in faults.items() if found), None):
        message = f"Without keys Memlane serves only this machine, and this request {fault}. Run `memlane keys create`."
        raise ApiError(403, "open_mode_is_local", message)


def _address(call: Call) -> str:
    return str((call.scope.get("client") or [""])[0])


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
