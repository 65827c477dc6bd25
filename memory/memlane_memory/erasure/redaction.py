"""Cuts forgotten words out of a message, and keeps a source for every other item that rested on them."""

from collections.abc import Sequence
from dataclasses import dataclass

from memlane_memory.store.items import Item
from memlane_memory.text.clues import clues_of
from memlane_memory.text.lengths import slices

GAP = "[forgotten]"


@dataclass(frozen=True)
class Cut:
    quote: str
    said: str
    """What the quote tells. A bare "yes" tells nothing: the fact is in the question before it."""
    fact: frozenset[str]
    """The clue words of the forgotten fact. An item of the same words that has them all is that fact again."""

    @classmethod
    def of(cls, item: Item, quote: str, *, outright: bool) -> "Cut":
        """With `outright`, the words themselves are forgotten, and so is all that was learnt from them."""
        said = quote if len(_clues(quote)) > 1 else item.text
        own = _clues(_triple(item) if item.text == said and item.object else item.text)
        return cls(quote, said, frozenset() if outright else (own & _clues(said)) or own)


def cut(
    content: str, cuts: Sequence[Cut], others: Sequence[tuple[Item, str]]
) -> tuple[str, dict[tuple[int, str], str]]:
    """What is left of the message, and the new quotes of the other items, by their id and old quote.

    One whose quote is cut gets its own text as a quote, in square brackets. It gets none if it has the forgotten fact.
    """
    left = content if all(each.quote in content for each in cuts) else GAP
    for quote in sorted({each.quote for each in cuts}, key=len, reverse=True):
        left = _without(left, quote, [other for _, other in others if quote in other and other != quote])
    quotes = {}
    for item, quote in others:
        if quote not in left:
            overlapping = [each for each in cuts if each.quote in quote or quote in each.quote]
            facts = [each.fact for each in overlapping] or [each.fact for each in cuts if each.fact]
            wordings = [item.text, *([_triple(item)] if item.object else [])]
            quotes[item.id, quote] = next(
                (text for text in wordings if not any(map(_clues(text).issuperset, facts))), ""
            )
    left += "".join(f" [{text}]" for text in dict.fromkeys(quotes.values()) if text)
    says_something = any(_clues(part) for part in slices(left.replace(GAP, " ")))
    stays = says_something or any(quotes.get((item.id, quote), quote) for item, quote in others)
    return left if stays else "", quotes


def _without(content: str, quote: str, longer: Sequence[str]) -> str:
    """Forgetting "I have a cat" leaves "I have a cat allergy" whole."""
    masked = content
    for each in longer:
        masked = masked.replace(each, "\0" * len(each))
    kept, start = [], 0
    for part in (masked if quote in masked else content).split(quote) if quote else [content]:
        kept.append(content[start : start + len(part)])
        start += len(part) + len(quote)
    return GAP.join(kept)


def _triple(item: Item) -> str:
    return f"{item.subject} {item.predicate} {item.object}"


def _clues(text: str) -> frozenset[str]:
    return frozenset(clues_of(text[:20_000]).exact)
