"""Decides what goes into a request: the earlier blocks, and a new one within the conversation's cap."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from memlane_config import Settings
from memlane_memory import Memory, Recall, Scope, StoreError, hosting, support
from memlane_proxy.chat.cutting import NO_WINDOW, Window
from memlane_proxy.chat.reading import PROMPT_SHARE
from memlane_proxy.chat.replay import BlockKeys, Replayed
from memlane_proxy.chat.turns import LocatedTurn
from memlane_proxy.services import Services
from memlane_proxy.wire.base import Reply
from memlane_proxy.wire.outline import Edit
from memlane_proxy.wire.sizes import PER_MESSAGE

_BLOCK_SHARE = 1 / 6
_CONVERSATION_SHARE = 1 / 3
_SLOWER_THAN_READING = 10


@dataclass(frozen=True)
class TokenLimits:
    """In tokens."""

    block: int
    conversation: int

    @classmethod
    async def of(
        cls, settings: Settings, located: LocatedTurn, budget: int | None, context: int | None
    ) -> "TokenLimits":
        block = settings.budget if budget is None else budget
        if context is None:
            return cls(block, max(settings.conversation_budget, block))

        def count() -> int:
            text = "\n".join(entry.text for entry in located.entries)
            # No token is shorter than a byte, so a prompt of few bytes need not be counted.
            return (
                len(text) if len(text.encode(errors="replace")) < context / 4 else support.count_tokens(text, context)
            )

        prompt = PER_MESSAGE * len(located.entries) + await support.run_by_size(
            _SLOWER_THAN_READING * located.size, count
        )
        cap = max(0, min(settings.conversation_budget, context * _CONVERSATION_SHARE, context * PROMPT_SHARE - prompt))
        return cls(int(min(block, cap, context * _BLOCK_SHARE if budget is None else block)), int(cap))


@dataclass(frozen=True)
class Enrichment:
    block_keys: BlockKeys
    place: int
    recalled: Recall
    """The current turn's block."""
    earlier: Replayed
    of_window: Edit
    in_time: bool
    """False if it waited in line for too long to recall anything."""

    @property
    def shown(self) -> Recall:
        return self.earlier.shown + self.recalled

    @property
    def edit(self) -> Edit | None:
        """None if nothing changes."""
        recalls = {**self.earlier.blocks, self.place: self.recalled}
        edit = self.of_window.with_blocks(
            {at: each.block for at, each in recalls.items() if each.block}, self.earlier.unthink
        )
        return None if edit == Edit() else edit

    def emptied(self) -> "Enrichment":
        """For a second try without memory."""
        return replace(self, recalled=Recall(), earlier=self.earlier.restarted(self.place))

    async def keep(self, memory: Memory, scope: Scope, reply: Reply, *, has_tools: bool) -> None:
        # An empty block is kept too, or a later step of the tool loop might get one.
        if self.recalled.block or self.earlier.restarts or reply.calls:
            keys = await support.run_by_size(
                self.block_keys.size + len(reply.text), partial(self.block_keys.keys_for, reply, has_tools=has_tools)
            )
            memory.chat_log.keep_block(scope, keys, hosting.Block(self.recalled, self.earlier.restarts, reply.thinks))


@dataclass(frozen=True)
class Enricher:
    services: Services
    scope: Scope
    located: LocatedTurn
    block_keys: BlockKeys
    recalls: bool
    held: Recall
    """What the provider keeps of earlier turns. Those blocks can be neither replayed nor dropped."""
    only_essentials: bool = False
    """A held-out conversation still gets the operator's word, and what must never be missed."""

    async def enrich(self, limits: TokenLimits, window: Window = NO_WINDOW) -> Enrichment:
        async with self.services.line.turn() as in_time:
            recalled, earlier = await self._blocks(limits, window, recalls=self.recalls and in_time)
        return Enrichment(self.block_keys, self._place, recalled, earlier, window.edit, in_time)

    @property
    def _place(self) -> int:
        return self.located.entries[self.located.at].place

    async def _blocks(self, limits: TokenLimits, window: Window, *, recalls: bool) -> tuple[Recall, Replayed]:
        located, place, held, memory = self.located, self._place, self.held, self.services.memory
        earlier = await self._replayed(window)
        if place in earlier.blocks:
            before = {at: each for at, each in earlier.blocks.items() if at != place}
            restarts = bool(earlier.unthink) and earlier.unthink.stop == place
            return _as_before(earlier.blocks[place]), Replayed(before, earlier.unthink, restarts)
        # A block cannot go before thinking that was written without it.
        bound = any(entry.thinks and entry.place not in earlier.unthink for entry in located.entries[located.at :])
        if bound or located.is_under_way or not recalls or not located.has_words:
            return Recall(), earlier
        # The provider's chain only grows, so past the cap each block is kept small.
        budget = limits.block if held.tokens + limits.block <= limits.conversation else limits.block // 4
        recalling = partial(memory.recall, only_essentials=self.only_essentials)
        if window.cut_turns:
            recalling = partial(memory.windows.recall, cut=window.cut_turns)
        recall = partial(recalling, self.scope, located.turn, budget=budget, embed=not self.services.line.is_long)
        recalled = await recall(shown=earlier.shown + held)
        if earlier.blocks and earlier.shown.tokens + recalled.tokens > limits.conversation:
            return await recall(), earlier.restarted(place)
        return recalled, earlier

    async def _replayed(self, window: Window) -> Replayed:
        keys, stored = await support.run_by_size(self.located.size, partial(self.block_keys.since, window.since)), {}
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(self.services.settings.recall_deadline / 2):
                stored = await self.services.memory.chat_log.blocks([key for some in keys.values() for key in some])
        return self.block_keys.replayed(keys, stored)


def _as_before(recalled: Recall) -> Recall:
    """A tool step's receipt lists the block too. The scores are on the receipt of the turn's first request."""
    reasons = [support.Reason("item", each, 0, "replay", True, "replay") for each in recalled.item_ids]
    return replace(
        recalled,
        reasons=reasons
        + [support.Reason("passage", each, 0, "replay", True, "replay") for each in recalled.passage_ids],
    )
