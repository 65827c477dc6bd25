"""Decides who may call, and how many requests a minute they may send.

Until the first key is issued, anyone on this machine may call. That is open mode. After that, every caller needs a key.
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
from memlane_memory import Key, StoreError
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
"""Seconds for which the store's answer about a key, or about open mode, is used without asking again."""
_LOOKUP_TIMEOUT = 2
"""In seconds."""
_NOTE_USE_EVERY = 60
"""Seconds between updates of the time at which a key was last used."""
_FORWARDING_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip", "via")

_MINUTE = 60
_SWEPT_FROM = 10_000
"""The number of rate buckets above which the full ones are dropped."""


@lru_cache(64)
def is_loopback(host: str) -> bool:
    if host.lower() == "localhost":
        return True
    address = host.strip("[]").removeprefix("::ffff:")
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


class Access:
    def __init__(self, store: Store, link_secret: str, keyed: bool, settings: Settings) -> None:
        self._keys = store.keys
        self.link_secret = link_secret
        self.keyed = keyed
        self._origins = settings.cors_origins

        rate_limit = settings.rate_limit
        rule = "This address may send {:,} invalid keys"
        self._rates = Rates(rate_limit)
        self._invalid = Rates(min(rate_limit, _INVALID_A_MINUTE), rule=rule)
        self._guesses = Rates(_GUESSES_A_MINUTE if rate_limit else 0, rule=rule)

        self._lookups: dict[str, tuple[float, asyncio.Task[Any]]] = {}
        """The lookups that are running, each with its start time."""
        self._open_checked = time.monotonic()
        self._verified: dict[str, tuple[float, Key]] = {}
        """By its secret's digest, each key and the time at which it was last verified."""
        self._noting: dict[str, asyncio.Task[None]] = {}

    @classmethod
    async def open(cls, store: Store, settings: Settings) -> "Access":
        if settings.bootstrap_key:
            await store.bootstrap(settings.bootstrap_key.get_secret_value(), OPERATOR)
        return cls(store, await store.link_secret(), await store.keys.any_issued(), settings)

    def keys_changed(self) -> None:
        """Makes the next request with each key look it up again. Verified keys keep their grace period."""
        self.keyed = True
        self._lookups.clear()
        self._verified = {hashed: (verified_at - _FRESH, key) for hashed, (verified_at, key) in self._verified.items()}

    async def admit(self, call: Call) -> Caller:
        """Identifies the caller, and counts the request against the rate limits."""
        try:
            caller = await self.identify(call)
        except ApiError as error:
            if error.code in ("invalid_api_key", "expired_key", "invalid_link"):
                self._guesses.spend(_address(call))
                self._invalid.spend(_address(call))
            if error.status == 401:
                # The realm tells this apart from a provider's 401, which may have the same code.
                error.headers["www-authenticate"] = 'Bearer realm="Memlane"'
            raise
        if caller.key_id or caller.link:
            self._rates.spend(caller.key_id or (caller.tenant, caller.user))
        return caller

    async def identify(self, call: Call) -> Caller:
        azure_header = call.single("api-key")
        azure_has_memory_key = azure_header.startswith(KEY_PREFIX)
        memory_key = call.single("x-memory-key") or (azure_header if azure_has_memory_key else "")
        azure_key = azure_header if azure_header and not azure_has_memory_key else None
        bearer = _bearer_token(call)

        offers_key = bool(memory_key) or bearer.startswith(KEY_PREFIX)
        is_store_reachable = await self._check_mode(offers_key)
        if not self.keyed and not offers_key:
            _require_local(call, self._origins)
            return Caller(provider_key=bearer or None, azure_key=azure_key, unverified=not is_store_reachable)

        secret = memory_key or bearer
        if secret.startswith(links.PREFIX):
            caller = await self._verify_link(secret)
        else:
            if secret and digest(secret) not in self._verified:
                self._guesses.require(_address(call))
            caller = await self._verify_key(secret)

        # Whichever header it came in, a Memlane key never goes to the provider.
        is_provider_key = bearer and bearer != secret and not bearer.startswith(KEY_PREFIX)
        return replace(
            caller,
            provider_key=bearer if is_provider_key else None,
            azure_key=azure_key if azure_key != secret else None,
        )

    async def _check_mode(self, offers_key: bool) -> bool:
        """Leaves open mode if the CLI has issued a first key. Returns False if the store cannot say."""
        if self.keyed:
            return True
        if not offers_key and time.monotonic() - self._open_checked < _FRESH:
            return True

        try:
            _, issued = await self._look_up("", self._keys.any_issued)
        except (StoreError, TimeoutError):
            return False
        self.keyed = self.keyed or issued
        self._open_checked = time.monotonic()
        return True

    async def _look_up(self, name: str, work: Callable[[], Coroutine[None, None, T]]) -> tuple[float, T]:
        """Returns the time at which the lookup began, and its result.

        Requests share a lookup, so a store that hangs delays only those that arrive in its first moments.
        """

        def done(task: asyncio.Task[T]) -> None:
            if name in self._lookups and self._lookups[name][1] is task:
                del self._lookups[name]
            if not task.cancelled():
                task.exception()  # Otherwise asyncio logs an error that no request was left to receive.

        if name not in self._lookups:
            lookup = asyncio.create_task(work())
            self._lookups[name] = time.monotonic(), lookup
            lookup.add_done_callback(done)

        began, task = self._lookups[name]
        async with asyncio.timeout(began + _LOOKUP_TIMEOUT - time.monotonic()):
            return began, await asyncio.shield(task)

    async def _verify_link(self, token: str) -> Caller:
        claims = links.claims_of(self.link_secret, token)
        try:
            issuing_key = await self._keys.with_id(claims["key"]) if claims and claims["key"] else None
        except StoreError:
            raise store_down() from None
        if not claims or (issuing_key and (issuing_key.revoked_at or issuing_key.has_expired(time.time()))):
            raise ApiError(401, "invalid_link", "This link has expired. Ask for a new one.")

        if claims["user"]:
            return Caller(claims["tenant"], claims["user"], "manage", link=True)
        return Caller(claims["tenant"])

    async def _verify_key(self, secret: str) -> Caller:
        if not secret:
            raise ApiError(401, "missing_key", "Send a Memlane key, in X-Memory-Key or as the bearer token.")
        hashed = digest(secret)
        now = time.monotonic()
        verified_at, cached = self._verified.get(hashed, (0, None))
        if cached and now - verified_at < _FRESH:
            return _holder_of(cached)

        try:
            looked_up_at, key = await self._look_up(hashed, partial(self._keys.with_secret, secret))
        except (StoreError, TimeoutError):
            if cached and now - verified_at < GRACE:
                return replace(_holder_of(cached), unverified=True)
            raise store_down() from None
        if key is None or key.revoked_at:
            self._verified.pop(hashed, None)
            raise ApiError(401, "invalid_api_key", "This is not a Memlane key, or it was revoked.")

        self._verified[hashed] = looked_up_at, key
        caller = _holder_of(key)
        since_last_use = time.time() - (key.last_used_at or 0)
        if since_last_use >= _NOTE_USE_EVERY and key.id not in self._noting:
            self._noting[key.id] = asyncio.create_task(self._note_use(key.id))
        return caller

    async def _note_use(self, key_id: str) -> None:
        with suppress(StoreError):
            await self._keys.note_use(key_id)
        del self._noting[key_id]


