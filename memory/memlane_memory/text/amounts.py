"""Tells whether a text states an amount, in any usual notation: 1.500,00, 12k, 2,45,250, 两万六 or "forty"."""

import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cache
from itertools import combinations

from unicode_rbnf import FormatPurpose, RbnfEngine
from unicode_rbnf.engine import RbnfError

from memlane_memory.text.clues import UNSPACED
from memlane_memory.text.language import Language, common_words, language, likely_languages
from memlane_memory.text.patterns import Match, Pattern
from memlane_memory.text.quotes import folded

_NUMERAL = Pattern(r"(?<!\d)\d{1,18}(?:[.,٫٬]\d{1,18}|['’ \u00a0\u202f]\d{3}(?!\d)){0,6}")
_BEFORE_A_WORD = Pattern(r"(?i)(?<![\d.,])(\d{1,3}(?:[.,]\d\d?)?) (?!eur|dol|usd|pound|peso)(\p{L}{4,})")
_SEPARATOR = Pattern(r"\D")
_MULTIPLIERS: dict[int | Decimal, str] = {
    Decimal("0.01"): r"c|p|ct|cents?|pence|c[eé]nt[aie]\w+|коп\w*",
    10**3: r"k|к|grand|thousand|mil|mila|mille|tsd|tausend|тыс\w*|тис\w*|tys\w*|bin|rb|ribu|nghìn|ngàn|ألف|آلاف|हज़?ार",
    10**4: r"w|man|หมื่น",
    10**5: r"lakhs?|lacs?|l|लाख",
    10**6: r"m|mn|mio|mill?[iy]?[oó]\w*|milh\w+|mln|млн|миллион\w*|jt|juta|tr|triệu|مليون",
    10**7: r"crores?|cr|करोड़",
    10**9: r"bn?|billions?|mrd|milliard\w*|млрд",
}
_SUFFIXES = {factor: Pattern(rf"(?i)\s?(?:{words})(?!\p{{L}})") for factor, words in _MULTIPLIERS.items()}
_WITH_CENTS = Pattern(r"(?<![\d.,])(\d{1,9}) ?(?:\p{Sc}|块|元|euros?) ?(\d\d?)(?!\d)")
"""Matches an amount whose unit stands in place of the decimal point, such as 12€50."""

_POWERS = (
    dict.fromkeys("十拾십", 10)
    | dict.fromkeys("百佰백", 100)
    | dict.fromkeys("千仟천", 1000)
    | dict.fromkeys("万萬만", 10**4)
    | dict.fromkeys("亿億억", 10**8)
)
_DIGIT_OF_CHARACTER = {character: digit for digit, character in enumerate("零一二三四五六七八九")}
_DIGIT_OF_CHARACTER |= {"〇": 0, "两": 2, "兩": 2}
_PART = rf"\d{{1,9}}(?:\.\d{{1,4}})?|[{''.join(_POWERS)}{''.join(_DIGIT_OF_CHARACTER)}]"
_EAST_ASIAN_PART = Pattern(_PART)
_EAST_ASIAN = Pattern(rf"(?:{_PART}|(?<=[만억]) ){{1,24}}")
_UNSPACED = Pattern(f"[{UNSPACED}]")
_MOST_OPERANDS = 8
_WORD = Pattern(r"[\p{L}\p{M}]+")


def exact(amount: float) -> Decimal:
    """Returns the amount as the decimal that it was written as, so that sums have no rounding error."""
    return Decimal(repr(amount))


def written(amount: float | Decimal) -> str:
    """Returns an amount in plain digits, with at least two decimals if it has any."""
    text = f"{Decimal(str(amount)).normalize():f}"
    _, _, decimals = text.partition(".")
    return f"{text}0" if len(decimals) == 1 else text


def read_amount(value: object, largest: float) -> float | None:
    """Returns a model's amount, which may be a number or a text. Returns None for nothing, zero or nonsense."""
    if isinstance(value, str):
        sign = -1 if value.lstrip().startswith(("-", "−")) else 1
        match = _NUMERAL.search(value[:100])
        readings = _readings(match) if match else []
        value = sign * float(readings[0]) if readings else None
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if 0 < abs(value) < largest else None


def amounts_in(text: str) -> set[Decimal]:
    """Returns every value that the text's numerals can stand for. "1,500" gives both 1500 and 1.5."""
    text = unicodedata.normalize("NFKC", text)
    values = {value for match in _NUMERAL.matches(text) for value in _readings(match)}
    for match in _NUMERAL.matches(text):
        # A space or a comma may also stand between two numbers.
        values.update(Decimal(part) for part in match[0].split() if part.isdecimal())
    values.update(Decimal(f"{match[1]}.{match[2]}") for match in _WITH_CENTS.matches(text))
    if not text.isascii():
        values.update(_east_asian(match[0]) for match in _EAST_ASIAN.matches(text.replace(",", "")))
    return values


def states(text: str, amount: float) -> bool:
    """Whether the text has the amount as a numeral, whatever its sign."""
    return abs(exact(amount)) in amounts_in(text)


