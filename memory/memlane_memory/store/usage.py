"""What extraction has cost, by scope and UTC day."""

from dataclasses import asdict, dataclass, fields

from sqlalchemy import Connection, Select, func, select, update

from memlane_memory.model import Usage
from memlane_memory.store.schema import scopes, usage
from memlane_memory.store.scopes import ScopeTransaction, scope_of
from memlane_memory.text.dates import DAY


@dataclass(frozen=True)
class Caps:
    """Today's standing against the daily caps."""

    tokens: int
    reached: bool
    users_at_cap: int


def record(tx: ScopeTransaction, now: float, more: Usage, *, capped: bool = True) -> None:
    day, amounts = int(now // DAY), asdict(more) | {"uncapped_tokens": 0 if capped else more.tokens}
    today = update(usage).where(usage.c.scope_id == tx.id, usage.c.day == day)
    if not tx.connection.execute(today.values({name: usage.c[name] + n for name, n in amounts.items()})).rowcount:
        tx.insert(usage, day=day, **amounts)


def total(tx: ScopeTransaction) -> Usage:
    sums = select(*(func.coalesce(func.sum(usage.c[field.name]), 0).label(field.name) for field in fields(Usage)))
    row = tx.connection.execute(sums.where(usage.c.scope_id == tx.id)).one()
    return Usage(**{name: int(value) for name, value in row._asdict().items()})


def tokens_today(tx: ScopeTransaction, now: float) -> tuple[int, int]:
    """Of this user in all spaces, and of everyone toward the global cap."""
    scope = scope_of(tx)
    own = _by_user(now).where(scopes.c.tenant == scope.tenant, scopes.c.user == scope.user)
    return int(tx.connection.scalar(own) or 0), _toward_the_cap(tx.connection, now)


def caps(connection: Connection, now: float, overall: int, per_user: int) -> Caps:
    at_cap = _by_user(now).having(func.sum(usage.c.tokens) >= per_user).subquery()
    tokens, users = _toward_the_cap(connection, now), connection.scalar(select(func.count()).select_from(at_cap))
    return Caps(tokens, tokens >= overall, users or 0)


def _by_user(now: float) -> Select[int]:
    today = select(func.sum(usage.c.tokens)).join_from(usage, scopes).where(usage.c.day == int(now // DAY))
    return today.group_by(scopes.c.tenant, scopes.c.user)


def _toward_the_cap(connection: Connection, now: float) -> int:
    capped = select(func.sum(usage.c.tokens - usage.c.uncapped_tokens)).where(usage.c.day == int(now // DAY))
    return int(connection.scalar(capped) or 0)