def _holder_of(key: Key) -> Caller:
    if key.has_expired(time.time()):
        raise ApiError(401, "expired_key", "This key has expired. Ask for a new one.")
    return Caller(key.tenant, key.user, key.role, key.id, policy=key.policy, shared=frozenset(key.shared or ()))


def _bearer_token(call: Call) -> str:
    """Returns the key in Authorization, or else the one in Anthropic's X-Api-Key."""
    scheme, _, token = call.single("authorization").partition(" ")
    bearer = token.strip() if scheme.lower() == "bearer" else ""
    return bearer or call.single("x-api-key")


def _require_local(call: Call, origins: Sequence[str]) -> None:
    fault = _why_not_local(call, origins)
    if fault:
        message = f"Without keys Memlane serves only this machine, and this request {fault}. Run `memlane keys create`."
        raise ApiError(403, "open_mode_is_local", message)


def _why_not_local(call: Call, origins: Sequence[str]) -> str | None:
    if not is_loopback(_address(call)):
        return "comes from another machine"

    # Host and Origin are checked because a web page can make a browser call loopback.
    host = call.headers.get("host", "")
    if not is_loopback(_without_port(host)):
        return "names another host"
    origin = call.headers.get("origin")
    if origin is not None and origin.partition("://")[2] != host and origin not in origins:
        return "comes from another site"

    if any(header in call.headers for header in _FORWARDING_HEADERS):
        return "was forwarded"
    return None


def _without_port(host: str) -> str:
    if host.endswith("]"):  # An IPv6 address with no port.
        return host
    return host.rpartition(":")[0] or host


def _address(call: Call) -> str:
    client = call.scope.get("client")
    return str(client[0]) if client else ""


class Rates:
    """Limits request rates. Each key has a token bucket, which holds a minute's requests and refills evenly."""

    def __init__(
        self, a_minute: int, now: Callable[[], float] = time.monotonic, *, rule: str = "This key may send {:,} requests"
    ) -> None:
        self._a_minute = a_minute
        self._now = now
        self._rule = f"{rule.format(a_minute)} a minute."
        self._full_at: dict[Hashable, float] = {}
        """By key, the time at which its bucket is full again."""
        self._sweep_at = _SWEPT_FROM

    def require(self, key: Hashable) -> None:
        """Refuses as `spend` would, and spends nothing."""
        if not self._a_minute:
            return
        now = self._now()
        cost = _MINUTE / self._a_minute
        until_full = self._full_at.get(key, now) - now
        wait = until_full + cost - _MINUTE
        if wait > cost / 1000:  # The margin allows for rounding.
            raise too_often("rate_limit_exceeded", self._rule, wait)

    def spend(self, key: Hashable) -> None:
        if not self._a_minute:
            return
        self.require(key)
        now = self._now()
        self._full_at[key] = max(self._full_at.get(key, now), now) + _MINUTE / self._a_minute

        if len(self._full_at) > self._sweep_at:
            self._full_at = {bucket: full_at for bucket, full_at in self._full_at.items() if full_at > now}
            self._sweep_at = _SWEPT_FROM + 2 * len(self._full_at)
