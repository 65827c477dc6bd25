"""A table's rows as columns in memory, with their vectors.

The vectors of the parts of a table's rows: the clauses of passages, or the cues of items.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from propcache import cached_property

from memlane_memory.protocols import Bools, Floats, Ints

T = TypeVar("T")

_SCAN = 2048
_SAMPLE = 256
_FLOAT_COPY_LIMIT = 30_000


class Derives:
    """An immutable object that keeps what higher layers work out of it."""

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._derived:
            self._derived[key] = make()
        found: T = self._derived[key]
        return found

    @cached_property
    def _derived(self) -> dict[Hashable, Any]:
        return {}


@dataclass(frozen=True, eq=False)
class ColumnTable(Derives):
    """Rows are in the order of their ids. `codes` are 8-bit vectors; `scales` gives them unit length, or is 0."""

    columns: Mapping[str, NDArray[Any]] = field(default_factory=lambda: {"id": np.empty(0, np.int64)})
    codes: Ints = field(default_factory=lambda: np.empty((0, 0), np.int8))
    scales: Floats = field(default_factory=lambda: np.empty(0, np.float32))

    @classmethod
    def of(cls, columns: Mapping[str, NDArray[Any]], vectors: Sequence[bytes]) -> "ColumnTable":
        """An empty vector stands for none."""
        width = max(map(len, vectors), default=0)
        joined = b"".join(vector if len(vector) == width else bytes(width) for vector in vectors)
        return cls.of_codes(columns, np.frombuffer(joined, np.int8).reshape(len(vectors), width))

    @classmethod
    def of_codes(cls, columns: Mapping[str, NDArray[Any]], codes: Ints) -> "ColumnTable":
        lengths = np.sqrt(np.einsum("ij,ij->i", codes, codes, dtype=np.float32))
        return cls(columns, codes, np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0))

    def __len__(self) -> int:
        return len(self.scales)

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.columns[name]

    @property
    def nbytes(self) -> int:
        vectors = self.codes.nbytes * (5 if len(self) <= _FLOAT_COPY_LIMIT else 1)
        vectors += 0 if self._is_its_own_sample else 4 * self.codes[:_SAMPLE].nbytes
        return vectors + sum(column.nbytes for column in self.columns.values())

    def rows_of(self, ids: Sequence[int] | Ints) -> Ints:
        """The rows of those ids that are here."""
        rows = np.searchsorted(self["id"], ids)
        inside = rows < len(self)
        found: Ints = rows[inside][self["id"][rows[inside]] == np.asarray(ids)[inside]]
        return found

    def vectors(self, rows: Ints | slice) -> Floats:
        vectors = self.codes[rows].astype(np.float32)
        vectors *= self.scales[rows, None]
        return vectors

    def vector(self, row: int) -> Floats:
        vector: Floats = self.codes[row] * self.scales[row]
        return vector

    def cosines(self, vector: Floats, rows: Ints) -> Floats:
        """0 where a row has no vector."""
        if self.codes.shape[1] != len(vector):
            return np.zeros(len(rows), np.float32)
        cosines: Floats = self.codes.take(rows, axis=0).astype(np.float32) @ vector * self.scales[rows]
        return cosines

    def all_cosines(self, vector: Floats) -> Floats:
        if self.codes.shape[1] != len(vector):
            return np.zeros(len(self), np.float32)
        if len(self) <= _FLOAT_COPY_LIMIT:
            return self._floats @ vector
        return np.concatenate([self.vectors(slice(at, at + _SCAN)) @ vector for at in range(0, len(self), _SCAN)])

    @cached_property
    def sample(self) -> Floats:
        """Vectors spread evenly over the rows that have one."""
        if self._is_its_own_sample:
            return self._floats
        rows = np.flatnonzero(self.scales)
        return self.vectors(rows[np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLE)).astype(np.int64)])

    @cached_property
    def centre(self) -> Floats:
        centre: Floats = self.sample.sum(axis=0) / max(len(self.sample), 1)
        return centre

    @property
    def _is_its_own_sample(self) -> bool:
        return len(self) <= _SAMPLE and bool(self.scales.all())

    @cached_property
    def _floats(self) -> Floats:
        return self.vectors(slice(None))

    def taken(self, rows: Ints) -> "ColumnTable":
        return ColumnTable(
            {name: column[rows] for name, column in self.columns.items()}, self.codes[rows], self.scales[rows]
        )

    def remaining(self, removed: Sequence[int]) -> Ints:
        return np.flatnonzero(~np.isin(self["id"], removed))

    def updated(self, changes: "ColumnTable") -> "ColumnTable":
        """A copy in which known rows are replaced and new ones appended. New ids are above all known ones."""
        if not len(changes) or not len(self):
            return changes if len(changes) else self
        rows = self.rows_of(changes["id"])
        width = max(self.codes.shape[1], changes.codes.shape[1])

        def merged(old: NDArray[Any], new: NDArray[Any]) -> NDArray[Any]:
            column = np.concatenate([old, new[len(rows) :]])
            column[rows] = new[: len(rows)]
            return column

        def codes(table: ColumnTable) -> Ints:
            return table.codes if table.codes.shape[1] == width else np.zeros((len(table), width), np.int8)

        columns = {name: merged(column, changes[name]) for name, column in self.columns.items()}
        return ColumnTable(columns, merged(codes(self), codes(changes)), merged(self.scales, changes.scales))


def objects(values: Sequence[object]) -> NDArray[Any]:
    return np.fromiter(values, dtype=object, count=len(values))


def best(scores: Floats, count: int) -> Ints:
    """The places of the highest scores, highest first."""
    places = np.argpartition(scores, -count)[-count:] if len(scores) > count else np.arange(len(scores))
    return places[np.argsort(-scores[places], kind="stable")]


def distinct(values: Ints) -> Ints:
    """In order. `np.unique` hashes, which is ten times slower on the few hundred values that recall has."""
    values = np.sort(values)
    return np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])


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
