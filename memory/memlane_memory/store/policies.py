"""A tenant's policies.

A fiction policy that is deleted leaves a marker in its row. Keys and clients may go on naming it, and under the default
policy their story would be learnt as facts about the person.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from sqlalchemy import Connection, bindparam, delete, insert, select

from memlane_memory.errors import ChangedMeanwhile, InvalidInput, NotFound, StoreError
from memlane_memory.protocols import Clock
from memlane_memory.store import audit
from memlane_memory.store.backend import hold
from memlane_memory.store.database import Database
from memlane_memory.store.schema import policies
from memlane_memory.store.scopes import ScopeTransaction, scope_of
from memlane_memory.values.chats import CODING, check_id
from memlane_memory.values.operations import AuditEvent
from memlane_memory.values.policy import DEFAULT, Policy, check_policy_name

Named = tuple[str | None, Policy]
"""A policy's name, and the policy. The name is None if no stored policy applies."""

_BUILT_IN = Policy()
_DELETED_STORY = {"deleted_story": True}
"""The fields of the row that a deleted fiction policy leaves."""
_FRESH_FOR = 0.5
"""Seconds for which a cached policy is used without reading the store."""
_MOST_CACHED = 10_000
_OF_TENANT = select(policies).where(policies.c.tenant == bindparam("tenant")).order_by(policies.c.name)
_OR_DEFAULT = _OF_TENANT.where((policies.c.name == bindparam("name")) | (policies.c.name == DEFAULT))


class _StandIn(Policy):
    """What holds under the name of a deleted fiction policy: the tenant's default, as fiction."""


class Policies:
    """Reads and changes tenants' policies. It is public as `Memory.admin.policies`."""

    def __init__(self, database: Database, clock: Clock, patience: float) -> None:
        self._database = database
        self._clock = clock
        self._patience = patience
        self._cache: dict[tuple[str, str | None], tuple[float, Named]] = {}

    async def put(
        self,
        tenant: str,
        name: str,
        policy: Policy,
        *,
        only_if: Callable[[Policy | None], bool] | None = None,
        actor: str = "library",
    ) -> None:
        """Creates or replaces a policy. Raises `ChangedMeanwhile` if `only_if` rejects what has the name now."""

        def put(connection: Connection) -> None:
            hold(connection, "learning policy", tenant, name)
            if only_if and not only_if(_find(connection, tenant, name)):
                raise ChangedMeanwhile("Someone has saved or deleted this policy since you read it.")
            _delete(connection, tenant, name)
            connection.execute(insert(policies).values(tenant=tenant, name=name, fields=policy.model_dump()))
            self._audit(connection, actor, "change", tenant, name)

        check_id("tenant", tenant)
        check_policy_name(name)
        await self._database.write(put, durable=True)
        self._cache.clear()

    async def get(self, tenant: str, name: str) -> Policy:
        policy = await self._database.read(partial(_find, tenant=tenant, name=name))
        if not policy:
            raise _unknown()
        return policy

    async def all(self, tenant: str) -> dict[str, Policy]:
        rows = await self._database.read(lambda connection: connection.execute(_OF_TENANT, {"tenant": tenant}).all())
        return {row.name: Policy(**row.fields) for row in rows if row.fields != _DELETED_STORY}

    async def delete(self, tenant: str, name: str, *, actor: str = "library") -> None:
        """Deletes a policy. If it is fiction, chats that go on naming it stay fiction."""

        def remove(connection: Connection) -> None:
            hold(connection, "learning policy", tenant, name)
            policy = _find(connection, tenant, name)
            if not policy or not _delete(connection, tenant, name):
                raise _unknown()
            if policy.fiction and name in (DEFAULT, CODING):
                message = "Chats that name no policy are stories under this one. Save it without fiction first."
                raise InvalidInput(message, reason="story_by_default")
            if policy.fiction:
                connection.execute(insert(policies).values(tenant=tenant, name=name, fields=_DELETED_STORY))
            self._audit(connection, actor, "delete", tenant, name)

        await self._database.write(remove, durable=True)
        self._cache.clear()

    async def for_chat(self, tenant: str, name: str | None) -> Named:
        """Returns the policy that applies, with its name.

        A chat cannot wait for a store that is down, so it then gets the last known policy.
        """
        never_read = (-_FRESH_FOR, (name, _for_coding(_BUILT_IN) if name == CODING else _BUILT_IN))
        read_at, known = self._cache.get((tenant, name), never_read)
        now = time.monotonic()
        if now - read_at < _FRESH_FOR:
            return known

        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(self._patience):
                known = await self._database.read(partial(applying, tenant=tenant, name=name))
            if len(self._cache) >= _MOST_CACHED:
                self._cache.clear()
            self._cache[tenant, name] = now, known
        return known

    async def exists(self, tenant: str, name: str) -> bool:
        """Returns whether there is a policy of this name, as far as a chat can know."""
        return _is_own(name, await self.for_chat(tenant, name))

    def _audit(self, connection: Connection, actor: str, action: str, tenant: str, name: str) -> None:
        event = AuditEvent(actor=actor, action=action, tenant=tenant, target=f"policy {name}")
        audit.record(connection, event, self._clock.now())


def applying(connection: Connection, tenant: str, name: str | None) -> Named:
    """Returns the policy of this name, or else the tenant's default, or else the built-in one."""
    rows = connection.execute(_OR_DEFAULT, {"tenant": tenant, "name": name or ""})
    fields_by_name = {row.name: row.fields for row in rows}
    if name == CODING and name not in fields_by_name:
        return name, _for_coding(Policy(**fields_by_name.get(DEFAULT, {})))
    if fields_by_name.get(name) == _DELETED_STORY:
        return name, _StandIn(**fields_by_name.get(DEFAULT, {}) | {"fiction": True})
    for candidate in (name, DEFAULT):
        if candidate in fields_by_name:
            return candidate, Policy(**fields_by_name[candidate])
    return None, _BUILT_IN


def _find(connection: Connection, tenant: str, name: str) -> Policy | None:
    applied = applying(connection, tenant, name)
    _, policy = applied
    return policy if _is_own(name, applied) else None


def _is_own(name: str, applied: Named) -> bool:
    """Whether what applies under a name is the policy of that name, and no fallback."""
    applied_name, policy = applied
    return applied_name == name and not isinstance(policy, _StandIn)


def _for_coding(default: Policy) -> Policy:
    """Returns the built-in policy for coding agents. What a tenant's default forbids stays forbidden in it."""
    return default.model_copy(update={"coding": True, "fiction": False, "speaker_prefixes": False})


def named(tx: ScopeTransaction, name: str | None) -> Policy:
    """Returns the policy that applies to a stored message, given the policy name that was stored with it."""
    if not name:
        return _BUILT_IN
    _, policy = applying(tx.connection, scope_of(tx).tenant, name)
    return policy


def erase_tenant(connection: Connection, tenant: str) -> None:
    connection.execute(delete(policies).where(policies.c.tenant == tenant))


def _delete(connection: Connection, tenant: str, name: str) -> int:
    return connection.execute(delete(policies).where(policies.c.tenant == tenant, policies.c.name == name)).rowcount


def _unknown() -> NotFound:
    return NotFound("There is no policy with this name.")
