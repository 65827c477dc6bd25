"""Keeps a request within its window: it is cut where the last one was, until that no longer fits."""

from dataclasses import dataclass, replace
from functools import partial

from memlane_memory import ErasedMeanwhile, StoreError, hosting, support
from memlane_proxy.chat.blocks import Enricher, Enrichment, TokenLimits
from memlane_proxy.chat.cutting import PER_BLOCK, History
from memlane_proxy.chat.reading import ChatRequest
from memlane_proxy.chat.status import MemoryStatus, Paused
from memlane_proxy.telemetry.observer import Windowed
from memlane_proxy.wire.outline import Edit
from memlane_proxy.wire.sizes import sizes_of

_SUMMARY_SHARE = 1 / 8
_BLOCK_SHARE = 3 / 8
_NEEDED = ("request", "store", "recall")
"""Without any of these parts, nothing of the cut turns can come back."""


class Uncut(Exception):
    """The request has to go as it came."""

    def __init__(self, reason: str, failed: dict[str, str] | None = None) -> None:
        self.status = replace(MemoryStatus.skipped(reason), failed=failed or {})


@dataclass(frozen=True)
class Windowing:
    request: ChatRequest
    enricher: Enricher
    history: History

    @classmethod
    async def of(cls, request: ChatRequest, enricher: Enricher) -> "Windowing":
        sizes = await enricher.services.parsing.run(partial(sizes_of, request.wire), request.raw)
        return cls(request, enricher, History(enricher.located, enricher.block_keys, sizes, request.window))

    async def enrich(self) -> Enrichment:
        """Raises Uncut."""
        try:
            return await self._enrich()
        except (StoreError, TimeoutError, ErasedMeanwhile) as error:
            how = "timeout" if isinstance(error, TimeoutError) else "error"
            if self.fits_uncut:
                return await self._filled(hosting.Cut())
            raise Uncut("window-memory-failing", {"store": how}) from error

    def tokens(self, edit: Edit | None) -> Windowed:
        return Windowed(self.history.sizes.total, self.history.tokens(edit))

    async def _enrich(self) -> Enrichment:
        history, enricher = self.history, self.enricher
        if self.request.body.is_chained:
            if not self.fits_uncut:
                raise Uncut("window-too-small")
            return await self._filled(hosting.Cut())
        state = await enricher.services.memory.windows.state(enricher.scope, history.key_at, self._summary_room)
        if state.settings.paused:
            raise Paused
        last, window, has_blocks = state.cut, history.window(state.cut), True
        if history.tokens(window.edit) <= history.limit and (history.is_mid_turn or not state.summary_came):
            enrichment = self._checked(await enricher.enrich(self._limits(last), window), last)
            if history.tokens(enrichment.edit) <= history.limit:
                return enrichment
            has_blocks = bool(enrichment.earlier.blocks)
        cut = await self._next_cut(state)
        if not has_blocks and (cut.start, cut.shortened) == (last.start, last.shortened):
            return await self._filled(last)  # A new cut would make no room.
        if not self.request.counts:
            room = history.limit - history.tokens(history.window(replace(cut, summary="")).edit) - PER_BLOCK
            cut = await enricher.services.memory.windows.keep(enricher.scope, cut, min(self._summary_room, room))
        return await self._filled(cut)

    async def _next_cut(self, state: hosting.WindowState) -> hosting.Cut:
        plan, size = partial(self.history.next_cut, state.cut), self.enricher.located.size
        if not (cut := await support.run_by_size(size, plan)):
            raise Uncut("window-too-small")
        if cut.start == state.cut.start or self.request.counts:
            return cut
        if (conversation_ids := await self._stored_in(state, cut.start)) is not None:
            return replace(cut, conversation_ids=conversation_ids)
        if not (cut := await support.run_by_size(size, partial(plan, cuts_turns=False))):
            raise Uncut("window-not-stored")
        return cut

    async def _stored_in(self, state: hosting.WindowState, start: int) -> list[int] | None:
        """The conversations that hold the turns before `start`. None unless all of them are stored."""
        services, request, scope = self.enricher.services, self.request, self.enricher.scope
        windows, turn = services.memory.windows, self.enricher.located.turn
        if request.preferences.mode == "read":
            return await windows.find_history(scope, turn, state, start)
        # What is too far back to be read can have been stored only if the first turn that is read was.
        if self.history.is_partial and await windows.find_history(scope, turn, state, 1) is None:
            return None
        model = services.extractors.for_request(request.body.names.get("model"), request.caller)
        return await windows.store_history(scope, turn, state, start, model, services.settings.recall_wait)

    async def _filled(self, cut: hosting.Cut) -> Enrichment:
        """With a block of no more than the room that is left."""
        history, window = self.history, self.history.window(cut)
        limits, room = self._limits(cut), max(history.limit - history.tokens(window.edit) - PER_BLOCK, 0)
        enrichment = await self.enricher.enrich(replace(limits, block=min(limits.block, room)), window)
        enrichment = self._checked(enrichment, cut)
        return enrichment if history.tokens(enrichment.edit) <= history.limit else enrichment.emptied()

    def _checked(self, enrichment: Enrichment, cut: hosting.Cut) -> Enrichment:
        failed = {**enrichment.recalled.failed, **({} if enrichment.in_time else {"recall": "overloaded"})}
        if cut.start and (any(part in failed for part in _NEEDED) or failed.keys() >= {"episodic", "working"}):
            raise Uncut("window-memory-failing", failed)
        return enrichment

    def _limits(self, cut: hosting.Cut) -> TokenLimits:
        settings, given = self.enricher.services.settings, self.request.preferences.budget
        most = int(_BLOCK_SHARE * self.history.limit)
        block = given if given is not None else min(most, settings.budget * (2 if cut.start else 1))
        return TokenLimits(block, max(settings.conversation_budget, block))

    @property
    def fits_uncut(self) -> bool:
        return self.history.sizes.total <= self.history.limit

    @property
    def _summary_room(self) -> int:
        return int(_SUMMARY_SHARE * self.history.limit)
