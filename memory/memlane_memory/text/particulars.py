"""Tells whether a text's numbers and names all occur in another, in any language."""

import unicodedata
from collections.abc import Iterator

from memlane_memory.text.language import Language
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.quotes import folded

_NUMBER = Pattern(r"\d{4}-\d\d-\d\d(?!\d)|\d+(?:[.,'’\s]\d{3}(?!\d))*")
_DIGITS = Pattern(r"\d+")
_CASED = Pattern(r"[\p{Lu}\p{Ll}][\p{Lu}\p{Ll}\p{M}]*")
_OPENS_A_SENTENCE = Pattern(r"(?:^|[.!?:。！？]\s)[\W_]*$")
_LOOK_BACK = 8
_STEM = 4
_ENDING = 3


class Particulars:
    """A name is a word with a capital inside a sentence. So there are none in German, or in a script without case."""

    def __init__(self, source: str) -> None:
        self._words = {folded(word) for word in _CASED.findall(source)}
        self._numbers = {each for number in _NUMBER.findall(source) for each in (_value(number), *_groups(number))}

    def cover(self, text: str, language: Language, names: str = "") -> bool:
        """A word of `names` is taken for a name at the start of a sentence too."""
        numbers = _NUMBER.findall(text)
        if not all(
            _value(each) in self._numbers or self._numbers.issuperset(map(_value, _DIGITS.findall(each)))
            for each in numbers
        ):
            return False
        return language.lists.get("capitalises_nouns") or all(map(self._has, _names(text, names)))

    def _has(self, name: str) -> bool:
        """Whatever its ending."""
        whole = folded(name)
        stem = whole[: max(len(whole) - _ENDING, min(_STEM, len(whole) - (not name.isascii())))]
        return whole in self._words or any(word.startswith(stem) for word in self._words)


def _names(text: str, known: str) -> Iterator[str]:
    for word in _CASED.matches(text):
        opens = _OPENS_A_SENTENCE.search(text[max(word.start() - _LOOK_BACK, 0) : word.start()])
        if len(word[0]) > 1 and word[0][0].isupper() and (not opens or word[0] in known.split()):
            yield word[0]


def _groups(number: str) -> list[str]:
    """Of a date only the year, or today's would vouch for any 12 in December."""
    return list(map(_value, _DIGITS.findall(number.partition("-")[0])))


def _value(number: str) -> str:
    return "".join(str(unicodedata.digit(each)) for each in number if each.isdecimal()).lstrip("0")
