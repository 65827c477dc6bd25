"""What went into each request. A receipt holds ids and numbers; its text is looked up when it is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, delete, func, insert, select, update

from memlane_memory.model import Reason, Scope
from memlane_memory.reports import Arm
from memlane_memory.store.schema import receipts


@dataclass(frozen=True, kw_only=True)
class Receipt:
    id: str
    tenant: str
    user: str
    space: str
    at: float
    status: str
    arm: Arm
    tokens: int
    milliseconds: float
    timings: Mapping[str, float]
    reasons: Sequence[Reason]
    rating: float | None = None
    tokens_received: int | None = None
    tokens_sent: int | None = None


_NEWEST = select(func.max(receipts.c.number)).scalar_subquery()
_SURPLUS = delete(receipts).where(receipts.c.number <= _NEWEST - bindparam("most"))


def add(connection: Connection, new: Sequence[Receipt], most: int) -> None:
    if new:
        connection.execute(insert(receipts), [vars(each) for each in new])
        connection.execute(_SURPLUS, {"most": most})


def find(connection: Connection, scope: Scope, receipt_id: str, since: float) -> Receipt | None:
    row = connection.execute(select(receipts).where(*_own(scope, receipt_id, since))).first()
    if row is None:
        return None
    values = {each.name: row._mapping[each.name] for each in fields(Receipt)}
    values["reasons"] = [Reason(*each) for each in row.reasons]
    return Receipt(**values)


def rate(connection: Connection, scope: Scope, receipt_id: str, since: float, rating: float) -> bool:
    return (
        connection.execute(update(receipts).where(*_own(scope, receipt_id, since)).values(rating=rating)).rowcount > 0
    )


def measures(connection: Connection, tenant: str | None, since: float) -> Sequence[Row[*tuple[Any, ...]]]:
    query = select(*receipts.c["at", "arm", "tokens", "milliseconds", "rating"]).where(receipts.c.at >= since)
    return connection.execute(query.where(receipts.c.tenant == tenant) if tenant else query).all()


def erase(connection: Connection, tenant: str, user: str | None, space: str | None, most: int | None = None) -> int:
    named = ((receipts.c.tenant, tenant), (receipts.c.user, user), (receipts.c.space, space))
    own = select(receipts.c.number).where(*(column == value for column, value in named if value is not None))
    return connection.execute(delete(receipts).where(receipts.c.number.in_(own.limit(most)))).rowcount


def expire(connection: Connection, before: float) -> None:
    connection.execute(delete(receipts).where(receipts.c.at < before))


def _own(scope: Scope, receipt_id: str, since: float) -> list[ColumnElement[bool]]:
    return [
        receipts.c.id == receipt_id,
        receipts.c.tenant == scope.tenant,
        receipts.c.user == scope.user,
        receipts.c.at >= since,
    ]
