"""`Admin`: all that an operator needs."""

from collections.abc import Mapping
from functools import partial

from sqlalchemy import Connection

from memlane_memory.errors import NotFound
from memlane_memory.manage import tenants
from memlane_memory.manage.eraser import Eraser
from memlane_memory.manage.receipts import Receipts
from memlane_memory.model import Usage, check_id
from memlane_memory.operating import AuditEntry, AuditEvent, QueueView, TenantView
from memlane_memory.options import Options
from memlane_memory.ports import Clock
from memlane_memory.queue import overview
from memlane_memory.reports import Statistics
from memlane_memory.store import audit, usage, user_settings
from memlane_memory.store.database import Database
from memlane_memory.store.keys import Keys
from memlane_memory.store.policies import Policies
from memlane_memory.store.usage import Caps
from memlane_memory.views import SharedView, UserSettings, UserView, check_retention


class Admin:
    """It is `Memory.admin`. Where a tenant may be left out, all are meant."""

    def __init__(
        self,
        database: Database,
        policies: Policies,
        eraser: Eraser,
        receipts: Receipts,
        spent: Mapping[str, int],
        clock: Clock,
        options: Options,
    ) -> None:
        self._database, self._eraser, self._receipts, self._spent, self._clock = (
            database,
            eraser,
            receipts,
            spent,
            clock,
        )
        self._options, self.keys, self.policies = options, Keys(database), policies

    @property
    def extraction(self) -> Usage:
        """What extraction has done in this process."""
        return Usage(**self._spent)

    async def caps(self) -> Caps:
        """How today's extraction stands against the daily caps."""
        overall, per_user = self._options.extraction_daily_tokens, self._options.extraction_daily_tokens_per_user
        return await self._database.read(partial(usage.caps, now=self._clock.now(), overall=overall, per_user=per_user))

    async def users(self, tenant: str, *, only: str | None = None, after: str = "", limit: int = 50) -> list[UserView]:
        """In the order of their ids."""
        return await self._database.read(partial(tenants.users, tenant=tenant, only=only, after=after, limit=limit))

    async def shared(self, tenant: str) -> list[SharedView]:
        check_id("tenant", tenant)
        return await self._database.read_long(partial(tenants.shared, tenant=tenant))

    async def tenants(self) -> list[TenantView]:
        def read(connection: Connection) -> list[TenantView]:
            return [
                TenantView(name, users, dict(user_settings.find(connection, name).retention_days))
                for name, users in sorted(tenants.tenants(connection).items())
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
            return QueueView(overview.lanes(connection, tenant, self._clock.now()), overview.failed(connection, tenant))

        return await self._database.read(read)

    async def retry(self, job_id: int, tenant: str | None = None) -> None:
        if not await self._database.write(partial(overview.retry, job_id=job_id, tenant=tenant, now=self._clock.now())):
            raise NotFound("There is no failed job with this id.")

    async def audit(
        self, tenant: str | None = None, *, user: str | None = None, before: int | None = None, limit: int = 50
    ) -> list[AuditEntry]:
        """Newest first."""
        return await self._database.read(partial(audit.page, tenant=tenant, user=user, before=before, limit=limit))

    async def statistics(self, tenant: str | None = None, *, hours: float = 24) -> Statistics:
        """Drawn from the receipts."""
        return await self._receipts.statistics(tenant, hours)
