"""The types that `Memory.prepare`, `Memory.commit` and `Memory.keep_receipt` take and return."""

from memlane_memory.conversation.plan import PROMPT_SHARE, Limits, Plan
from memlane_memory.conversation.transcript import Transcript
from memlane_memory.store.receipts import Receipt

__all__ = ["PROMPT_SHARE", "Limits", "Plan", "Receipt", "Transcript"]
