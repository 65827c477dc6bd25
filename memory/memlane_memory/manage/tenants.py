"""Users and tenants, as an operator lists them."""

from collections import defaultdict

from sqlalchemy import Connection, func, select

from memlane_memory.store import schema
from memlane_memory.store.scopes import IS_LIVE
from memlane_memory.views import SharedView, UserView


def users(
    connection: Connection, tenant: str, only: str | None, containing: str, after: str, limit: int
) -> list[UserView]:
    """In the order of their ids."""
    scopes = schema.scopes.c
    own = [scopes.tenant == tenant, *([scopes.user == only] if only else [])]
    own += [scopes.user.icontains(containing, autoescape=True)] if containing else []
    names = select(scopes.user).distinct().where(*own, scopes.user > after).order_by(scopes.user).limit(limit)
    counts = [
        select(func.count()).where(table.c.scope_id == scopes.id).scalar_subquery()
        for table in (schema.messages, schema.items)
    ]
    by_user = defaultdict(list)
    for row in connection.execute(
        select(scopes.user, scopes.space, *counts)
        .where(*own, scopes.user.in_(names))
        .order_by(scopes.user, scopes.space)
    ):
        by_user[row.user].append(row)
    return [
        UserView(name, [row.space for row in rows], sum(row[2] for row in rows), sum(row[3] for row in rows))
        for name, rows in by_user.items()
    ]


def shared(connection: Connection, tenant: str) -> list[SharedView]:
    scopes, items = schema.scopes.c, schema.items.c
    count = select(func.count()).where(items.scope_id == scopes.id, items.status == "current").scalar_subquery()
    query = select(scopes.space, count).where(scopes.tenant == tenant, scopes.user == "").order_by(scopes.space)
    return [SharedView(*row) for row in connection.execute(query)]


def tenants(connection: Connection) -> dict[str, int]:
    """With the number of users of each."""
    scopes = schema.scopes.c
    counted = connection.execute(
        select(scopes.tenant, func.count(scopes.user.distinct()).filter(scopes.user != ""))
        .where(IS_LIVE)
        .group_by(scopes.tenant)
    )
    return dict.fromkeys(connection.scalars(select(schema.keys.c.tenant)), 0) | {row[0]: row[1] for row in counted}
