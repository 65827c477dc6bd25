"""A chat's receipt. It is opened when memory has prepared the request, and filled in by what the provider was sent."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from memlane_memory import Scope
from memlane_memory.for_proxy.chat import ChatCost, Receipt, Spent
from memlane_proxy.chat.memory import Attempt
from memlane_proxy.chat.request import ChatRequest
from memlane_proxy.chat.status import RECEIPT
from memlane_proxy.providers.ownership import shown_in
from memlane_proxy.services import Services


@dataclass
class OpenReceipt:
    request: ChatRequest
    milliseconds: float
    """How long memory took to prepare the request."""
    timings: Mapping[str, float]
    keep: Callable[[Receipt, ChatCost | None], None] | None
    """None if the request gets no receipt, and once it is closed."""

    @classmethod
    async def of(cls, services: Services, request: ChatRequest, first: Attempt) -> "OpenReceipt":
        is_chat = not request.compacts and not request.counts
        gets_one = request.scope and is_chat and request.preferences.mode != "off" and not request.caller.unverified
        return cls(
            request,
            1000 * (time.time() - request.started),
            {part: round(milliseconds, 1) for part, milliseconds in first.recalled.timings.items()},
            await services.memory.open_receipt(first.plan) if gets_one else None,
        )

    @property
    def headers(self) -> dict[str, str]:
        return {RECEIPT: self.request.call.id} if self.keep else {}

    def close(self, sent: Attempt, *, is_billed: bool) -> None:
        """Keeps the receipt of the attempt that was sent last. A second call does nothing."""
        if self.keep and self.request.scope:
            self.keep(self._receipt(self.request.scope, sent), self._cost(sent) if is_billed else None)
        self.keep = None

    def _receipt(self, scope: Scope, sent: Attempt) -> Receipt:
        plan = sent.plan
        receipt = Receipt(
            id=self.request.call.id,
            status=str(sent.status),
            arm="other",
            tokens=sent.status.tokens,
            tokens_unsent=sent.recalled.tokens - sent.status.tokens,
            milliseconds=self.milliseconds,
            timings=self.timings,
            reasons=sent.recalled.reasons,
            **vars(scope),
        )
        if plan and plan.is_planned and plan.limits.mode in ("on", "read"):
            receipt = replace(receipt, arm="held-out" if plan.is_held_out else "memory")
        if plan and plan.limits.sizes and plan.tokens_sent is not None:
            receipt = replace(receipt, tokens_received=plan.limits.sizes.total, tokens_sent=plan.tokens_sent)
        return receipt

    def _cost(self, sent: Attempt) -> ChatCost | None:
        plan = sent.plan
        if not plan:
            return None

        # A provider that holds the history bills its blocks again too.
        block_tokens = plan.shown.tokens + shown_in(self.request.previous).tokens
        saved_tokens = 0
        if plan.limits.sizes and plan.tokens_sent is not None:
            saved_tokens = max(plan.limits.sizes.total - plan.tokens_sent, 0)
        spent = Spent(
            injected_tokens=plan.new_tokens, replayed_tokens=block_tokens - plan.new_tokens, saved_tokens=saved_tokens
        )
        return ChatCost(self.request.to.model, spent) if spent != Spent() else None
