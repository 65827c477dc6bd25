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
"""How many of the top users are listed for each kind of cost."""
_COSTS = {
    "extraction_calls": usage.c.calls,
    "extraction_tokens": usage.c.tokens,
    "injected_tokens": usage.c.injected_tokens,
    "saved_tokens": usage.c.saved_tokens,
}


@dataclass(frozen=True)
class Caps:
    """Today's usage, compared with the daily caps."""

    tokens: int
    reached: bool
    users_at_cap: int


def record(tx: ScopeTransaction, now: float, more: Usage, *, capped: bool = True) -> None:
    """Adds to today's usage. `capped` says whether the tokens count toward the global cap."""
    uncapped_tokens = 0 if capped else more.tokens
    _add(tx, now, asdict(more) | {"uncapped_tokens": uncapped_tokens})


def record_chats(tx: ScopeTransaction, now: float, injected: int, saved: int) -> None:
    _add(tx, now, asdict(Usage()) | {"injected_tokens": injected, "saved_tokens": saved})


def costs(connection: Connection, tenant: str | None, user: str | None, now: float, days: int) -> Costs:
    """Returns the costs of so many days up to today: for every one of the days, and for the top users."""
    today = _day_of(now)
    period = range(today - days + 1, today + 1)
    sums = [func.sum(column) for column in _COSTS.values()]
    query = select(*sums).join_from(usage, scopes).where(IS_LIVE, usage.c.day >= period.start)
    if tenant:
        query = query.where(scopes.c.tenant == tenant)
    if user:
        query = query.where(scopes.c.user == user)

    by_day = query.add_columns(usage.c.day).group_by(usage.c.day)
    sums_by_day = {row[-1]: row[:-1] for row in connection.execute(by_day)}
    zeros = [0] * len(sums)
    daily = [_cost(sums_by_day.get(day, zeros), day=str(local_day(day * DAY, 0))) for day in period]

    user_columns = scopes.c["tenant", "user"]
    by_user = query.add_columns(*user_columns).group_by(*user_columns).limit(_MOST_USERS)
    top_rows = (row for amount in sums for row in connection.execute(by_user.order_by(amount.desc())))
    # A user who leads in several kinds of cost is listed once.
    top_users = [_cost(row[:-2], tenant=row.tenant, user=row.user) for row in dict.fromkeys(top_rows)]
    return Costs(daily, top_users)


def total(tx: ScopeTransaction) -> Usage:
    sums = select(*(func.coalesce(func.sum(usage.c[field.name]), 0).label(field.name) for field in fields(Usage)))
    row = tx.connection.execute(sums.where(usage.c.scope_id == tx.id)).one()
    return Usage(**{name: int(value) for name, value in row._asdict().items()})


def tokens_today(tx: ScopeTransaction, now: float) -> tuple[int, int]:
    """Returns today's extraction tokens: this user's in all spaces, and everyone's toward the global cap."""
    scope = scope_of(tx)
    query = _tokens_by_user(now).where(scopes.c.tenant == scope.tenant, scopes.c.user == scope.user)
    user_tokens = int(tx.connection.scalar(query) or 0)
    return user_tokens, _toward_the_cap(tx.connection, now)


def caps(connection: Connection, now: float, overall: int, per_user: int) -> Caps:
    tokens = _toward_the_cap(connection, now)
    at_cap = _tokens_by_user(now).having(func.sum(usage.c.tokens) >= per_user).subquery()
    users_at_cap = connection.scalar(select(func.count()).select_from(at_cap)) or 0
    return Caps(tokens, tokens >= overall, users_at_cap)


def _add(tx: ScopeTransaction, now: float, amounts: dict[str, int]) -> None:
    day = _day_of(now)
    increased = {name: usage.c[name] + amount for name, amount in amounts.items()}
    statement = update(usage).where(usage.c.scope_id == tx.id, usage.c.day == day).values(increased)
    if not tx.connection.execute(statement).rowcount:
        tx.insert(usage, day=day, **amounts)


def _cost(sums: Sequence[Any], **labels: str) -> Cost:
    amounts = {name: int(amount) for name, amount in zip(_COSTS, sums, strict=True)}
    return Cost(**labels, **amounts)  # type: ignore[arg-type]


def _day_of(now: float) -> int:
    """Returns the number of the UTC day since the epoch."""
    return int(now // DAY)


def _tokens_by_user(now: float) -> Select[int]:
    today = select(func.sum(usage.c.tokens)).join_from(usage, scopes).where(usage.c.day == _day_of(now))
    return today.group_by(scopes.c.tenant, scopes.c.user)


def _toward_the_cap(connection: Connection, now: float) -> int:
    capped = select(func.sum(usage.c.tokens - usage.c.uncapped_tokens)).where(usage.c.day == _day_of(now))
    return int(connection.scalar(capped) or 0)
