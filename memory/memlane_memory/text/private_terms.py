"""Finds the terms by which a private matter is mentioned in passing, such as a drug's name or "my ex".

A sentence's vector is mostly about its main subject, and misses one such word. The terms are in vocabulary/, one a
line. They are model-written.
"""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memlane_memory.text.clues import UNSPACED, clues_of, hashed
from memlane_memory.text.language import language_of
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.sentences import clauses_of

_UNIT = Pattern(rf"(?V1)[{UNSPACED}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]{{1,40}}")
_LONGEST_READ = 2000
_SHORT = 6
"""A Latin term of so few letters may be an everyday word in another language."""


class _Term(NamedTuple):
    units: tuple[str, ...]
    only_in: str
    """The language that the text must be in, if any."""


@dataclass(frozen=True)
class _Vocabulary:
    by_first_unit: dict[str, list[_Term]]
    by_trigger: dict[int, list[frozenset[int]]]
    """The hashed clues of each term, under its longest. A passage that lacks one of them need not be read."""
    triggers: NDArray[np.uint32]


def private_terms_in(text: str) -> set[tuple[str, ...]]:
    """Returns each term as its plain words."""
    units = _units(text[:_LONGEST_READ])
    terms = _vocabulary().by_first_unit
    found = set()
    for start, unit in enumerate(units):
        for term in terms.get(unit, ()):
            is_there = units[start : start + len(term.units)] == term.units
            if is_there and (not term.only_in or term.only_in == language_of(text).code):
                found.add(term.units)
    return found


def has_private_term(text: str) -> bool:
    return bool(private_terms_in(text))


def clauses_with_terms(passages: Sequence[str], clues: Sequence[bytes]) -> NDArray[np.int32]:
    """Returns a bit for each clause of each passage that has a term. `clues` are the passages' stored hashes."""
    by_trigger = _vocabulary().by_trigger
    owners = np.repeat(np.arange(len(clues)), [len(each) // 4 for each in clues])
    is_trigger = np.isin(np.frombuffer(b"".join(clues), "<u4"), _vocabulary().triggers)

    bits = np.zeros(len(passages), np.int32)
    for row in set(owners[is_trigger].tolist()):
        own = set(np.frombuffer(clues[row], "<u4").tolist())
        if any(term <= own for trigger in by_trigger.keys() & own for term in by_trigger[trigger]):
            clauses = enumerate(clauses_of(passages[row]))
            bits[row] = sum(1 << place for place, clause in clauses if has_private_term(clause.text))
    return bits


def _units(text: str) -> tuple[str, ...]:
    """Returns the words, or the characters where a script has no spaces."""
    return tuple(map(_plain, _UNIT.findall(text.casefold())))


@lru_cache(20_000)
def _plain(word: str) -> str:
    """A Latin word loses only its accents and a plural s, since the English stemmer takes "dating" for "date"."""
    letters = "".join(each for each in unicodedata.normalize("NFKD", word) if not unicodedata.combining(each))
    if letters.isascii():
        return letters.removesuffix("s") if len(letters) > 4 else letters
    return next(iter(clues_of(word).exact), word)


@cache
def _vocabulary() -> _Vocabulary:
    by_first_unit: dict[str, list[_Term]] = {}
    by_trigger: dict[int, list[frozenset[int]]] = {}
    for file in (files(__package__) / "vocabulary").iterdir():
        code = file.name.removesuffix(".txt")
        for term in file.read_text(encoding="utf-8").splitlines():
            units = _units(term)
            is_ambiguous = code not in ("en", "drugs") and units[0].isascii() and len("".join(units)) <= _SHORT
            by_first_unit.setdefault(units[0], []).append(_Term(units, code if is_ambiguous else ""))
            hashes = hashed(sorted(clues_of(term).exact, key=len)).tolist()
            by_trigger.setdefault(hashes[-1], []).append(frozenset(hashes))
    return _Vocabulary(by_first_unit, by_trigger, np.fromiter(by_trigger, np.uint32))
