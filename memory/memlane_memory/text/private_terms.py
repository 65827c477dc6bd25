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
_AMBIGUOUS_LETTERS = 6
"""A Latin term of so few letters may be an everyday word in another language."""


class _Term(NamedTuple):
    units: tuple[str, ...]
    only_in: str
    """The language that the text must be in, if any."""


@dataclass(frozen=True)
class _Vocabulary:
    by_first_unit: dict[str, list[_Term]]
    by_trigger: dict[int, list[frozenset[int]]]
    """Each term's hashed clues, under the hash of its longest clue. A passage that lacks one need not be read."""
    triggers: NDArray[np.uint32]


def private_terms_in(text: str) -> set[tuple[str, ...]]:
    """Returns the private terms that the text has, each as a tuple of its normalised words."""
    units = _units(text[:_LONGEST_READ])
    by_first_unit = _vocabulary().by_first_unit
    present = set()
    for start, unit in enumerate(units):
        for term in by_first_unit.get(unit, ()):
            if units[start : start + len(term.units)] != term.units:
                continue
            if not term.only_in or term.only_in == language_of(text).code:
                present.add(term.units)
    return present


def has_private_term(text: str) -> bool:
    return bool(private_terms_in(text))


def clauses_with_terms(passages: Sequence[str], clues: Sequence[bytes]) -> NDArray[np.int32]:
    """Returns a bit mask for each passage, of its clauses that have a term. `clues` are the passages' stored hashes."""
    by_trigger = _vocabulary().by_trigger
    clue_counts = [len(packed) // 4 for packed in clues]  # A hash takes four bytes.
    row_of_clue = np.repeat(np.arange(len(clues)), clue_counts)
    is_trigger = np.isin(np.frombuffer(b"".join(clues), "<u4"), _vocabulary().triggers)

    bits = np.zeros(len(passages), np.int32)
    for row in set(row_of_clue[is_trigger].tolist()):
        hashes = set(np.frombuffer(clues[row], "<u4").tolist())
        candidates = (term for trigger in by_trigger.keys() & hashes for term in by_trigger[trigger])
        if any(term <= hashes for term in candidates):
            clauses = enumerate(clauses_of(passages[row]))
            bits[row] = sum(1 << place for place, clause in clauses if has_private_term(clause.text))
    return bits


def _units(text: str) -> tuple[str, ...]:
    """Returns the words, or the characters where a script has no spaces."""
    return tuple(map(_plain, _UNIT.findall(text.casefold())))


@lru_cache(20_000)
def _plain(word: str) -> str:
    """Returns the word in the form in which terms are compared.

    A Latin word loses only its accents and a plural s, since the English stemmer takes "dating" for "date".
    """
    decomposed = unicodedata.normalize("NFKD", word)
    letters = "".join(character for character in decomposed if not unicodedata.combining(character))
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
            is_short_latin = units[0].isascii() and len("".join(units)) <= _AMBIGUOUS_LETTERS
            is_ambiguous = is_short_latin and code not in ("en", "drugs")
            only_in = code if is_ambiguous else ""
            by_first_unit.setdefault(units[0], []).append(_Term(units, only_in))

            hashes = hashed(sorted(clues_of(term).exact, key=len)).tolist()
            by_trigger.setdefault(hashes[-1], []).append(frozenset(hashes))
    return _Vocabulary(by_first_unit, by_trigger, np.fromiter(by_trigger, np.uint32))
