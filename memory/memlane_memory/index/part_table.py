"""The vectors of the parts of a table's rows: the clauses of passages, or the cues of items."""

from dataclasses import dataclass

import numpy as np

from memlane_memory.index.column_table import ColumnTable
from memlane_memory.ports import Bools, Floats, Ints


@dataclass(frozen=True)
class PartTable:
    """A row that has no vectors for its parts counts as one part, with the row's own vector."""

    counts: Ints
    starts: Ints
    """By row, how many parts it has and where they begin."""
    owners: Ints
    has_own_vector: Bools
    """By part, its row and whether it is in `table`."""
    table: ColumnTable
    table_starts: Ints

    @classmethod
    def of(cls, rows: ColumnTable) -> "PartTable":
        width = max(rows.codes.shape[1], 1)
        stored = rows["part_bytes"] // width
        counts = np.maximum(stored, 1)
        codes = np.frombuffer(b"".join(rows["part_vectors"][stored > 0]), np.int8).reshape(-1, width)
        return cls(
            counts,
            np.cumsum(counts) - counts,
            np.repeat(np.arange(len(rows)), counts),
            np.repeat(stored > 0, counts),
            ColumnTable.of_codes({}, codes),
            np.cumsum(stored) - stored,
        )

    def spread(self, by_row: Floats, in_table: Floats) -> Floats:
        """Returns a value for each part: its own if it has a vector, and otherwise its row's."""
        values = by_row[self.owners]
        values[self.has_own_vector] = in_table
        return values

    def highest(self, by_part: Floats) -> Floats:
        """Returns each row's highest value."""
        return np.maximum.reduceat(by_part, self.starts)

    def vectors_of(self, row: int) -> Floats:
        first = self.table_starts[row]
        return self.table.vectors(slice(first, first + self.counts[row]))
