"""What extraction and blocks have cost and windows have saved, by scope and UTC day."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from sqlalchemy import Connection, Select, func, select, update

from memlane_memory.store.schema import scopes, usage
from memlane_memory.store.scopes import IS_LIVE, ScopeTransaction, scope_of
from memlane_memory.text.dates import DAY, local_day
from memlane_memory.values.chats import Usage
from memlane_memory.values.operations import Cost, Costs

_MOST_USERS = 10
_COSTS = {
    "extraction_calls": usage.c.calls, "extraction_tokens": usage.c.tokens,
    "injected_tokens": usage.c.injected_tokens, "saved_tokens": usage.c.saved_tokens,
}  # fmt: skip


@dataclass(frozen=True)
class Caps:
    """Today's standing against the daily caps."""

    tokens: int
    reached: bool
    users_at_cap: int


def record(tx: ScopeTransaction, now: float, more: Usage, *, capped: bool = True) -> None:
    _add(tx, now, asdict(more) | {"uncapped_tokens": 0 if capped else more.tokens})


def record_chats(tx: ScopeTransaction, now: float, injected: int, saved: int) -> None:
    _add(tx, now, asdict(Usage()) | {"injected_tokens": injected, "saved_tokens": saved})


def _add(tx: ScopeTransaction, now: float, amounts: dict[str, int]) -> None:
    today = update(usage).where(usage.c.scope_id == tx.id, usage.c.day == (day := int(now // DAY)))
    if not tx.connection.execute(today.values({name: usage.c[name] + n for name, n in amounts.items()})).rowcount:
        tx.insert(usage, day=day, **amounts)


def costs(connection: Connection, tenant: str | None, user: str | None, now: float, days: int) -> Costs:
    """Of so many days up to today, each of which is listed."""

    def cost(sums: Sequence[Any], **whose: str) -> Cost:
        return Cost(**whose, **{name: int(each) for name, each in zip(_COSTS, sums, strict=True)})  # type: ignore[arg-type]

    period, sums = range(int(now // DAY) - days + 1, int(now // DAY) + 1), [func.sum(each) for each in _COSTS.values()]
    named = (column == value for column, value in ((scopes.c.tenant, tenant), (scopes.c.user, user)) if value)
    query = select(*sums).join_from(usage, scopes).where(IS_LIVE, usage.c.day >= period.start, *named)
    by_day = {row[-1]: row[:-1] for row in connection.execute(query.add_columns(usage.c.day).group_by(usage.c.day))}
    by_user = query.add_columns(*scopes.c["tenant", "user"]).group_by(*scopes.c["tenant", "user"]).limit(_MOST_USERS)
    leading = (row for each in sums for row in connection.execute(by_user.order_by(each.desc())))
    return Costs(
        [cost(by_day.get(day, [0] * len(sums)), day=str(local_day(day * DAY, 0))) for day in period],
        [cost(row[:-2], tenant=row.tenant, user=row.user) for row in dict.fromkeys(leading)],
    )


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
