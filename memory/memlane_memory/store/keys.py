"""Access keys. Only their hashes are stored, and a revoked key keeps its row."""

import hashlib
import secrets
from dataclasses import dataclass, fields
from typing import Literal, TypeAlias

from sqlalchemy import Connection, insert, select, update

from memlane_memory.errors import InvalidInput
from memlane_memory.model import check_id
from memlane_memory.store import audit
from memlane_memory.store.schema import keys

KeyRole: TypeAlias = Literal["chat", "manage", "admin"]
PREFIX = "mlk_"


@dataclass(frozen=True)
class Key:
    id: str
    tenant: str
    user: str | None
    role: KeyRole
    created_at: float
    revoked_at: float | None = None


_ALL = select(*(keys.c[field.name] for field in fields(Key)))


def new_secret() -> str:
    return PREFIX + secrets.token_urlsafe(32)


def hash_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def add(
    connection: Connection, secret: str, tenant: str, user: str | None, role: KeyRole, now: float, actor: str = "local"
) -> Key:
    check_id("tenant", tenant)
    if user is not None:
        check_id("user id", user)
        if role == "admin":
            raise InvalidInput("An admin key can issue keys for anyone, so it cannot be bound to one user.")
    key = Key(f"key_{secrets.token_hex(6)}", tenant, user, role, now)
    connection.execute(insert(keys).values(hash=hash_of(secret), **vars(key)))
    _log(connection, key, "create", actor, now)
    return key


def with_hash(connection: Connection, hashed: str) -> Key | None:
    row = connection.execute(_ALL.where(keys.c.hash == hashed)).first()
    return Key(*row) if row else None


def listed(connection: Connection) -> list[Key]:
    return [Key(*row) for row in connection.execute(_ALL.order_by(keys.c.created_at))]


def any_issued(connection: Connection) -> bool:
    return connection.scalar(select(keys.c.id).limit(1)) is not None


def is_revoked(connection: Connection, key_id: str) -> bool:
    return connection.scalar(select(keys.c.revoked_at).where(keys.c.id == key_id)) is not None


def revoke(connection: Connection, key_id: str, now: float, actor: str = "local") -> Key | None:
    valid = update(keys).where(keys.c.id == key_id, keys.c.revoked_at.is_(None))
    changed = connection.execute(valid.values(revoked_at=now)).rowcount
    row = connection.execute(_ALL.where(keys.c.id == key_id)).first()
    if row and changed:
        _log(connection, Key(*row), "revoke", actor, now)
    return Key(*row) if row else None


def _log(connection: Connection, key: Key, action: str, actor: str, now: float) -> None:
    audit.record(
        connection, audit.AuditEvent(actor=actor, action=action, tenant=key.tenant, user=key.user, target=key.id), now
    )
