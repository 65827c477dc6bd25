"""Finds the words that a fact took from other messages than its own, so that erasing those reaches the fact.

"I now take my pill in the evening" gives "Takes Truvada in the evening" only because the extractor was shown the
drug's name.
"""

from collections.abc import Sequence

from memlane_memory.memories.persona.transcript import Line
from memlane_memory.store.items import USER, Evidence, Item
from memlane_memory.text.clues import UNSPACED, clues_of
from memlane_memory.text.particulars import telling_clues
from memlane_memory.text.patterns import Pattern

_WORD = Pattern(r"[\p{L}\p{M}\p{N}]+")
_UNSPACED = Pattern(f"[{UNSPACED}]")
_OPENING_WORD = Pattern(rf"^(?:[{UNSPACED}]{{2}}|\S+)")
_SHORTEST_DETAIL = 5
"""In letters. It keeps out the articles and prepositions of any language."""


def borrowed_words(fact: Item, own: Line, known: Sequence[Item], lines: Sequence[Line]) -> tuple[Evidence, ...]:
    """Returns a source for each telling word that the fact's own message lacks. Earlier ones of `known` go first."""
    missing = _clues(fact.text) - _clues(own.words.text)
    particulars = missing & _particulars(fact)
    found: list[Evidence] = []
    for item in known:
        taken = missing & item.clues & (particulars | _details(item)) if missing & item.clues else set()
        words = [word for source in (item.evidence[0], *item.borrowed) for word in _words_in(source, taken)]
        # The item may have a name from around its quote, or from the question that a "yes" answered.
        if not words and taken and (taken & particulars or _clues(item.evidence[0].quote).isdisjoint(item.clues)):
            words = [item.evidence[0]]
        if words:
            found += words
            missing -= taken

    missing &= particulars | _details(fact)
    for line in lines:
        if missing and line.message.role != "assistant":
            words = _words_in(Evidence(line.message.id, line.words.text), missing)
            found += [word for word in words if word.quote in line.message.content]
            missing -= _clues(line.words.text)
    return tuple(dict.fromkeys(source for source in found if source.message_id != own.message.id))


def _particulars(item: Item) -> set[str]:
    return telling_clues(item.text, f"{item.subject.title()} {item.object}")


def _details(item: Item) -> set[str]:
    """Returns the clues of what it is about. Its verb is left out, since facts share that without borrowing."""
    about = item.object if item.subject == USER else f"{item.subject} {item.object}"
    if not item.object:
        about = _OPENING_WORD.sub("", item.text)
    words = _WORD.findall(about)
    return _clues(" ".join(word for word in words if len(word) >= _SHORTEST_DETAIL or _UNSPACED.match(word)))


def _words_in(source: Evidence, taken: set[str]) -> list[Evidence]:
    words = _WORD.findall(source.quote) if taken else ()
    return [Evidence(source.message_id, word) for word in words if not taken.isdisjoint(_clues(word))]


def _clues(text: str) -> set[str]:
    return {clue for clue in clues_of(text).exact if len(clue) > 1}
