"""Who may call: anyone on this machine until the first key is issued, and after that only keys."""

import asyncio
import ipaddress
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Connection

from memlane_memory import StoreError
from memlane_memory.store import keys
from memlane_memory.store.backend import hold
from memlane_memory.store.database import Database
from memlane_memory.store.keys import KeyRole
from memlane_memory.store.migrating import START_UP
from memlane_proxy.auth import links
from memlane_proxy.auth.rates import Rates
from memlane_proxy.http.call import Call
from memlane_proxy.http.errors import ApiError

T = TypeVar("T")
OPERATOR = "default"
GRACE = 300
"""Seconds for which a verified key may go on chatting, without memory, while the store is unreachable."""

_INVALID_A_MINUTE = 60
_GUESSES_A_MINUTE = 600
"""Past the first number, an address's invalid keys get 429. Past this one, its new keys are not even looked up.

Between the two, a bad client behind a gateway does not lock out the gateway's other clients.
"""
_FRESH = 0.5
_LOOKUP_TIMEOUT = 2
_FORWARDING = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip", "via")
_RANKS: dict[KeyRole, int] = {"chat": 0, "manage": 1, "admin": 2}


@dataclass(frozen=True)
class Caller:
    tenant: str = OPERATOR
    user: str | None = None
    role: KeyRole = "admin"
    key_id: str | None = None
    """None in open mode."""
    provider_key: str | None = None
    """The caller's own, as they sent it."""
    link: bool = False
    unverified: bool = False
    """Let in on the strength of an earlier check, because the store cannot be reached."""

    @property
    def actor(self) -> str:
        return "link" if self.link else self.key_id or "local"

    @property
    def confined_to(self) -> str | None:
        """An admin of the tenant `default` runs the server. Any other manages their own tenant."""
        return None if self.tenant == OPERATOR else self.tenant

    def oversees(self, tenant: str) -> bool:
        return self.confined_to in (None, tenant)

    def require(self, role: KeyRole) -> None:
        if self.unverified:
            raise _store_down()
        if _RANKS[self.role] < _RANKS[role]:
            raise ApiError(
                403, "insufficient_role", f"This needs a key with the role {role}; this one has {self.role}."
            )


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]").removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False


class Access:
    def __init__(self, database: Database, bootstrap_key: str | None, origins: Sequence[str], rate_limit: int) -> None:
        self.database, self._origins, self._rates = database, origins, Rates(rate_limit)
        rule = "This address may send {:,} invalid keys"
        self._invalid = Rates(min(rate_limit, _INVALID_A_MINUTE), rule=rule)
        self._guesses = Rates(rate_limit and _GUESSES_A_MINUTE, rule=rule)
        self._lookups: dict[str, tuple[float, asyncio.Task[Any]]] = {}
        with database.transaction(write=True) as connection:
            hold(connection, START_UP)
            self.link_secret = links.secret_of(connection)
            if bootstrap_key and not keys.with_hash(connection, keys.hash_of(bootstrap_key)):
                keys.add(connection, bootstrap_key, OPERATOR, None, "admin", time.time())
            self.keyed = keys.any_issued(connection)
        self._open_checked = time.monotonic()
        self._verified: dict[str, tuple[float, Caller]] = {}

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
        own = call.single("x-memory-key")
        scheme, _, token = call.single("authorization").partition(" ")
        bearer = (token.strip() if scheme.lower() == "bearer" else "") or call.single("x-api-key")
        secret = own or bearer
        reachable = await self._check_mode(offered=bool(own) or bearer.startswith(keys.PREFIX))
        if self.keyed or own or bearer.startswith(keys.PREFIX):
            if secret and keys.hash_of(secret) not in self._verified and not secret.startswith(links.PREFIX):
                self._guesses.require(_address(call))
            caller = await (self._follow if secret.startswith(links.PREFIX) else self._verify)(secret)
            # Whichever header it came in, a Memlane key never goes to the provider.
            theirs = bearer if bearer and bearer != secret and not bearer.startswith(keys.PREFIX) else None
            return replace(caller, provider_key=theirs)
        _require_local(call, self._origins)
        return Caller(provider_key=bearer or None, unverified=not reachable)

    async def _check_mode(self, offered: bool) -> bool:
        """Notice a first key that the CLI has issued. False if the store cannot say."""
        if self.keyed or (not offered and time.monotonic() - self._open_checked < _FRESH):
            return True
        try:
            _, issued = await self._look_up("", keys.any_issued)
        except (StoreError, TimeoutError):
            return False
        self.keyed, self._open_checked = self.keyed or issued, time.monotonic()
        return True

    async def _look_up(self, name: str, work: Callable[[Connection], T]) -> tuple[float, T]:
        """With when it began. Requests share a lookup, so a store that hangs delays only those of its first moments."""

        def done(task: asyncio.Task[T]) -> None:
            if name in self._lookups and self._lookups[name][1] is task:
                del self._lookups[name]
            if not task.cancelled():
                task.exception()

        if name not in self._lookups:
            self._lookups[name] = time.monotonic(), asyncio.create_task(self.database.read(work))
            self._lookups[name][1].add_done_callback(done)
        began, task = self._lookups[name]
        async with asyncio.timeout(began + _LOOKUP_TIMEOUT - time.monotonic()):
            return began, await asyncio.shield(task)

    async def _follow(self, token: str) -> Caller:
        claims = links.claims_of(self.link_secret, token)
        try:
            revoked = (
                claims and claims["key"] and await self.database.read(partial(keys.is_revoked, key_id=claims["key"]))
            )
        except StoreError:
            raise _store_down() from None
        if not claims or revoked:
            raise ApiError(401, "invalid_link", "This link has expired. Ask for a new one.")
        return (
            Caller(claims["tenant"], claims["user"], "manage", link=True)
            if claims["user"]
            else Caller(claims["tenant"])
        )

    async def _verify(self, secret: str) -> Caller:
        if not secret:
            raise ApiError(401, "missing_key", "Send a Memlane key, in X-Memory-Key or as the bearer token.")
        hashed, now = keys.hash_of(secret), time.monotonic()
        at, known = self._verified.get(hashed, (0, None))
        if known and now - at < _FRESH:
            return known
        try:
            now, key = await self._look_up(hashed, partial(keys.with_hash, hashed=hashed))
        except (StoreError, TimeoutError):
            if known and now - at < GRACE:
                return replace(known, unverified=True)
            raise _store_down() from None
        if key is None or key.revoked_at:
            self._verified.pop(hashed, None)
            raise ApiError(401, "invalid_api_key", "This is not a Memlane key, or it was revoked.")
        self._verified[hashed] = now, Caller(key.tenant, key.user, key.role, key.id)
        return self._verified[hashed][1]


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


def _store_down() -> ApiError:
    return ApiError(503, "store_unavailable", "Memlane cannot reach its store to check the key. Try again shortly.")
