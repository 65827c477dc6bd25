"""Splits a passage into clauses, the smallest pieces that recall can show or withhold."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memlane_memory.text.patterns import Pattern
from memlane_memory.text.sentences import length_of, sentence_spans

OMISSION = "…"
_BREAK = Pattern(r"[,;](?=\s)|[，；،]|\s[—–-]\s|—")
_FEWEST_WORDS = 4
_MOST_CLAUSES = 12


class Clause(NamedTuple):
    text: str
    start: int
    end: int
    sentence: int
    """The number of the sentence that it starts in."""


def clauses_of(passage: str) -> list[Clause]:
    """Returns clauses that together cover the passage. Stored vectors go with them, in this order."""
    ends = list(_ends(passage))
    # A list or a log would have dozens. Several of its lines then count as one clause.
    step = max(math.ceil(len(ends) / _MOST_CLAUSES), 1)
    clauses = []
    start = 0
    for first in range(0, len(ends), step):
        group = ends[first : first + step]
        end = group[-1][0]
        clauses.append(Clause(passage[start:end].strip(), start, end, group[0][1]))
        start = end
    return clauses


def with_omissions(passage: str, clauses: Sequence[Clause], kept: Sequence[bool]) -> str:
    """Returns the passage with a mark in place of each run of clauses that are not kept."""
    parts: list[str] = []
    for clause, is_kept in zip(clauses, kept, strict=True):
        if is_kept:
            parts.append(passage[clause.start : clause.end])
        elif not parts or parts[-1].strip() != OMISSION:
            parts.append(f" {OMISSION}")
    return "".join(parts).strip()


def _ends(passage: str) -> Iterator[tuple[int, int]]:
    """Yields where each clause ends, and the number of its sentence. A comma ends one only between longer pieces."""
    for number, (start, end) in enumerate(sentence_spans(passage)):
        clause_start = start
        for mark in _BREAK.matches(passage[start:end]):
            cut = start + mark.end()
            if min(length_of(passage[clause_start:cut]), length_of(passage[cut:end])) >= _FEWEST_WORDS:
                yield cut, number
                clause_start = cut
        yield end, number
