"""Who is calling, and what their role allows."""

from dataclasses import dataclass

from memlane_memory import KeyRole
from memlane_proxy.http.errors import ApiError

OPERATOR = "default"
"""The tenant whose admins run the server."""
_RANKS: dict[KeyRole, int] = {"chat": 0, "manage": 1, "admin": 2}


@dataclass(frozen=True)
class Caller:
    tenant: str = OPERATOR
    user: str | None = None
    role: KeyRole = "admin"
    key_id: str | None = None
    """None in open mode."""
    provider_key: str | None = None
    """The caller's own key for the provider, as they sent it."""
    azure_key: str | None = None
    """The caller's own key for the provider, if it came in Azure's `api-key` header."""
    policy: str | None = None
    """The policy of their Memlane key."""
    shared: frozenset[str] = frozenset()
    """The shared memories that are granted to that key."""
    link: bool = False
    unverified: bool = False
    """Whether the caller was let in on an earlier check, because the store cannot be reached."""

    @property
    def actor(self) -> str:
        if self.link:
            return "link"
        return self.key_id or "local"

    @property
    def confined_to(self) -> str | None:
        """Returns the only tenant that this admin manages, or None for the tenant `default`, which runs the server."""
        return None if self.tenant == OPERATOR else self.tenant

    @property
    def granted(self) -> frozenset[str] | None:
        """Returns the shared memories that the caller may read, or None for all of the tenant's."""
        return self.shared if self.user else None

    def reads(self, shared: str) -> bool:
        return not self.user or shared in self.shared

    def oversees(self, tenant: str) -> bool:
        return self.confined_to in (None, tenant)

    def require(self, role: KeyRole) -> None:
        if self.unverified:
            raise store_down()
        if _RANKS[self.role] < _RANKS[role]:
            message = f"This needs a key with the role {role}; this one has {self.role}."
            raise ApiError(403, "insufficient_role", message)


def store_down() -> ApiError:
    return ApiError(503, "store_unavailable", "Memlane cannot reach its store to check the key. Try again shortly.")