def implies(text: str, amount: float, context: str) -> bool:
    """Whether the text has the amount in words or slang, or two numerals whose sum or product it is.

    The language is told from the `context`, since a few words are often taken for another.
    """
    wanted = abs(exact(amount))
    operands = sorted(amounts_in(text))[:_MOST_OPERANDS]
    if any(wanted in (first + second, first * second) for first, second in combinations(operands, 2)):
        return True

    # Every country has slang for a thousand, as in "85 lucas".
    for match in _BEFORE_A_WORD.matches(text):
        if match[2].lower() not in common_words() and any(
            1000 * value == wanted for value in _plain_readings(match[1])
        ):
            return True

    whole = int(wanted) or int(100 * wanted)
    languages = {*likely_languages(context), language("en")}
    spelt = {spelling for spoken in languages for spelling in spellings(whole, spoken)}
    return any(_has_spelling(text, spelling, opens_with_one=str(whole)[0] == "1") for spelling in spelt)


def _has_spelling(text: str, spelling: str, *, opens_with_one: bool) -> bool:
    """Whether the text has a number's words, which people shorten: "two grand", "a hundred and ten"."""
    said = [folded(word) for word in _WORD.findall(text)]

    def is_said(word: str) -> bool:
        if _UNSPACED.match(word):
            return any(folded(word) in each for each in said)
        return any(each.startswith(folded(word)) for each in said)

    found = list(map(is_said, _WORD.findall(spelling)))
    if not found or 2 * sum(found) < len(found):
        return False
    return found[0] or (opens_with_one and all(found[1:]))


def without_amounts(text: str, values: Iterable[Decimal]) -> str:
    """Returns the text without the numerals that can stand for one of these values."""
    known = set(values)
    return _NUMERAL.sub(lambda match: " " if known.intersection(_readings(match)) else match[0], text)


def with_amount(text: str, old: float, new: float, searched: str) -> str:
    """Returns the text with the new amount in place of the old, if that stands there once in plain digits.

    `searched` is the text with blanks wherever a number is not to be taken for the amount.
    """
    value = abs(exact(old))
    matches = [match for match in _NUMERAL.matches(searched) if value in _plain_readings(match[0])]
    if len(matches) != 1:
        return text
    start, end = matches[0].span()
    return f"{text[:start]}{written(abs(new))}{text[end:]}"


def new_amounts(text: str, old_text: str) -> list[Decimal]:
    """Returns the likeliest value of each numeral that the text has and the old text has not."""
    known = amounts_in(old_text)
    readings = (_readings(match) for match in _NUMERAL.matches(text))
    return [values[0] for values in readings if values and known.isdisjoint(values)]


def spellings(number: int, spoken: Language, *, ordinal: bool = False) -> set[str]:
    """Returns the ways to write a whole number in words, in all its genders and cases."""
    engine = _speller(spoken.code)
    spelt = set[str]()
    if engine:
        purposes = [FormatPurpose.ORDINAL] if ordinal else [FormatPurpose.CARDINAL, FormatPurpose.YEAR]
        for purpose in purposes:
            with suppress(RbnfError, ValueError):
                spelt.update(engine.format_number(number, purpose).text_by_ruleset.values())
    return spelt


@cache
def _speller(code: str) -> RbnfEngine | None:
    if code not in RbnfEngine.get_supported_languages():
        return None
    return RbnfEngine.for_language(code)


def _readings(match: Match) -> list[Decimal]:
    """Returns a numeral's values, the likeliest first. A multiplier may follow it, as in "12k"."""
    values = list(_plain_readings(match[0]))
    following = match.string[match.end() : match.end() + 12]
    factors = [factor for factor, suffix in _SUFFIXES.items() if suffix.match(following)]
    return [value * factor for factor in factors for value in values] + values


def _plain_readings(numeral: str) -> Iterator[Decimal]:
    """Yields the numeral as a whole number if its last group has three digits, and with that group as decimals."""
    *leading, last = _SEPARATOR.split(numeral)
    if not leading or len(last) == 3:
        yield Decimal("".join(leading) + last)
    if leading and numeral[-len(last) - 1] in ".,٫":
        yield Decimal(f"{''.join(leading)}.{last}")


def _east_asian(numeral: str) -> Decimal:
    """Returns the value of a Chinese, Japanese or Korean numeral, in which digits and characters may be mixed."""
    total = Decimal(0)
    group = Decimal(0)  # What is below the next 万 or 亿.
    pending = Decimal(0)
    last_power = 1
    for part in _EAST_ASIAN_PART.findall(numeral):
        power = _POWERS.get(part)
        if power is None:
            pending = Decimal(_DIGIT_OF_CHARACTER.get(part, part))
            if not pending:
                last_power = 1
            continue

        if power >= 10**4:
            total += ((group + pending) or 1) * power
            group = Decimal(0)
        else:
            group += (pending or 1) * power
        pending = Decimal(0)
        last_power = power

    # A single digit at the end is of the next lower power: 两万六 is 26,000.
    if pending < 10 and last_power > 10:
        pending *= last_power // 10
    return total + group + pending
