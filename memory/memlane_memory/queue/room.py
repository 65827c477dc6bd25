"""The room that an import has in its user's queue."""

from dataclasses import dataclass

from memlane_memory.errors import Backlog, InvalidInput


@dataclass(frozen=True)
class QueueRoom:
    waiting: int
    limit: int

    def require(self, jobs: int) -> None:
        """Raises `Backlog` if so many jobs do not fit now, and `InvalidInput` if they never would."""
        if jobs > self.limit:
            raise InvalidInput(
                f"The import would add more than {self.limit:,} jobs. Send it in parts.", reason="file_too_large"
            )
        if self.waiting + jobs > self.limit:
            raise Backlog(
                "Too much of this user's earlier imports still waits to be indexed. Send this one again later."
            )
