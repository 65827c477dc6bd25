"""The engine's limits and switches."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

COMPONENTS = frozenset({"persona", "working", "episodic"})

_USUAL_BATCH = 4
"""By default, the extractor is called once this many turns are waiting."""
_BATCH_FROM_A_BACKLOG = 12
"""By default, one call takes up to this many turns."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """Times are in seconds. The proxy's settings of the same names are documented in docs/settings.md."""

    budget: int = 1500
    conversation_budget: int = 6000
    recall_deadline: float = 0.8
    recall_wait: float = 15
    components: frozenset[str] = COMPONENTS
    cache_bytes: int = 512 * 2**20
    exact_search_limit: int = 20_000
    extraction: bool = True
    extraction_timeout: float = 180
    extraction_concurrency: int | None = None
    """The most calls at once. With None, calls grow with demand until the model raises `ModelUnavailable`."""
    extraction_batch: int | None = None
    extraction_detail: Literal["auto", "full", "brief"] = "auto"
    extraction_idle: float = 90
    extraction_daily_tokens: int = 5_000_000
    extraction_daily_tokens_per_user: int = 200_000
    extraction_cap_caller_keys: bool = True
    chat_forget: Literal["hide", "erase", "off"] = "hide"
    retention_days: Mapping[str, float] = field(default_factory=dict)
    compact_after_days: float | None = None
    compact_originals: Literal["keep", "drop"] = "keep"
    receipt_days: float = 7
    receipt_limit: int = 100_000
    retry_delay: float = 1
    item_limit: int = 50_000
    queue_limit: int = 100_000
    chroma_url: str | None = None
    worker: bool = False
    """Whether the other processes on a PostgreSQL store should leave imports and distilling to this one."""

    @property
    def turns_before_a_call(self) -> int:
        return self.extraction_batch or _USUAL_BATCH

    @property
    def most_turns_in_a_call(self) -> int:
        return self.extraction_batch or _BATCH_FROM_A_BACKLOG
