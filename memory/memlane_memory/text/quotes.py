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
        found = [self.text[start:end] for start, end in self.places(quote)]
        return quote if found and quote in self.text else next(iter(found), "")

    def places(self, quote: str) -> list[tuple[int, int]]:
        """Returns where each occurrence starts and ends."""
        whole, places = self._folded
        wanted = folded(quote)
        found = []
        start = whole.find(wanted) if wanted else -1
        while start >= 0:
            first = places[start]
            end = places[start + len(wanted) - 1] + 1
            if self._is_edge(first) and self._is_edge(end):
                found.append((first, end))
            start = whole.find(wanted, start + 1)
        return found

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
