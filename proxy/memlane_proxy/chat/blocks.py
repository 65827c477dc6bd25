"""Decides what goes into a request: the earlier blocks, and a new one within the conversation's cap."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from memlane_config import Settings
from memlane_memory import Memory, Recall, Scope, StoreError, hosting, support
from memlane_proxy.chat.replay import BlockKeys, Replayed
from memlane_proxy.chat.turns import LocatedTurn
from memlane_proxy.wire.base import Reply
from memlane_proxy.wire.outline import Edit

_BLOCK_SHARE = 1 / 6
_CONVERSATION_SHARE = 1 / 3
_REPLY_SHARE = 1 / 8
_PER_MESSAGE = 5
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

        prompt = _PER_MESSAGE * len(located.entries) + await support.run_by_size(
            _SLOWER_THAN_READING * located.size, count
        )
        cap = max(
            0, min(settings.conversation_budget, context * _CONVERSATION_SHARE, context * (1 - _REPLY_SHARE) - prompt)
        )
        return cls(int(min(block, cap, context * _BLOCK_SHARE if budget is None else block)), int(cap))


@dataclass(frozen=True)
class Enrichment:
    block_keys: BlockKeys
    place: int
    recalled: Recall
    """The current turn's block."""
    earlier: Replayed

    @property
    def shown(self) -> Recall:
        return self.earlier.shown + self.recalled

    @property
    def edit(self) -> Edit | None:
        """None if nothing changes."""
        recalls = {**self.earlier.blocks, self.place: self.recalled}
        blocks = {place: each.block for place, each in recalls.items() if each.block}
        return Edit(blocks, self.earlier.unthink) if blocks or self.earlier.unthink else None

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


async def enrich(
    memory: Memory,
    scope: Scope,
    located: LocatedTurn,
    limits: TokenLimits,
    *,
    deadline: float,
    recalls: bool,
    embeds: bool,
    held: Recall,
) -> Enrichment:
    """`held` is what the provider keeps of earlier turns. Those blocks can be neither replayed nor dropped."""
    block_keys = await support.run_by_size(located.size, partial(BlockKeys, scope, located))
    place, stored = located.entries[located.at].place, {}
    with suppress(StoreError, TimeoutError):
        async with asyncio.timeout(deadline / 2):
            stored = await memory.chat_log.blocks(block_keys.keys)
    earlier = block_keys.replayed(stored)
    if place in earlier.blocks:
        before = {at: each for at, each in earlier.blocks.items() if at != place}
        restarts = bool(earlier.unthink) and earlier.unthink.stop == place
        return Enrichment(
            block_keys, place, _as_before(earlier.blocks[place]), Replayed(before, earlier.unthink, restarts)
        )
    # A block cannot go before thinking that was written without it.
    bound = any(entry.thinks and entry.place not in earlier.unthink for entry in located.entries[located.at :])
    if bound or located.is_under_way or not recalls or not located.has_words:
        return Enrichment(block_keys, place, Recall(), earlier)
    # The provider's chain only grows, so past the cap each block is kept small.
    budget = limits.block if held.tokens + limits.block <= limits.conversation else limits.block // 4
    recall = partial(memory.recall, scope, located.turn, budget=budget, embed=embeds)
    recalled = await recall(shown=earlier.shown + held)
    if earlier.blocks and earlier.shown.tokens + recalled.tokens > limits.conversation:
        earlier, recalled = earlier.restarted(place), await recall()
    return Enrichment(block_keys, place, recalled, earlier)


def _as_before(recalled: Recall) -> Recall:
    """A tool step's receipt lists the block too. The scores are on the receipt of the turn's first request."""
    reasons = [support.Reason("item", each, 0, "replay", True, "replay") for each in recalled.item_ids]
    return replace(
        recalled,
        reasons=reasons
        + [support.Reason("passage", each, 0, "replay", True, "replay") for each in recalled.passage_ids],
    )
