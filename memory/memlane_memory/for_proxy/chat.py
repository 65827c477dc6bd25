"""The types that `Memory.prepare`, `Memory.commit` and `Memory.open_receipt` take and return."""

from memlane_memory.conversation.plan import PROMPT_SHARE, Limits, Plan
from memlane_memory.conversation.transcript import Transcript
from memlane_memory.store.costs import ChatCost, Spent
from memlane_memory.store.receipts import Receipt

__all__ = ["PROMPT_SHARE", "ChatCost", "Limits", "Plan", "Receipt", "Spent", "Transcript"]
