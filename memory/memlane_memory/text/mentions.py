"""Finds the days that a text refers to, such as "demain", "last Saturday" or "May 2023".

The relative expressions and the names of months and weekdays are dateparser's, for some 200 languages. Its own search
is not used: it takes "may" and the French "je" for dates, and cannot tell a day from a week.
"""

from calendar import monthrange
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

from dateparser.languages.loader import default_loader
from dateutil.relativedelta import relativedelta

from memlane_memory.text.language import Language
from memlane_memory.text.patterns import Pattern, any_of

_NOTED_PERIOD = Pattern(r"= (\d{4})(?:-(\d\d)(?:-(\d\d)(?: to (\d\d-\d\d))?)?)?")
_ISO = Pattern(r"(?<!\d)(?P<year>(?:19|20)\d\d)-(?P<number>\d\d)-(?P<day>\d\d)(?!\d)")
_MEANING = Pattern(r"(?P<ahead>in )?(?P<count>\d+|\\1) (?P<unit>day|weekend|week|month|year)(?(ahead)| ago)")
_DIGITS = Pattern(r"\(\\d[^()]*\)")
_ABBREVIATED = Pattern(r"\) ?\p{Latin}{1,2}\b(?! \p{L}{4})")
_PLAIN = Pattern(r"(?:[\p{L} ](?![?*]))+")
_WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]

Period: TypeAlias = tuple[date, date]
Resolver: TypeAlias = Callable[[Mapping[str, str], date], Period]
"""From a match's groups, and the day on which it was said."""


class _Form(NamedTuple):
    pattern: Pattern
    resolve: Resolver
    relative: bool
    words: Sequence[str] = ("",)
    """A text that matches has one of these. Looking for them takes a small part of the pattern's time."""


@dataclass(frozen=True)
class Mention:
    phrase: str
    first: date
    last: date
    relative: bool

    def __str__(self) -> str:
        days = (self.last - self.first).days
        if days >= 27:
            return self.first.isoformat()[: 4 if days > 31 else 7]
        return f"{self.first} to {self.last:%m-%d}" if days else self.first.isoformat()


def mentions_of(text: str, language: Language, today: date) -> list[Mention]:
    found: dict[int, Mention] = {}
    taken, folded = bytearray(len(text)), _folded(text)
    for pattern, resolve, relative, words in _forms(language):
        for match in pattern.matches(text) if any(word in folded for word in words) else ():
            if any(taken[match.start() : match.end()]):
                continue
            taken[match.start() : match.end()] = b"x" * len(match[0])
            try:
                first, last = resolve({name: said.lower() for name, said in match.groupdict().items() if said}, today)
            except (ValueError, OverflowError, KeyError):  # 31 February, or a phrase with two meanings
                continue
            found[match.start()] = Mention(match[0], first, last, relative)
    return [found[start] for start in sorted(found)]


def date_note(mentions: Iterable[Mention]) -> str:
    """What stands beside remembered text so that its relative dates keep their meaning."""
    return "; ".join(dict.fromkeys(f"{mention.phrase.lower()} = {mention}" for mention in mentions if mention.relative))


def days_in(note: str) -> tuple[date, date] | None:
    """Returns the first and the last day of the last period that a date note names."""
    periods = _NOTED_PERIOD.findall(note)
    if not periods:
        return None
    year, month, day, until = periods[-1]
    try:
        first = date(int(year), int(month or 1), int(day or 1))
        if until:
            last = date.fromisoformat(f"{year}-{until}")
            return first, last if last >= first else last.replace(year=last.year + 1)
    except ValueError:
        return None  # A note can come from an export that someone has edited.
    if day:
        return first, first
    if month:
        return first, first.replace(day=monthrange(first.year, first.month)[1])
    return first, first.replace(month=12, day=31)


@cache
def _forms(language: Language) -> list[_Form]:
    """The first that matches some words takes them."""
    try:
        known = default_loader.get_locale(language.code).info
    except ValueError:
        return [_Form(_ISO, partial(_absolute, {}), False)]
    own = language.lists.get("dates", {})
    months = {name.lower(): place for place, month in enumerate(_MONTHS, 1) for name in known[month]}
    parts = {"month": f"(?P<month>{any_of(months)})", "day": r"(?P<day>\d\d?)", "year": r"(?P<year>(?:19|20)\d\d)"}
    spaced, doubtful = not known.get("no_word_spacing"), f"(?<!{own.get('not_after', '(?!)')})"
    relative = [
        _Form(language.bounded(doubtful + source, spaced), resolve, True, words)
        for source, resolve, words in _relative(known, own)
    ]
    absolute = [
        _Form(language.bounded(source.format(**parts), spaced), partial(_absolute, months), False)
        for source in own.get("absolute", ())
    ]
    return [_Form(_ISO, partial(_absolute, months), False), *relative, *absolute]


