"""What went into each request. A receipt holds ids and numbers; its text is looked up when it is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, delete, func, insert, select, update

from memlane_memory.store.schema import receipts
from memlane_memory.values.chats import Reason, Scope
from memlane_memory.values.receipts import Arm, ReceiptSummary
from memlane_memory.values.views import iso


@dataclass(frozen=True, kw_only=True)
class Receipt:
    id: str
    tenant: str
    user: str
    space: str
    at: float = 0
    status: str
    arm: Arm
    tokens: int
    milliseconds: float
    timings: Mapping[str, float]
    reasons: Sequence[Reason]
    rating: float | None = None
    tokens_received: int | None = None
    tokens_sent: int | None = None

    @property
    def scope(self) -> Scope:
        return Scope(tenant=self.tenant, user=self.user, space=self.space)


_NEWEST = select(func.max(receipts.c.number)).scalar_subquery()
_SURPLUS = delete(receipts).where(receipts.c.number <= _NEWEST - bindparam("most"))


def add(connection: Connection, new: Sequence[Receipt], most: int) -> None:
    if new:
        connection.execute(insert(receipts), [vars(each) for each in new])
        connection.execute(_SURPLUS, {"most": most})


def find(connection: Connection, tenant: str, user: str | None, receipt_id: str, since: float) -> Receipt | None:
    query = select(receipts).where(receipts.c.id == receipt_id, receipts.c.at >= since, *_of(tenant, user))
    if (row := connection.execute(query).first()) is None:
        return None
    values = {each.name: row._mapping[each.name] for each in fields(Receipt)}
    values["reasons"] = [Reason(*each) for each in row.reasons]
    return Receipt(**values)


def page(
    connection: Connection,
    whose: tuple[str, str | None, str | None],
    since: float,
    until: float,
    before: int | None,
    limit: int,
) -> list[ReceiptSummary]:
    """Of a tenant, or of its user, or of their space."""
    plain = receipts.c["id", "user", "space", "status", "tokens", "rating", "tokens_received", "tokens_sent"]
    query = select(*plain, receipts.c.at, receipts.c.milliseconds, receipts.c.number.label("cursor"))
    query = query.where(*_of(*whose), receipts.c.at >= since, receipts.c.at < until)
    query = query.where(receipts.c.number < before) if before else query
    rows = connection.execute(query.order_by(receipts.c.number.desc()).limit(limit))
    return [
        ReceiptSummary(**row._asdict() | {"at": iso(row.at), "milliseconds": round(row.milliseconds, 1)})
        for row in rows
    ]


def rate(connection: Connection, scope: Scope, receipt_id: str, since: float, rating: float) -> bool:
    own = update(receipts).where(receipts.c.id == receipt_id, receipts.c.at >= since, *_of(scope.tenant, scope.user))
    return connection.execute(own.values(rating=rating)).rowcount > 0


def measures(connection: Connection, tenant: str | None, since: float) -> Sequence[Row[*tuple[Any, ...]]]:
    query = select(*receipts.c["at", "arm", "tokens", "milliseconds", "rating"]).where(receipts.c.at >= since)
    return connection.execute(query.where(receipts.c.tenant == tenant) if tenant else query).all()


def erase(connection: Connection, tenant: str, user: str | None, space: str | None, most: int | None = None) -> int:
    own = select(receipts.c.number).where(*_of(tenant, user, space))
    return connection.execute(delete(receipts).where(receipts.c.number.in_(own.limit(most)))).rowcount


def expire(connection: Connection, before: float) -> None:
    connection.execute(delete(receipts).where(receipts.c.at < before))


def _of(tenant: str, user: str | None, space: str | None = None) -> list[ColumnElement[bool]]:
    named = ((receipts.c.tenant, tenant), (receipts.c.user, user), (receipts.c.space, space))
    return [column == value for column, value in named if value is not None]
