"""What an operator is shown: keys, tenants, the queue and the audit log. It is light, since the client imports it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from memlane_memory.values.chats import Scope

KeyRole: TypeAlias = Literal["chat", "manage", "admin"]


@dataclass(frozen=True)
class QueueDepth:
    kind: str
    waiting: int
    failed: int
    oldest_seconds: float


@dataclass(frozen=True)
class FailedJob:
    id: int
    kind: str
    tenant: str
    user: str
    attempts: int
    error: str
    failed_at: float | None = None


@dataclass(frozen=True)
class WaitingUser:
    """Their jobs need their provider key, which is held in RAM. Their next chat brings it."""

    tenant: str
    user: str
    jobs: int


@dataclass(frozen=True)
class TenantView:
    id: str
    users: int
    retention_days: dict[str, float]


@dataclass(frozen=True)
class QueueView:
    lanes: list[QueueDepth]
    failed: list[FailedJob]
    waiting_for_key: list[WaitingUser] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Cost:
    """Of one UTC day, or of one user."""

    day: str | None = None
    tenant: str | None = None
    user: str | None = None
    extraction_calls: int
    extraction_tokens: int
    injected_tokens: int
    """The tokens of memory blocks. A block is counted when it is first sent."""
    saved_tokens: int
    """The tokens that windows have saved."""


@dataclass(frozen=True)
class Costs:
    by_day: list[Cost]
    by_user: list[Cost]
    """The users with the most tokens of each kind."""


@dataclass(frozen=True, kw_only=True)
class AuditEvent:
    actor: str
    """A key's id, or `local`, `link`, `library`, `policy` or `chat`."""
    action: str
    tenant: str
    user: str | None = None
    space: str | None = None
    target: str | None = None
    counts: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, actor: str, action: str, scope: Scope, target: str | None = None) -> "AuditEvent":
        return cls(
            actor=actor, action=action, tenant=scope.tenant, user=scope.user, space=scope.space or None, target=target
        )


@dataclass(frozen=True, kw_only=True)
class AuditEntry(AuditEvent):
    id: int
    at: float


@dataclass(frozen=True)
class Key:
    id: str
    tenant: str
    user: str | None
    role: KeyRole
    created_at: float
    revoked_at: float | None = None
    policy: str | None = None
    """The policy for requests that name none."""
    shared: Sequence[str] | None = field(default=None, hash=False)
    """The shared memories that it may read, if it is bound to a user."""
    name: str | None = None
    last_used_at: float | None = field(default=None, compare=False)
    """The time of its last use, accurate to the minute."""
