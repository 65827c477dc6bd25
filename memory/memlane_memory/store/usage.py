"""What extraction has cost, by scope and UTC day."""

from dataclasses import asdict, fields

from sqlalchemy import func, select, update

from memlane_memory.model import Usage
from memlane_memory.store.schema import scopes, usage
from memlane_memory.store.scopes import ScopeTransaction, scope_of
from memlane_memory.text.dates import DAY


def record(tx: ScopeTransaction, now: float, more: Usage) -> None:
    day, amounts = int(now // DAY), asdict(more)
    today = update(usage).where(usage.c.scope_id == tx.id, usage.c.day == day)
    if not tx.connection.execute(today.values({name: usage.c[name] + n for name, n in amounts.items()})).rowcount:
        tx.insert(usage, day=day, **amounts)


def total(tx: ScopeTransaction) -> Usage:
    sums = select(*(func.coalesce(func.sum(usage.c[field.name]), 0).label(field.name) for field in fields(Usage)))
    row = tx.connection.execute(sums.where(usage.c.scope_id == tx.id)).one()
    return Usage(**{name: int(value) for name, value in row._asdict().items()})


def tokens_today(tx: ScopeTransaction, now: float) -> tuple[int, int]:
    """Of this user in all spaces, and of everyone."""
    scope = scope_of(tx)
    everyone = select(func.coalesce(func.sum(usage.c.tokens), 0)).where(usage.c.day == int(now // DAY))
    user = everyone.join_from(usage, scopes).where(scopes.c.tenant == scope.tenant, scopes.c.user == scope.user)
    return int(tx.connection.scalar(user) or 0), int(tx.connection.scalar(everyone) or 0)
