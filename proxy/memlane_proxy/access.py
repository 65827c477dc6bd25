"""Who may call: anyone on this machine until the first key is issued, and after that only keys."""

import asyncio
import ipaddress
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import Connection

from memlane_memory import StoreError
from memlane_memory.store import keys
from memlane_memory.store.database import Database
from memlane_memory.store.keys import KeyRole
from memlane_proxy import links
from memlane_proxy.call import Call
from memlane_proxy.errors import ApiError

OPERATOR = "default"
GRACE = 300
"""Seconds for which a verified key may go on chatting, without memory, while the store is unreachable."""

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
    def __init__(self, database: Database, bootstrap_key: str | None, origins: Sequence[str] = ()) -> None:
        self.database, self._origins = database, origins
        with database.transaction(write=True) as connection:
            self.link_secret = links.secret_of(connection)
            if bootstrap_key and not keys.with_hash(connection, keys.hash_of(bootstrap_key)):
                keys.add(connection, bootstrap_key, OPERATOR, None, "admin", time.time())
            self.keyed = keys.any_issued(connection)
        self._open_checked = time.monotonic()
        self._verified: dict[str, tuple[float, Caller]] = {}

    def keys_changed(self) -> None:
        self.keyed = True
        self._verified = {hashed: (at - _FRESH, caller) for hashed, (at, caller) in self._verified.items()}

    async def admit(self, call: Call) -> Caller:
        own = call.single("x-memory-key")
        scheme, _, token = call.single("authorization").partition(" ")
        bearer = (token.strip() if scheme.lower() == "bearer" else "") or call.single("x-api-key")
        secret = own or bearer
        reachable = await self._check_mode(offered=bool(own) or bearer.startswith(keys.PREFIX))
        if self.keyed or own or bearer.startswith(keys.PREFIX):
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
            async with asyncio.timeout(_LOOKUP_TIMEOUT):
                self.keyed |= await self.database.read(keys.any_issued)
        except (StoreError, TimeoutError):
            return False
        self._open_checked = time.monotonic()
        return True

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
        def look_up(connection: Connection) -> keys.Key | None:
            return keys.with_hash(connection, hashed)

        if not secret:
            raise ApiError(401, "missing_key", "Send a Memlane key, in X-Memory-Key or as the bearer token.")
        hashed, now = keys.hash_of(secret), time.monotonic()
        at, known = self._verified.get(hashed, (0, None))
        if known and now - at < _FRESH:
            return known
        try:
            async with asyncio.timeout(_LOOKUP_TIMEOUT):
                key = await self.database.read(look_up)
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
        "comes from another machine": not is_loopback((call.scope.get("client") or [""])[0]),
        "names another host": not is_loopback(name),
        "comes from another site": origin is not None and origin.partition("://")[2] != host and origin not in origins,
        "was forwarded": any(header in call.headers for header in _FORWARDING),
    }
    if fault := next((fault for fault, found in faults.items() if found), None):
        message = f"Without keys Memlane serves only this machine, and this request {fault}. Run `memlane keys create`."
        raise ApiError(403, "open_mode_is_local", message)


def _store_down() -> ApiError:
    return ApiError(503, "store_unavailable", "Memlane cannot reach its store to check the key. Try again shortly.")
