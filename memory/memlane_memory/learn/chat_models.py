"""Which chat model distils for a scope, and what its calls may cost."""

import asyncio
import logging
import sys
import time
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from memlane_memory.errors import ExtractionError, ModelRefused, ModelUnavailable
from memlane_memory.learn.pacing import Pace
from memlane_memory.learn.small_models import SmallModels
from memlane_memory.memories.persona.answers import read_answer
from memlane_memory.model import Usage
from memlane_memory.options import Options
from memlane_memory.ports import Account, ChatModel, Clock, Completion
from memlane_memory.priority import run_by_size
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Claim
from memlane_memory.queue.lanes import Postponed
from memlane_memory.store import usage
from memlane_memory.store.cluster import Cluster
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.dates import DAY
from memlane_memory.text.tokens import count_tokens
from memlane_memory.throttle import should_log

log = logging.getLogger("memlane")

_MOST_LENT = 50_000
_WAIT_FOR_A_SLOT = 10
"""Seconds. After that a job gives up its place in the lane, so that one slow account cannot fill it."""
_MOST_OUTAGES = 3000
"""More than a day of failed calls."""
_WHILE_OTHERS_SUCCEED = 200
"""What a failure then counts for, since the fault may be in the job."""


@dataclass(frozen=True)
class PacedModel:
    model: ChatModel
    account: Account
    pace: Pace
    capped: bool
    """Whether the global cap applies."""


class ChatModels:
    """One model for everyone, or else the one that each scope's last request lent. Those live in RAM only."""

    def __init__(self, shared: ChatModel | None, clock: Clock, options: Options, node_id: int) -> None:
        self._clock, self._options = clock, options
        self._paces = WeakValueDictionary[str, Pace]()
        self._shared = self._paced(shared) if shared else None
        self._lent: OrderedDict[int, PacedModel] = OrderedDict()
        self._ceiling = asyncio.Semaphore(options.extraction_concurrency or sys.maxsize)
        self.key_holder = None if shared else str(node_id)
        self.cluster, self.small = Cluster(), SmallModels(options.extraction_detail)
        self.spent = Counter[str]()
        """What extraction has done since this process started."""

    @property
    def holders(self) -> frozenset[str]:
        """The processes that are alive, and so may hold a key."""
        return frozenset(map(str, self.cluster.ids))

    @property
    def needed_holders(self) -> frozenset[str] | None:
        """The same, or None if no job needs a caller's key."""
        return self.holders if self.key_holder and not self.cluster.has_distiller else None

    def record(self, tx: ScopeTransaction, more: Usage, *, capped: bool = True) -> None:
        usage.record(tx, self._clock.now(), more, capped=capped)
        self.spent.update(asdict(more))

    def take_over(self, tx: ScopeTransaction) -> None:
        if self.key_holder:
            jobs.hand_to(tx, self.key_holder, self.holders)

    def lend(self, scope_id: int, model: ChatModel) -> None:
        self._lent[scope_id] = self._paced(model)
        self._lent.move_to_end(scope_id)
        if len(self._lent) > _MOST_LENT:
            self._lent.popitem(last=False)

    def forget(self, scope_id: int) -> None:
        self._lent.pop(scope_id, None)

    async def ready(self, claim: Claim, store: ScopeStore) -> PacedModel:
        """Postpones the job if there is no model that it may call now."""
        paced, options, now = self._shared or self._lent.get(claim.scope_id), self._options, self._clock.now()
        if paced is None:
            raise Postponed(key_holder=None, due_at=now)
        self._unless_paused(paced.pace)
        own, overall = await store.read(lambda tx: usage.tokens_today(tx, now))
        over_all = paced.capped and overall >= options.extraction_daily_tokens
        if over_all or own >= options.extraction_daily_tokens_per_user:
            raise Postponed(error=jobs.OVER_CAP, due_at=(now // DAY + 1) * DAY)
        return paced

    async def ask(
        self,
        paced: PacedModel,
        claim: Claim,
        store: ScopeStore,
        prompt: Sequence[Mapping[str, str]],
        schema: Mapping[str, Any],
    ) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        """The list that the schema begins with, and the whole answer. Every call is counted, failed or not."""

        async def record(failures: int) -> None:
            spent = Usage(calls=1, tokens=tokens, failures=failures)
            await store.write(partial(self.record, more=spent, capped=paced.capped))

        tokens, was_failing = 0, paced.pace.failures
        try:
            completion = await self._complete(paced, prompt, schema)
            texts = [*(part["content"] for part in prompt), completion.text]
            tokens = completion.tokens or await run_by_size(sum(map(len, texts)), lambda: sum(map(count_tokens, texts)))
            answer = await run_by_size(
                len(completion.text), partial(read_answer, completion.text, next(iter(schema["properties"])))
            )
        except ExtractionError as error:
            await record(failures=1)
            if isinstance(error, ModelUnavailable):
                raise _waiting_out(error, claim, paced.pace, bool(was_failing)) from None
            raise
        await record(failures=0)
        return answer

    def _paced(self, model: ChatModel) -> PacedModel:
        account = getattr(model, "account", None)
        account = account if isinstance(account, Account) else Account()
        pace = self._paces.setdefault(account.id, Pace(self._options.retry_delay))
        return PacedModel(model, account, pace, self._options.extraction_cap_caller_keys or not account.callers_own)

    def _unless_paused(self, pace: Pace) -> None:
        if pace.paused_until > self._clock.now():
            raise Postponed(due_at=pace.paused_until)

    async def _complete(
        self, paced: PacedModel, prompt: Sequence[Mapping[str, str]], schema: Mapping[str, Any]
    ) -> Completion:
        pace, timeout = paced.pace, self._options.extraction_timeout
        async with AsyncExitStack() as slots:
            try:
                async with asyncio.timeout(_WAIT_FOR_A_SLOT):
                    await slots.enter_async_context(pace)
                    await slots.enter_async_context(self._ceiling)
            except TimeoutError:
                raise Postponed(due_at=self._clock.now()) from None
            self._unless_paused(pace)
            in_round, start = pace.round, time.monotonic()
            try:
                completion = await _within(timeout, paced.model.complete(prompt, schema))
            except ModelUnavailable as error:
                pace.failed(error, in_round, self._clock.now())
                raise
            pace.succeeded(quickly=time.monotonic() - start < timeout / 3)
            return completion


async def _within(timeout: float, call: Awaitable[Completion]) -> Completion:
    try:
        return await asyncio.wait_for(call, timeout)
    except TimeoutError:
        raise ModelUnavailable(f"The model did not answer within {timeout:g} seconds.") from None


def _waiting_out(error: ModelUnavailable, claim: Claim, pace: Pace, was_failing: bool) -> Exception:
    outages = claim.outages + (0 if error.busy else 1 if was_failing else _WHILE_OTHERS_SUCCEED)
    if outages >= _MOST_OUTAGES:
        return ModelRefused(str(error))
    if should_log("extractor"):
        log.warning("Turns wait to be distilled. %s", error)
    return Postponed(error=str(error), outages=outages, due_at=pace.paused_until)
