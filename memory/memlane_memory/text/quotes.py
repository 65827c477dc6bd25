"""Finds a quotation in the text that it was taken from, whatever became of its case, spaces and punctuation."""

import unicodedata
from functools import lru_cache

from propcache import cached_property

from memlane_memory.text.clues import UNSPACED
from memlane_memory.text.patterns import Pattern

_SPACED_LETTER = Pattern(rf"(?V1)[[\p{{L}}\p{{N}}]--[{UNSPACED}]]")
_IN_NAMES = ("+", "#")
"""Marks that count as letters, as in C++ and C#."""


class Quotable:
    def __init__(self, text: str) -> None:
        self.text = text

    def find(self, quote: str) -> str:
        """Returns the quote as it stands in the text, or "" if it is not there. Part of a word is no quotation."""
        places = self.places(quote)
        if not places:
            return ""
        if quote in self.text:
            return quote
        start, end = places[0]
        return self.text[start:end]

    def places(self, quote: str) -> list[tuple[int, int]]:
        """Returns where each occurrence starts and ends."""
        folded_text, offsets = self._folded
        folded_quote = folded(quote)
        if not folded_quote:
            return []

        spans = []
        position = folded_text.find(folded_quote)
        while position >= 0:
            start = offsets[position]
            end = offsets[position + len(folded_quote) - 1] + 1
            if self._is_word_boundary(start) and self._is_word_boundary(end):
                spans.append((start, end))
            position = folded_text.find(folded_quote, position + 1)
        return spans

    @cached_property
    def _folded(self) -> tuple[str, list[int]]:
        """The folded text, and the offset in the original text of each of its characters."""
        parts = list(map(_fold, self.text))
        return "".join(parts), [place for place, part in enumerate(parts) for _ in part]

    def _is_word_boundary(self, place: int) -> bool:
        before = self.text[place - 1 : place]
        after = self.text[place : place + 1]
        if not _SPACED_LETTER.match(before):
            return True
        return not _SPACED_LETTER.match(after) and after not in _IN_NAMES


def overlap(first: str, second: str) -> bool:
    """Whether one of two quotations is part of the other."""
    return bool(Quotable(first).find(second) or Quotable(second).find(first))


def folded(text: str) -> str:
    """Returns the text without case, accents, spaces or punctuation."""
    return "".join(map(_fold, text))


@lru_cache(20_000)
def _fold(character: str) -> str:
    plain = unicodedata.normalize("NFKD", character).casefold()
    return "".join(part for part in plain if part.isalnum() or part in _IN_NAMES)
