"""The settings that a user or a tenant has chosen. A tenant's row has an empty user."""

from dataclasses import asdict, replace
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select

from memlane_memory.store.backend import hold
from memlane_memory.store.schema import user_settings
from memlane_memory.store.scopes import ScopeTransaction, scope_of
from memlane_memory.values.views import UserSettings

_THE_ROW = (user_settings.c.tenant == bindparam("of_tenant"), user_settings.c.user == bindparam("of_user"))
_FIND = select(user_settings.c.choices).where(*_THE_ROW)


def find(connection: Connection, tenant: str, user: str = "") -> UserSettings:
    choices = connection.scalar(_FIND, {"of_tenant": tenant, "of_user": user}) or {}
    return UserSettings(**choices)


def of(tx: ScopeTransaction) -> UserSettings:
    scope = scope_of(tx)
    return find(tx.connection, scope.tenant, scope.user)


def change(connection: Connection, tenant: str, user: str, **choices: Any) -> UserSettings:
    hold(connection, "policy", tenant, user)
    settings = replace(find(connection, tenant, user), **choices)
    save(connection, tenant, user, settings)
    return settings


def save(connection: Connection, tenant: str, user: str, settings: UserSettings) -> None:
    hold(connection, "policy", tenant, user)
    connection.execute(delete(user_settings).where(*_THE_ROW), {"of_tenant": tenant, "of_user": user})
    if settings != UserSettings():
        connection.execute(insert(user_settings).values(tenant=tenant, user=user, choices=asdict(settings)))


def any_retention(connection: Connection) -> bool:
    """Whether any user or tenant has set a retention period."""
    return any(choices["retention_days"] for choices in connection.scalars(select(user_settings.c.choices)))


def erase_tenant(connection: Connection, tenant: str) -> None:
    connection.execute(delete(user_settings).where(user_settings.c.tenant == tenant))
