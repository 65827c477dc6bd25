"""What went into each request. A receipt holds ids and numbers; its text is looked up when it is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, select, update

from memlane_memory.store.schema import receipts
from memlane_memory.values.chats import Reason, Scope
from memlane_memory.values.receipts import Arm, ReceiptSummary
from memlane_memory.values.views import iso

_NEWEST = select(func.max(receipts.c.number)).scalar_subquery()
_DELETE_SURPLUS = delete(receipts).where(receipts.c.number <= _NEWEST - bindparam("most"))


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
    tokens_unsent: int = 0

    @property
    def scope(self) -> Scope:
        return Scope(tenant=self.tenant, user=self.user, space=self.space)


class Measure(NamedTuple):
    """What statistics need of a receipt."""

    at: float
    arm: Arm
    tokens: int
    milliseconds: float
    rating: float | None


def add(connection: Connection, new: Sequence[Receipt], most: int) -> None:
    """Stores the receipts, and deletes the oldest so that no more than `most` remain."""
    if new:
        connection.execute(insert(receipts), [vars(receipt) for receipt in new])
        connection.execute(_DELETE_SURPLUS, {"most": most})


def find(connection: Connection, tenant: str, user: str | None, receipt_id: str, since: float) -> Receipt | None:
    query = select(receipts).where(receipts.c.id == receipt_id, receipts.c.at >= since, *_owned_by(tenant, user))
    row = connection.execute(query).first()
    if row is None:
        return None

    values = {field.name: row._mapping[field.name] for field in fields(Receipt)}
    values["reasons"] = [Reason(*reason) for reason in row.reasons]
    return Receipt(**values)


def page(
    connection: Connection,
    whose: tuple[str, str | None, str | None],
    since: float,
    until: float,
    before: int | None,
    limit: int,
) -> list[ReceiptSummary]:
    """Returns receipts, newest first. `whose` is a tenant, a user and a space, in which None matches all."""
    columns = receipts.c["id", "user", "space", "status", "tokens", "rating", "tokens_received", "tokens_sent"]
    query = select(*columns, receipts.c.at, receipts.c.milliseconds, receipts.c.number.label("cursor"))
    query = query.where(*_owned_by(*whose), receipts.c.at >= since, receipts.c.at < until)
    if before:
        query = query.where(receipts.c.number < before)

    summaries = []
    for row in connection.execute(query.order_by(receipts.c.number.desc()).limit(limit)):
        values = row._asdict() | {"at": iso(row.at), "milliseconds": round(row.milliseconds, 1)}
        summaries.append(ReceiptSummary(**values))
    return summaries


def rate(connection: Connection, scope: Scope, receipt_id: str, since: float, rating: float) -> bool:
    """Sets a receipt's rating. Returns False if the user has no such receipt."""
    statement = update(receipts).where(
        receipts.c.id == receipt_id, receipts.c.at >= since, *_owned_by(scope.tenant, scope.user)
    )
    return connection.execute(statement.values(rating=rating)).rowcount > 0


def measures(connection: Connection, tenant: str | None, since: float) -> list[Measure]:
    query = select(*receipts.c[Measure._fields]).where(receipts.c.at >= since)
    if tenant:
        query = query.where(receipts.c.tenant == tenant)
    return [Measure(*row) for row in connection.execute(query)]


def erase(connection: Connection, tenant: str, user: str | None, space: str | None, most: int | None = None) -> int:
    numbers = select(receipts.c.number).where(*_owned_by(tenant, user, space)).limit(most)
    return connection.execute(delete(receipts).where(receipts.c.number.in_(numbers))).rowcount


def expire(connection: Connection, before: float) -> None:
    connection.execute(delete(receipts).where(receipts.c.at < before))


def _owned_by(tenant: str, user: str | None, space: str | None = None) -> list[ColumnElement[bool]]:
    named = ((receipts.c.tenant, tenant), (receipts.c.user, user), (receipts.c.space, space))
    return [column == value for column, value in named if value is not None]
