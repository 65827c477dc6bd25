"""Which chat model distils for a scope, and what its calls may cost."""

import asyncio
from collections import Counter, OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from memlane_memory.errors import ExtractionError
from memlane_memory.memories.persona.answers import read_answer
from memlane_memory.model import Usage
from memlane_memory.options import Options
from memlane_memory.ports import ChatModel, Clock, Completion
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

_MOST_LENT = 50_000


class ChatModels:
    """One model for everyone, or else the one that each scope's last request lent. Those live in RAM only."""

    def __init__(self, shared: ChatModel | None, clock: Clock, options: Options, node_id: int) -> None:
        self._shared, self._clock, self._options = shared, clock, options
        self._lent: OrderedDict[int, ChatModel] = OrderedDict()
        self._slots = asyncio.Semaphore(options.extraction_concurrency)
        self.key_holder = None if shared else str(node_id)
        self.cluster = Cluster()
        self.spent = Counter[str]()
        """What extraction has done since this process started."""

    @property
    def holders(self) -> frozenset[str]:
        """The processes that are alive, and so may hold a key."""
        return frozenset(map(str, self.cluster.ids))

    def record(self, tx: ScopeTransaction, more: Usage) -> None:
        usage.record(tx, self._clock.now(), more)
        self.spent.update(asdict(more))

    def take_over(self, tx: ScopeTransaction) -> None:
        if self.key_holder:
            jobs.hand_to(tx, self.key_holder, self.holders)

    def lend(self, scope_id: int, model: ChatModel) -> None:
        self._lent[scope_id] = model
        self._lent.move_to_end(scope_id)
        if len(self._lent) > _MOST_LENT:
            self._lent.popitem(last=False)

    def forget(self, scope_id: int) -> None:
        self._lent.pop(scope_id, None)

    async def ask(
        self, claim: Claim, store: ScopeStore, prompt: Sequence[Mapping[str, str]], schema: Mapping[str, Any]
    ) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        """The list that the schema begins with, and the whole answer. Every call is counted, failed or not."""
        model, options, now = self._shared or self._lent.get(claim.scope_id), self._options, self._clock.now()
        if model is None:
            raise Postponed(key_holder=None, due_at=now)
        own, overall = await store.read(lambda tx: usage.tokens_today(tx, now))
        if own >= options.extraction_daily_tokens_per_user or overall >= options.extraction_daily_tokens:
            raise Postponed(error=jobs.OVER_CAP, due_at=(now // DAY + 1) * DAY)
        tokens = 0
        try:
            completion = await self._complete(model, prompt, schema)
            whole = "\n".join([*(part["content"] for part in prompt), completion.text])
            tokens = completion.tokens or await run_by_size(len(whole), partial(count_tokens, whole))
            answer = await run_by_size(
                len(completion.text), partial(read_answer, completion.text, next(iter(schema["properties"])))
            )
        except ExtractionError:
            await store.write(lambda tx: self.record(tx, Usage(calls=1, tokens=tokens, failures=1)))
            raise
        await store.write(lambda tx: self.record(tx, Usage(calls=1, tokens=tokens)))
        return answer

    async def _complete(
        self, model: ChatModel, prompt: Sequence[Mapping[str, str]], schema: Mapping[str, Any]
    ) -> Completion:
        timeout = self._options.extraction_timeout
        try:
            async with self._slots, asyncio.timeout(timeout):
                return await model.complete(prompt, schema)
        except TimeoutError:
            raise ExtractionError(f"The model did not answer within {timeout:g} seconds.") from None
