"""Clue words: the terms by which episodic memory finds a passage, in any script.

A text gives exact clues (stems, or pairs of characters where words are not spaced) and loose ones (the first
letters of a word, or single characters). Loose clues bridge inflections that no stemmer here knows.
"""

import unicodedata
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
import Stemmer
from numpy.typing import NDArray

from memlane_memory.text.language import common_words
from memlane_memory.text.lengths import slices
from memlane_memory.text.patterns import Pattern

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
"""The scripts that are indexed by character and not by word, as the inside of a character class."""
_RUN = Pattern(rf"(?V1)([[{UNSPACED}]&&[\p{{L}}\p{{M}}]]+)|([[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]+)")
_WORDS = Pattern(r"[\p{L}\p{M}\p{N}]+[+#]*")
"""C, C++ and C# are three words."""
_CHARACTER = Pattern(r"\X")
_MARKS = Pattern(r"(?<=[\p{Latin}\p{Greek}\p{Arabic}\p{Hebrew}])\p{Mn}+")
_STEMMERS = {
    "LATIN": "english",
    "CYRILLIC": "russian",
    "ARABIC": "arabic",
    "GREEK": "greek",
    "DEVANAGARI": "hindi",
    "TAMIL": "tamil",
}
"""The stemmer for each script, by the first word of a letter's Unicode name."""
_SPACES_BETWEEN_WORDS = "".join(chr(code) if chr(code).isalnum() else " " for code in range(128))
"""A translation table that turns every ASCII character but letters and digits into a space."""
_LOOSE_LENGTH = 4
_LONGEST_WORD = 40


@dataclass(frozen=True)
class Clues:
    exact: list[str]
    loose: list[str]


def clues_of(text: str) -> Clues:
    exact: list[str] = []
    loose: list[str] = []
    common = common_words()
    for part in slices(text):
        for run, word in _runs_in(part):
            if run:
                characters = _CHARACTER.findall(run)
                pairs = [first + second for first, second in pairwise(characters)] or characters
                exact += (pair for pair in pairs if pair not in common)
                loose += (f"{character}*" for character in characters if character not in common)
            elif word not in common:
                stem = _stem(word[:_LONGEST_WORD])
                exact.append(stem)
                loose.append(f"{stem[:_LOOSE_LENGTH]}*")
    return Clues(exact, loose)


def clue_set(text: str) -> frozenset[str]:
    """Returns the exact and the loose clues together. They cannot be confused, since loose ones end in a star."""
    clues = clues_of(text)
    return frozenset(clues.exact + clues.loose)


def stem_prefixes(text: str) -> set[str]:
    """Returns the loose clues, by which two texts can be compared whatever the inflection of their words."""
    return set(clues_of(text).loose)


def words_of(text: str) -> str:
    """Returns the text without case, spacing or punctuation, so that two copies of the same words are equal."""
    return " ".join(_WORDS.findall(text.casefold()))


def hashed(clues: Iterable[str]) -> NDArray[np.uint32]:
    return np.array([zlib.crc32(clue.encode()) for clue in clues], dtype="<u4")


def _runs_in(text: str) -> list[tuple[str, str]]:
    """Returns a `(run, "")` for each run of an unspaced script, and a `("", word)` for each other word.

    The text must be short, because normalising takes time quadratic in the number of accents.
    """
    if text.isascii():
        return [("", word) for word in text.lower().translate(_SPACES_BETWEEN_WORDS).split()]
    return _RUN.findall(unicodedata.normalize("NFKC", text).casefold())


@lru_cache(maxsize=20_000)
def _stem(word: str) -> str:
    if not word.isascii():
        unaccented = _MARKS.sub("", unicodedata.normalize("NFD", word))
        word = unicodedata.normalize("NFC", unaccented).replace("ё", "е")

    script = unicodedata.name(word[0], "").partition(" ")[0]
    algorithm = _STEMMERS.get(script)
    if not algorithm:
        return word
    # A stemmer has state, so threads cannot share one; making one takes a microsecond.
    return str(Stemmer.Stemmer(algorithm, 0).stemWord(word))
