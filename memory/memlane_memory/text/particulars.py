"""Tells whether a text's numbers and names all occur in another, in any script."""

import unicodedata
from collections.abc import Iterable, Iterator
from itertools import pairwise

from propcache import cached_property

from memlane_memory.text.clues import UNSPACED, clues_of
from memlane_memory.text.language import Language, language_of
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.private_terms import private_terms_in
from memlane_memory.text.quotes import folded

_NUMBER = Pattern(r"\d{4}-\d\d-\d\d(?!\d)|\d+(?:[.,'’\s]\d{3}(?!\d))*")
_LONG_NUMBER = Pattern(r"(?<!\d)(?!(?:19|20)\d\d(?!\d))\d{3,}")
"""Matches a number that is neither a day of the month nor a year."""
_DIGITS = Pattern(r"\d+")
_CASED = Pattern(r"[\p{Lu}\p{Ll}][\p{Lu}\p{Ll}\p{M}]*")
_OPENS_A_SENTENCE = Pattern(r"(?:^|[.!?:。！？]\s)[\W_]*$")
_RUN = Pattern(rf"(?V1)(?P<unspaced>[{UNSPACED}]+)|[[\p{{L}}\p{{M}}]--[{UNSPACED}]]+")
# Where a capital tells nothing, a name is known by the marks around it, or by the word that introduces it.
_INTRODUCED = Pattern(
    r"""(?x)
      [“「『《„«"](?P<name>[^“”「」『』《》„«»"]{1,40})[”」』》“»"]
    | (?:名叫|叫[做作]|名字[是叫]|[名称稱][为為]|称呼为|住在|搬到了?|叫(?![做作我他她醒外车車]))(?P<name>\p{Han}{2,3})
    | 名前は(?P<name>[\p{Katakana}\p{Han}ー]{2,}|\p{Hiragana}{2})
    | (?P<name>[\p{Katakana}ー]{2,}|\p{Han}{2,})(?:という名|と呼|に住|在住)
    | 이름은\ (?P<name>\p{Hangul}{2}) | (?P<name>\p{Hangul}{2,}?)(?:이?라고\ 불|이?라는\ 이름|에\ (?:산|살|거주))
    | (?:\bاسم\w{0,2}|[يت]ُ?دعى|[يت](?:عيش|سكن)\ في|\bשמ[והי]|בשם|नाम)\ (?!ال)(?P<name>[\p{L}\p{M}]+)
    | ชื่อ\ ?(?P<name>\p{Thai}{2,4})
    | \b(?i:heißt|heißen|namens|(?:wohnt|lebt)\ (?:jetzt\ )?in|arbeitet\ bei)\ (?P<name>\p{Lu}\w+)
    | (?P<name>\p{Lu}\w+)\ genannt"""
)
_A_NAME = Pattern(r"(?V1)\p{Han}{2,4}|[[\p{L}\p{M}ー・]--[\p{Han}]]{2,20}(?: \p{L}{2,20})?")
# A model may write these for "mum" or "the missus".
_RELATIVE = Pattern(
    r"""(?xi) [父母妻夫姐姉妹兄弟哥爸妈媽婆爷爺奶孙孫]|儿子|女儿|息子|娘|孩子|配偶|伴侣|朋友|同事|老板|上司|房[东子屋]
    | 어머니|아버지|아내|남편|딸|아들|할머니|할아버지|동생|친구
    | والد|زوج|ابن|أخ|جد|صديق | पत्नी|पति|माँ|पिता|बेट[ाी]|बहन|भाई | แม่|พ่อ|ภรรยา|สามี|ลูก | אמא|אבא|אישה|בעל
    | mutter|vater|frau|mann|tochter|sohn|schwester|bruder|partner|freund|hund|katze|kater|chef|wohnung"""
)
_LOOK_BACK = 8
"""How many characters before a word are read, to tell whether it opens a sentence."""
_SHORTEST_STEM = 4
_LONGEST_ENDING = 3


