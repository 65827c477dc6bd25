"""The map from clue to passages, as sorted arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from propcache import cached_property

from memlane_memory.protocols import Ints


@dataclass(frozen=True)
class _Run:
    clues: Ints
    rows: Ints
    counts: Ints

    @classmethod
    def of(cls, clues: Ints, rows: Ints) -> "_Run":
        pairs, counts = np.unique(clues.astype(np.uint64) << 32 | rows.astype(np.uint64), return_counts=True)
        return cls((pairs >> 32).astype(np.uint32), pairs.astype(np.int32), np.minimum(counts, 255).astype(np.uint8))

    @cached_property
    def starts(self) -> Ints:
        """Where each clue's rows begin."""
        return np.flatnonzero(np.diff(self.clues.astype(np.int64), prepend=-1))

    def joined(self, later: "_Run") -> "_Run":
        clues = np.concatenate([self.clues, later.clues])
        order = np.argsort(clues, kind="stable")
        rows, counts = np.concatenate([self.rows, later.rows]), np.concatenate([self.counts, later.counts])
        return _Run(clues[order], rows[order], counts[order])


@dataclass(frozen=True)
class Postings:
    """A few runs, each much smaller than the one before, so that adding a turn does not rewrite them all."""

    runs: tuple[_Run, ...] = ()

    @property
    def nbytes(self) -> int:
        return sum(9 * len(run.clues) for run in self.runs)

    def find(self, clues: Ints, most: float = np.inf) -> tuple[Ints, Ints, Ints]:
        """For each occurrence: which of the given clues it is, the passage's row, and how often it is there.

        A clue that is in more than `most` passages is skipped.
        """
        spans = [(run.clues.searchsorted(clues), run.clues.searchsorted(clues, "right")) for run in self.runs]
        rare = sum(ends - starts for starts, ends in spans) <= most
        found: list[tuple[Ints, Ints, Ints]] = [(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0, np.uint8))]
        for run, (starts, all_ends) in zip(self.runs, spans, strict=True):
            ends = np.where(rare, all_ends, starts)
            places = ranges(starts, ends)
            found.append((np.repeat(np.arange(len(clues)), ends - starts), run.rows[places], run.counts[places]))
        which, rows, counts = found[1] if len(found) == 2 else map(np.concatenate, zip(*found, strict=True))
        return which, rows, counts

    def firsts(self) -> Ints:
        """For each clue, the first row that has it."""
        found: list[Ints] = [np.empty(0, np.int32)]
        for place, run in enumerate(self.runs):
            starts = run.starts
            for earlier in self.runs[:place]:
                if len(earlier.clues):
                    clues = run.clues[starts]
                    starts = starts[earlier.clues.take(earlier.clues.searchsorted(clues), mode="clip") != clues]
            found.append(run.rows[starts])
        return np.concatenate(found)

    def with_rows(self, first_row: int, clues: Sequence[bytes]) -> "Postings":
        if not clues:
            return self
        rows = np.repeat(np.arange(first_row, first_row + len(clues)), [len(some) // 4 for some in clues])
        runs = [*self.runs, _Run.of(np.frombuffer(b"".join(clues), "<u4"), rows)]
        while len(runs) > 1 and 8 * len(runs[-1].clues) >= len(runs[-2].clues):
            runs[-2:] = [runs[-2].joined(runs[-1])]
        return Postings(tuple(runs))

    def only(self, kept: Ints, size: int) -> "Postings":
        """Keep these rows out of `size`, numbered anew."""
        renumbered = np.full(size, -1, np.int32)
        renumbered[kept] = np.arange(len(kept))
        runs = []
        for run in self.runs:
            rows = renumbered[run.rows]
            runs.append(_Run(run.clues[rows >= 0], rows[rows >= 0], run.counts[rows >= 0]))
        return Postings(tuple(runs))


def ranges(starts: Ints, ends: Ints) -> Ints:
    """All the numbers of several half-open ranges, one range after another."""
    sizes = ends - starts
    return np.repeat(ends - np.cumsum(sizes), sizes) + np.arange(sizes.sum())
