"""`Admin`: all that an operator needs.

Users and tenants, as an operator lists them.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import get_args

from sqlalchemy import Connection, func, select

from memlane_memory.erasure.eraser import Eraser
from memlane_memory.errors import NotFound
from memlane_memory.learn.chat_models import ChatModels
from memlane_memory.learn.policy_trial import try_policy
from memlane_memory.manage.receipts import Receipts
from memlane_memory.protocols import ChatModel, Clock
from memlane_memory.queue import jobs
from memlane_memory.store import audit, schema, usage, user_settings
from memlane_memory.store.database import Database
from memlane_memory.store.keys import Keys
from memlane_memory.store.policies import Policies
from memlane_memory.store.scopes import IS_LIVE
from memlane_memory.store.usage import Caps
from memlane_memory.values.chats import Message, Usage, check_id
from memlane_memory.values.operations import AuditEntry, AuditEvent, Costs, QueueView, TenantView
from memlane_memory.values.options import Options
from memlane_memory.values.policy import Policy
from memlane_memory.values.receipts import ReceiptSummary, ReceiptView, Statistics
from memlane_memory.values.views import Check, Filter, PolicyTrial, SharedView, UserSettings, UserView, check_retention


class Admin:
    """It is `Memory.admin`. Where a tenant may be left out, all are meant."""

    def __init__(
        self,
        database: Database,
        policies: Policies,
        eraser: Eraser,
        receipts: Receipts,
        models: ChatModels,
        clock: Clock,
        options: Options,
    ) -> None:
        self._database, self._eraser, self._receipts, self._models = database, eraser, receipts, models
        self._clock, self._options, self.keys, self.policies = clock, options, Keys(database), policies

    @property
    def extraction(self) -> Usage:
        """What extraction has done in this process."""
        return Usage(**self._models.spent)

    async def caps(self) -> Caps:
        """How today's extraction stands against the daily caps."""
        overall, per_user = self._options.extraction_daily_tokens, self._options.extraction_daily_tokens_per_user
        return await self._database.read(partial(usage.caps, now=self._clock.now(), overall=overall, per_user=per_user))

    async def users(
        self, tenant: str, *, only: str | None = None, containing: str = "", after: str = "", limit: int = 50
    ) -> list[UserView]:
        """In the order of their ids."""
        return await self._database.read(lambda each: users(each, tenant, only, containing, after, limit))

    async def shared(self, tenant: str) -> list[SharedView]:
        check_id("tenant", tenant)
        return await self._database.read_long(partial(shared, tenant=tenant))

    async def tenants(self) -> list[TenantView]:
        def read(connection: Connection) -> list[TenantView]:
            return [
                TenantView(name, users, dict(user_settings.find(connection, name).retention_days))
                for name, users in sorted(tenants(connection).items())
            ]

        return await self._database.read(read)

    async def set_retention(self, tenant: str, days: Mapping[str, float], *, actor: str = "library") -> None:
        def change(connection: Connection) -> None:
            user_settings.save(connection, tenant, "", UserSettings(retention_days=dict(days)))
            audit.record(
                connection, AuditEvent(actor=actor, action="change", tenant=tenant, target="tenant"), self._clock.now()
            )

        check_id("tenant", tenant)
        check_retention(days)
        await self._database.write(change, durable=True)

    async def erase_tenant(self, tenant: str, *, actor: str = "library") -> dict[str, int]:
        """Erases all of its users and shared memories. Its keys stay valid until they are revoked."""
        check_id("tenant", tenant)
        return await self._eraser.erase_whole(AuditEvent(actor=actor, action="erase", tenant=tenant, target="tenant"))

    async def queue(self, tenant: str | None = None) -> QueueView:
        def read(connection: Connection) -> QueueView:
            return QueueView(
                jobs.lanes(connection, tenant, self._clock.now()),
                jobs.failures(connection, tenant),
                [] if holders is None else jobs.waiting_for_key(connection, tenant, holders),
            )

        holders = self._models.needed_holders if self._options.extraction else None
        return await self._database.read(read)

    async def retry(self, job_id: int, tenant: str | None = None) -> None:
        if not await self._database.write(partial(jobs.retry, job_id=job_id, tenant=tenant, now=self._clock.now())):
            raise NotFound("There is no failed job with this id.")

    async def retry_all(self, tenant: str | None = None) -> int:
        """Returns how many jobs had failed."""
        return await self._database.write(partial(jobs.retry, job_id=None, tenant=tenant, now=self._clock.now()))

    async def audit(
        self,
        tenant: str | None = None,
        *,
        user: str | None = None,
        actor: str | None = None,
        action: str | None = None,
        where: Filter | None = None,
        before: int | None = None,
        limit: int = 50,
    ) -> list[AuditEntry]:
        """Newest first. Of a filter, only the times count."""
        equal, when = {"tenant": tenant, "user": user, "actor": actor, "action": action}, where or Filter()
        return await self._database.read_long(
            lambda each: audit.page(each, equal, when.since, when.until, before, limit)
        )

    async def statistics(self, tenant: str | None = None, *, hours: float = 24) -> Statistics:
        """Drawn from the receipts."""
        return await self._receipts.statistics(tenant, hours)

    async def receipts(
        self, tenant: str, *, where: Filter | None = None, before: int | None = None, limit: int = 50
    ) -> list[ReceiptSummary]:
        """Of all of its users, newest first. Of a filter, only the times count."""
        return await self._receipts.page((tenant, None, None), where or Filter(), before, limit)

    async def receipt(self, tenant: str, receipt_id: str) -> ReceiptView:
        return await self._receipts.find(tenant, None, receipt_id)

    async def costs(self, tenant: str | None = None, *, user: str | None = None, days: int = 30) -> Costs:
        """A user's go when they are erased."""
        await self._receipts.chat_log.flush()
        return await self._database.read_long(lambda each: usage.costs(each, tenant, user, self._clock.now(), days))

    @property
    def dropped_findings(self) -> dict[str, int]:
        """How many findings each check has dropped since this process started."""
        return {check: self._models.dropped[check] for check in get_args(Check)}

    async def try_policy(
        self, policy: Policy, chat: Sequence[Message], *, model: ChatModel | None = None
    ) -> PolicyTrial:
        """What it would learn. Without a model, only the user's own statements are found. Nothing is stored."""
        return await try_policy(
            policy, chat, model, self._models.small, self._clock.now(), self._options.extraction_timeout
        )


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
