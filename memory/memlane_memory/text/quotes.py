"""Finds a quotation in the text that it was taken from, whatever became of its case, spaces and punctuation."""

import unicodedata
from functools import lru_cache

from propcache import cached_property

from memlane_memory.text.clues import UNSPACED
from memlane_memory.text.patterns import Pattern

_SPACED_LETTER = Pattern(rf"(?V1)[[\p{{L}}\p{{N}}]--[{UNSPACED}]]")
_IN_NAMES = ("+", "#")


class Quotable:
    def __init__(self, text: str) -> None:
        self.text = text

    def find(self, quote: str) -> str:
        """The words as they stand in the text, or nothing. Part of a word is no quotation."""
        (whole, places), wanted = self._folded, folded(quote)
        found, start = [], -1
        while wanted and (start := whole.find(wanted, start + 1)) >= 0:
            first, end = places[start], places[start + len(wanted) - 1] + 1
            if self._is_edge(first) and self._is_edge(end):
                found.append(self.text[first:end])
        return quote if found and quote in self.text else next(iter(found), "")

    @cached_property
    def _folded(self) -> tuple[str, list[int]]:
        """With the place in the text of each of its characters."""
        parts = list(map(_fold, self.text))
        return "".join(parts), [place for place, part in enumerate(parts) for _ in part]

    def _is_edge(self, place: int) -> bool:
        before, after = self.text[place - 1 : place], self.text[place : place + 1]
        return not (_SPACED_LETTER.match(before) and (_SPACED_LETTER.match(after) or after in _IN_NAMES))


def overlap(first: str, second: str) -> bool:
    """Whether one of two quotations is part of the other."""
    return bool(Quotable(first).find(second) or Quotable(second).find(first))


def folded(text: str) -> str:
    return "".join(map(_fold, text))


@lru_cache(20_000)
def _fold(character: str) -> str:
    plain = unicodedata.normalize("NFKD", character).casefold()
    return "".join(each for each in plain if each.isalnum() or each in _IN_NAMES)
