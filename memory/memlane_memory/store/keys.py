"""Access keys. Only their hashes are stored, and a revoked key keeps its row."""

import hashlib
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from functools import partial

from sqlalchemy import Connection, insert, select, update

from memlane_memory.errors import InvalidInput, NotFound
from memlane_memory.store import audit
from memlane_memory.store.database import Database
from memlane_memory.store.schema import keys, scopes
from memlane_memory.values.chats import check_id, check_shared_name
from memlane_memory.values.operations import AuditEvent, Key, KeyRole
from memlane_memory.values.policy import check_policy_name

KEY_PREFIX = "mlk_"

_ALL = select(*(keys.c[field.name] for field in fields(Key)))


@dataclass(frozen=True)
class Keys:
    _database: Database

    async def create(
        self,
        tenant: str,
        *,
        user: str | None = None,
        role: KeyRole = "manage",
        policy: str | None = None,
        shared: Sequence[str] = (),
        name: str | None = None,
        expires_at: datetime | None = None,
        actor: str = "library",
    ) -> tuple[Key, str]:
        """Returns a new key and its secret, which cannot be read again."""
        secret = KEY_PREFIX + secrets.token_urlsafe(32)
        end = expires_at.replace(tzinfo=expires_at.tzinfo or UTC).timestamp() if expires_at else None

        def write(connection: Connection) -> Key:
            return add(connection, secret, tenant, user, role, time.time(), actor, policy, shared, name, end)

        key = await self._database.write(write, durable=True)
        return key, secret

    async def all(self) -> list[Key]:
        query = _ALL.order_by(keys.c.created_at)
        return await self._database.read(lambda connection: [Key(*row) for row in connection.execute(query)])

    async def with_secret(self, secret: str) -> Key | None:
        return await self._database.read(partial(with_hash, hashed=hash_of(secret)))

    async def with_id(self, key_id: str) -> Key | None:
        return await self._database.read(partial(_with_id, key_id=key_id))

    async def any_issued(self) -> bool:
        return await self._database.read(lambda connection: connection.scalar(select(keys.c.id).limit(1)) is not None)

    async def note_use(self, key_id: str) -> None:
        used = update(keys).where(keys.c.id == key_id).values(last_used_at=time.time())
        await self._database.write(lambda connection: connection.execute(used).rowcount)

    async def revoke(self, key_id: str, *, actor: str = "library") -> Key:
        def revoke(connection: Connection) -> Key:
            now = time.time()
            statement = update(keys).where(keys.c.id == key_id, keys.c.revoked_at.is_(None)).values(revoked_at=now)
            changed = connection.execute(statement).rowcount

            key = _with_id(connection, key_id)
            if not key:
                raise NotFound("There is no key with this id.")
            if changed:
                _log(connection, key, "revoke", actor, now)
            return key

        return await self._database.write(revoke, durable=True)


def hash_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def add(
    connection: Connection,
    secret: str,
    tenant: str,
    user: str | None,
    role: KeyRole,
    now: float,
    actor: str = "local",
    policy: str | None = None,
    shared: Sequence[str] = (),
    name: str | None = None,
    expires_at: float | None = None,
) -> Key:
    _check_tenant(connection, tenant)
    check_id("key's name", name or "", may_be_empty=True)
    if user is not None:
        check_id("user id", user)
        if role == "admin":
            raise InvalidInput(
                "An admin key can issue keys for anyone, so it cannot be bound to one user.", reason="bound_admin"
            )
    if policy is not None:
        check_policy_name(policy)
    if shared and user is None:
        raise InvalidInput(
            "A key that is bound to no user reads all of its tenant's shared memories.", reason="unbound_grant"
        )
    for memory_name in shared:
        check_shared_name(memory_name)
    if expires_at is not None and expires_at <= now:
        raise InvalidInput("The key's expiry is in the past.")

    key = Key(
        id=f"key_{secrets.token_hex(6)}",
        tenant=tenant,
        user=user,
        role=role,
        created_at=now,
        policy=policy,
        shared=list(shared) or None,
        name=name or None,
        expires_at=expires_at,
    )
    connection.execute(insert(keys).values(hash=hash_of(secret), **vars(key)))
    _log(connection, key, "create", actor, now)
    return key


def with_hash(connection: Connection, hashed: str) -> Key | None:
    row = connection.execute(_ALL.where(keys.c.hash == hashed)).first()
    return Key(*row) if row else None


def _check_tenant(connection: Connection, tenant: str) -> None:
    """Refuses an invalid name, and a new name that could be mistaken for another because of an invisible end."""
    check_id("tenant", tenant)
    has_invisible_end = any(end.isspace() or not end.isprintable() for end in (tenant[0], tenant[-1]))
    if has_invisible_end and not _tenant_exists(connection, tenant):
        raise InvalidInput(
            "The tenant begins or ends with a space, or with a character that cannot be seen.", reason="odd_character"
        )


def _tenant_exists(connection: Connection, tenant: str) -> bool:
    return any(
        connection.scalar(select(table.c.tenant).where(table.c.tenant == tenant).limit(1)) for table in (keys, scopes)
    )


def _with_id(connection: Connection, key_id: str) -> Key | None:
    row = connection.execute(_ALL.where(keys.c.id == key_id)).first()
    return Key(*row) if row else None


def _log(connection: Connection, key: Key, action: str, actor: str, now: float) -> None:
    event = AuditEvent(actor=actor, action=action, tenant=key.tenant, user=key.user, target=key.id)
    audit.record(connection, event, now)
