"""Counts each call to a chat model as its provider bills it, and holds extraction to the daily caps."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TypeAlias

from sqlalchemy import Connection

from memlane_memory.errors import ExtractionError, ModelTimedOut
from memlane_memory.priority import run_by_size
from memlane_memory.protocols import Account, AnswerStopped, Clock, Completion
from memlane_memory.store import costs, scopes, usage
from memlane_memory.store.costs import Spent
from memlane_memory.store.database import Database
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.tokens import count_tokens
from memlane_memory.values.chats import Usage
from memlane_memory.values.operations import Caps
from memlane_memory.values.options import Options

Prompt: TypeAlias = Sequence[Mapping[str, str]]


@dataclass(frozen=True)
class Payer:
    """For whom a call is made, and on which account."""

    tenant: str
    account: Account
    scope_id: int | None = None
    """None for a call that serves no user, such as a policy's trial."""


class Meter:
    def __init__(self, database: Database, clock: Clock, options: Options) -> None:
        self._database = database
        self._clock = clock
        self._options = options
        self.spent = Counter[str]()
        """What extraction has done since this process started."""

    def record(self, tx: ScopeTransaction | None, more: Usage) -> None:
        """Adds usage to this process's totals, and to the scope's if there is one."""
        if tx:
            usage.record(tx, self._clock.now(), more)
        self.spent.update(asdict(more))

    async def count(
        self, payer: Payer, prompt: Prompt, completion: Completion | None, error: ExtractionError | None = None
    ) -> None:
        """Records one call, with its answer or its error or both. The tenant pays even if the user is erased by now."""
        if isinstance(error, AnswerStopped):
            completion = error.billed
        elif isinstance(error, ModelTimedOut):
            completion = Completion("")
        spent = await _billed(prompt, completion) if completion else Spent(calls=1)
        if not self._is_capped(payer.account):
            spent = replace(spent, uncapped_tokens=spent.tokens)

        def write(connection: Connection) -> None:
            tx = scopes.by_id(connection, payer.scope_id) if payer.scope_id else None
            self.record(tx, Usage(calls=1, tokens=spent.tokens, failures=1 if error else 0))
            costs.add(connection, payer.tenant, payer.account.model, self._clock.now(), spent)

        await self._database.write(write)

    async def is_at_a_cap(self, payer: Payer) -> bool:
        """Returns whether the user, the tenant or the server has had all its tokens for today."""
        options = self._options
        now = self._clock.now()

        def read(connection: Connection) -> bool:
            tx = scopes.by_id(connection, payer.scope_id) if payer.scope_id else None
            if tx and usage.tokens_today(tx, now) >= options.extraction_daily_tokens_per_user:
                return True
            tenant_cap = costs.cap_of(connection, payer.tenant)
            if tenant_cap is not None and costs.today(connection, payer.tenant, now).tokens >= tenant_cap:
                return True
            if not self._is_capped(payer.account):
                return False
            return costs.toward_the_global_cap(connection, now) >= options.extraction_daily_tokens

        return await self._database.read(read)

    async def caps(self) -> Caps:
        options = self._options
        overall = options.extraction_daily_tokens
        per_user = options.extraction_daily_tokens_per_user
        return await self._database.read(partial(usage.caps, now=self._clock.now(), overall=overall, per_user=per_user))

    def _is_capped(self, account: Account) -> bool:
        """Returns whether the global cap applies to an account."""
        return self._options.extraction_cap_caller_keys or not account.callers_own


async def within(timeout: float, call: Awaitable[Completion]) -> Completion:
    try:
        return await asyncio.wait_for(call, timeout)
    except TimeoutError:
        raise ModelTimedOut(f"The model did not answer within {timeout:g} seconds.") from None


async def _billed(prompt: Prompt, completion: Completion) -> Spent:
    """Returns a call's tokens as the provider has counted them. What it has not counted is counted here."""
    input_tokens = completion.input_tokens or await _counted([part["content"] for part in prompt])
    tokens = completion.tokens or input_tokens + await _counted([completion.text])
    input_tokens = min(input_tokens, tokens)
    return Spent(
        calls=1,
        estimated_calls=0 if completion.tokens else 1,
        input_tokens=input_tokens,
        cached_tokens=min(completion.cached_tokens, input_tokens),
        output_tokens=tokens - input_tokens,
    )


async def _counted(texts: Sequence[str]) -> int:
    return await run_by_size(sum(map(len, texts)), lambda: sum(map(count_tokens, texts)))
