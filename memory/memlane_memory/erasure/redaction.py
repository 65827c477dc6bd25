"""Cuts forgotten words out of a message, and keeps a source for every other item that rested on them."""

from collections.abc import Sequence
from dataclasses import dataclass

from memlane_memory.store.items import Item
from memlane_memory.text.clues import clues_of
from memlane_memory.text.lengths import slices

GAP = "[forgotten]"
"""What stands in a message in place of the words that were cut out."""

_LONGEST_READ = 20_000
"""How many characters of a text are searched for clue words."""


@dataclass(frozen=True)
class Cut:
    """A quote that is to be cut out of a message, and the fact that is forgotten with it."""

    quote: str
    said: str
    """What the quote tells. A bare "yes" tells nothing: the fact is in the question before it."""
    fact: frozenset[str]
    """The clue words of the forgotten fact. An item of the same words that has them all is that fact again."""

    @classmethod
    def of(cls, item: Item, quote: str, *, outright: bool) -> "Cut":
        """Returns the cut of one of an item's quotes.

        With `outright`, the words themselves are forgotten, and so is all that was learnt from them.
        """
        said = quote if len(_clues(quote)) > 1 else item.text
        if outright:
            return cls(quote, said, frozenset())

        wording = item.text
        if item.text == said and item.object:
            wording = _triple(item)
        item_clues = _clues(wording)
        shared_clues = item_clues & _clues(said)
        return cls(quote, said, shared_clues or item_clues)


def cut(
    content: str, cuts: Sequence[Cut], others: Sequence[tuple[Item, str]]
) -> tuple[str, dict[tuple[int, str], str]]:
    """Returns what is left of the message, and the new quotes of the other items, by their id and old quote.

    An item whose quote is cut gets its own text as a quote, which is added to the message in square brackets. It gets
    none if that text has the forgotten fact.
    """
    cut_quotes = {forgotten.quote for forgotten in cuts}
    left = content if all(quote in content for quote in cut_quotes) else GAP
    for quote in sorted(cut_quotes, key=len, reverse=True):
        longer_quotes = [other for _, other in others if quote in other and other != quote]
        left = _without(left, quote, longer_quotes)

    new_quotes = {}
    for item, quote in others:
        if quote not in left:
            new_quotes[item.id, quote] = _new_quote(item, quote, cuts)
    left += "".join(f" [{text}]" for text in dict.fromkeys(new_quotes.values()) if text)

    says_something = any(_clues(part) for part in slices(left.replace(GAP, " ")))
    is_quoted = any(new_quotes.get((item.id, quote), quote) for item, quote in others)
    if says_something or is_quoted:
        return left, new_quotes
    return "", new_quotes


def _new_quote(item: Item, old_quote: str, cuts: Sequence[Cut]) -> str:
    """Returns a wording of the item that has none of the forgotten facts, or "" if there is no such wording."""
    facts = [forgotten.fact for forgotten in cuts if forgotten.quote in old_quote or old_quote in forgotten.quote]
    if not facts:
        facts = [forgotten.fact for forgotten in cuts if forgotten.fact]

    wordings = [item.text]
    if item.object:
        wordings.append(_triple(item))
    for wording in wordings:
        clues = _clues(wording)
        if not any(clues.issuperset(fact) for fact in facts):
            return wording
    return ""


def _without(content: str, quote: str, longer_quotes: Sequence[str]) -> str:
    """Returns the content with a gap in place of the quote, but not where it is part of a longer quote.

    Forgetting "I have a cat" leaves "I have a cat allergy" whole, unless the quote stands nowhere else.
    """
    if not quote:
        return content

    masked = content
    for longer in longer_quotes:
        masked = masked.replace(longer, "\0" * len(longer))
    searched = masked if quote in masked else content

    # Masking keeps every position, so the parts can be taken from the content itself.
    kept = []
    start = 0
    for part in searched.split(quote):
        kept.append(content[start : start + len(part)])
        start += len(part) + len(quote)
    return GAP.join(kept)


def _triple(item: Item) -> str:
    return f"{item.subject} {item.predicate} {item.object}"


def _clues(text: str) -> frozenset[str]:
    return frozenset(clues_of(text[:_LONGEST_READ]).exact)