def _folded(text: str) -> str:
    """Patterns take Turkish dotted and dotless i for the same letter."""
    return text.replace("İ", "i").casefold().replace("ı", "i")


def _needed_word(phrase: str) -> str:
    """The longest stretch of a pattern that every match of it holds, or nothing where that is not plain."""
    rest = _DIGITS.sub("#", phrase)
    return "" if any(mark in rest for mark in "|()[]{}\\") else _folded(max(_PLAIN.findall(rest), key=len, default=""))


def _relative(known: Mapping[str, Any], own: Mapping[str, Any]) -> Iterator[tuple[str, Resolver, Sequence[str]]]:
    if "weekday" in own:
        weekdays = {name.lower(): place for place, day in enumerate(_WEEKDAYS) for name in known[day]}
        parts = {"shift": f"(?P<shift>{any_of(own['shifts'])})", "weekday": f"(?P<weekday>{any_of(weekdays)})"}
        yield own["weekday"].format(**parts), partial(_weekday, weekdays, own), list(map(_needed_word, weekdays))
    numbers, counted = own.get("numbers", {}), defaultdict(list)
    meanings: dict[str, set[str]] = defaultdict(set)
    for table in (known.get("relative-type", {}), known.get("relative-type-regex", {}), own.get("also", {})):
        for meaning in filter(_MEANING.fullmatch, table):
            for phrase in table[meaning]:
                if "\\1" not in meaning:
                    meanings[phrase.lower()].add(meaning)
                elif not _ABBREVIATED.search(phrase):  # "5 m" is also minutes, or metres.
                    counted[meaning].append(phrase)
    for meaning, phrases in counted.items():
        sources = (_DIGITS.sub(lambda _: rf"(?P<count>\d{{1,3}}|{any_of(numbers)})", phrase) for phrase in phrases)
        words = list(map(_needed_word, phrases))
        yield f"(?<![\\d.,])(?:{'|'.join(sources)})", partial(_counted, meaning, numbers), words
    yield f"(?P<phrase>{any_of(meanings)})", partial(_phrase, meanings), list(map(_needed_word, meanings))


def _phrase(meanings: Mapping[str, set[str]], said: Mapping[str, str], today: date) -> Period:
    (meaning,) = meanings.get(said["phrase"].replace("’", "'"), set())
    return _counted(meaning, {}, said, today)


def _counted(meaning: str, numbers: Mapping[str, int], said: Mapping[str, str], today: date) -> Period:
    """`meaning` is in dateparser's words, such as "in 2 day"."""
    parts = _MEANING.fullmatch(meaning)
    assert parts
    count = said.get("count", parts["count"])
    return _period(parts["unit"], today, (numbers.get(count) or int(count)) * (1 if parts["ahead"] else -1))


def _weekday(weekdays: Mapping[str, int], own: Mapping[str, Any], said: Mapping[str, str], today: date) -> Period:
    days, shift = weekdays[said["weekday"]] - today.weekday(), own["shifts"][said["shift"]]
    return _period("day", today, days + 7 * shift if own.get("weekdays_by_week") or shift * days <= 0 else days)


def _absolute(months: Mapping[str, int], said: Mapping[str, str], today: date) -> Period:
    if said.keys() == {"year"}:
        return _period("year", date(int(said["year"]), 1, 1), 0)
    month = int(said["number"]) if "number" in said else months[said["month"]]
    day = date(int(said.get("year", today.year)), month, int(said.get("day", 1)))
    if "year" not in said and day > today + timedelta(days=90):
        day -= relativedelta(years=1)
    return _period("day" if "day" in said else "month", day, 0)


def _period(unit: str, today: date, shift: int) -> Period:
    if unit == "day":
        return today + timedelta(days=shift), today + timedelta(days=shift)
    if unit in ("week", "weekend"):
        monday = today + timedelta(days=7 * shift - today.weekday())
        return monday + timedelta(days=5 if unit == "weekend" else 0), monday + timedelta(days=6)
    if unit == "month":
        first = today + relativedelta(months=shift, day=1)
        return first, first + relativedelta(day=31)
    return date(today.year + shift, 1, 1), date(today.year + shift, 12, 31)
