"""What a job is, and the lane in which jobs of one kind run."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from memlane_memory.queue.jobs import Claim, Kind
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction

Result = TypeVar("Result")


class Job(Protocol[Result]):
    async def run(self, claim: Claim, store: ScopeStore) -> Result:
        """The slow part. It may be run again, so what it writes must do no harm twice."""

    def commit(self, tx: ScopeTransaction, claim: Claim, result: Result) -> None:
        """In the transaction that completes the job."""


class Postponed(Exception):
    """The job cannot run now, through no fault of its own. `values` are set on it."""

    def __init__(self, **values: object) -> None:
        self.values = values


@dataclass(frozen=True, kw_only=True)
class Lane:
    job: Job[Any]
    then: tuple[Kind, ...] = ()
    """The kinds of job that this one may add."""
    batch: int = 1
    width: int = 1
    timeout: float = 120
    attempts: int = 4
    urgent: bool = False
    """The user's next request waits for it."""
    bulk: bool = False
    """No request waits for it, so it pauses for them, and is left to a worker if there is one."""
    erases: bool = False
    """It looks after what it writes by itself. Any other job starts again if part of its scope is erased meanwhile."""
    after: Callable[[int, int, bool], Awaitable[None]] | None = None
    """Told the scope and its revision when a job is done, and whether the job changed it."""
    key_holder: str | None = None
    """Set if only the process that holds a scope's provider key can run its jobs."""