class Particulars:
    """The numbers and the words of a source text."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._words = {folded(word) for word in _CASED.findall(source)}
        self._numbers: set[str] = set()
        for number in _NUMBER.findall(source):
            self._numbers.add(_value(number))
            self._numbers.update(_groups(number))

    def cover(self, text: str, language: Language) -> bool:
        """Whether the source has all of the text's numbers and names."""
        return self.cover_numbers(text) and self.cover_names(text, language)

    def cover_numbers(self, text: str) -> bool:
        return all(self._has_number(number) for number in _NUMBER.findall(text))

    def cover_names(self, text: str, language: Language, fields: str = "", named: Iterable[str] = ()) -> bool:
        """Whether the source has all of the text's names, and those in `named`.

        A capitalised word is a name inside a sentence, or anywhere if it is in `fields`.
        """
        capitals_mark_names = not language.lists.get("capitalises_nouns")
        if capitals_mark_names and not all(map(self._has_word, capitalised(text, fields))):
            return False
        introduced = (match["name"] for match in _INTRODUCED.matches(text))
        return all(self._has_part_of(name) for name in (*introduced, *named) if not _RELATIVE.search(name))

    def _has_number(self, number: str) -> bool:
        """Whether the source has the number whole, or has each of its groups of digits."""
        return _value(number) in self._numbers or self._numbers.issuperset(map(_value, _DIGITS.findall(number)))

    def _has_word(self, name: str) -> bool:
        """Whether the source has the word, whatever its ending."""
        return folded(name) in self._words or any(word.startswith(_stem(name)) for word in self._words)

    def _has_part_of(self, name: str) -> bool:
        """Whether the source has one of its words, or two of its characters in a row where words are not spaced."""
        parts = []
        for run in _RUN.matches(name):
            if run["unspaced"]:
                pairs = [folded(first + second) for first, second in pairwise(run[0])]
                parts += pairs or [folded(run[0])]
            else:
                parts.append(_stem(run[0]))
        return not parts or any(part in self._folded for part in parts)

    @cached_property
    def _folded(self) -> str:
        return folded(self._source)


def telling_clues(text: str, fields: str = "") -> set[str]:
    """Returns the clue words of a text's names, private terms and longer numbers. `fields` is as for `capitalised`."""
    words = _LONG_NUMBER.findall(text)
    if not language_of(text).lists.get("capitalises_nouns"):
        words += capitalised(text, fields)
    for term in private_terms_in(text):
        words.append(" ".join(term) if term[0].isascii() else "".join(term))
    return {clue for clue in clues_of(" ".join(words)).exact if len(clue) > 1}


def may_be_a_name(words: str) -> bool:
    """Whether a subject or an object has the shape of a name. Where there are capitals, it must open with one."""
    return bool(_A_NAME.fullmatch(words)) and not words[0].islower() and words != "User"


def capitalised(text: str, fields: str = "") -> Iterator[str]:
    """Yields the words that have a capital inside a sentence, or have one anywhere and are in `fields`."""
    for match in _CASED.matches(text):
        word = match[0]
        before = text[max(match.start() - _LOOK_BACK, 0) : match.start()]
        opens_sentence = _OPENS_A_SENTENCE.search(before)
        if len(word) > 1 and word[0].isupper() and (not opens_sentence or word in fields.split()):
            yield word


def _stem(name: str) -> str:
    """Returns the folded name without what may be an inflected ending."""
    whole = folded(name)
    # Even a short name may lose its last letter, unless it is ASCII.
    longest = len(whole) if name.isascii() else len(whole) - 1
    shortest = min(_SHORTEST_STEM, longest)
    return whole[: max(len(whole) - _LONGEST_ENDING, shortest)]


def _groups(number: str) -> list[str]:
    """Returns a number's groups of digits. A date gives only its year, or any December date would vouch for a 12."""
    return list(map(_value, _DIGITS.findall(number.partition("-")[0])))


def _value(number: str) -> str:
    """Returns the number in ASCII digits, without separators or leading zeros."""
    digits = (str(unicodedata.digit(character)) for character in number if character.isdecimal())
    return "".join(digits).lstrip("0")
