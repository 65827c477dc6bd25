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
"""Matches dateparser's key for a relative expression, such as "in 2 day" or "1 week ago"."""
_DIGITS = Pattern(r"\(\\d[^()]*\)")
_ABBREVIATED = Pattern(r"\) ?\p{Latin}{1,2}\b(?! \p{L}{4})")
_PLAIN = Pattern(r"(?:[\p{L} ](?![?*]))+")
_USUAL_ABSOLUTE = (r"{day}\.? (?:de )?{month}(?:(?: de)? {year})?", r"(?<!\d){month}{day}日")
"""How most languages write a day of a month. It serves those whose file has no forms of its own."""
WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
MONTHS = [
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
"""Works out a period from a match's groups and the day on which the text was said."""


class _Form(NamedTuple):
    """One way to write a date."""

    pattern: Pattern
    resolve: Resolver
    relative: bool
    words: Sequence[str] = ("",)
    """Every text that matches has one of these. Looking for them takes a fraction of the pattern's time."""


@dataclass(frozen=True)
class Mention:
    phrase: str
    first: date
    last: date
    relative: bool

    def __str__(self) -> str:
        days = (self.last - self.first).days
        first_day = self.first.isoformat()
        if days > 31:
            return first_day[:4]  # A year.
        if days >= 27:
            return first_day[:7]  # A month.
        if days:
            return f"{first_day} to {self.last:%m-%d}"
        return first_day


def mentions_of(text: str, language: Language, today: date) -> list[Mention]:
    """Returns the dates and periods that the text mentions, in order. Relative ones count from `today`."""
    by_start: dict[int, Mention] = {}
    taken = bytearray(len(text))  # Marks the characters that an earlier form has matched.
    folded = _folded(text)
    for pattern, resolve, relative, words in _forms(language):
        if not any(word in folded for word in words):
            continue
        for match in pattern.matches(text):
            start, end = match.span()
            if any(taken[start:end]):
                continue
            taken[start:end] = b"x" * len(match[0])

            groups = {name: value.lower() for name, value in match.groupdict().items() if value}
            try:
                first, last = resolve(groups, today)
            except (ValueError, OverflowError, KeyError):  # 31 February, or a phrase with two meanings
                continue
            by_start[start] = Mention(match[0], first, last, relative)
    return [by_start[start] for start in sorted(by_start)]


def date_note(mentions: Iterable[Mention]) -> str:
    """Returns the note that stands beside remembered text so that its relative dates keep their meaning."""
    notes = (f"{mention.phrase.lower()} = {mention}" for mention in mentions if mention.relative)
    return "; ".join(dict.fromkeys(notes))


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
            if last < first:  # The period runs over New Year.
                last = last.replace(year=last.year + 1)
            return first, last
    except ValueError:
        return None  # A note can come from an export that someone has edited.
    if day:
        return first, first
    if month:
        return first, first.replace(day=monthrange(first.year, first.month)[1])
    return first, first.replace(month=12, day=31)


@cache
def _forms(language: Language) -> list[_Form]:
    """Returns the language's date forms by priority: words that one form matches are not offered to later ones."""
    try:
        locale = default_loader.get_locale(language.code).info
    except ValueError:
        return [_Form(_ISO, partial(_absolute, {}), relative=False)]

    extras = language.lists.get("dates", {})  # What dateparser lacks.
    months = {name.lower(): number for number, month in enumerate(MONTHS, 1) for name in locale[month]}
    resolve_absolute = partial(_absolute, months)
    spaced = not locale.get("no_word_spacing")
    forms = [_Form(_ISO, resolve_absolute, relative=False)]

    not_after = f"(?<!{extras.get('not_after', '(?!)')})"
    for source, resolve, words in _relative(locale, extras):
        pattern = language.bounded(not_after + source, spaced)
        forms.append(_Form(pattern, resolve, relative=True, words=words))

    parts = {"month": f"(?P<month>{any_of(months)})", "day": r"(?P<day>\d\d?)", "year": r"(?P<year>(?:19|20)\d\d)"}
    for template in extras.get("absolute", _USUAL_ABSOLUTE):
        pattern = language.bounded(template.format(**parts), spaced)
        forms.append(_Form(pattern, resolve_absolute, relative=False))
    return forms


def _folded(text: str) -> str:
    """Returns the text case-folded, with Turkish dotted and dotless i as one letter, as the patterns take them."""
    return text.replace("İ", "i").casefold().replace("ı", "i")


def _needed_word(phrase: str) -> str:
    """Returns the longest literal text that every match of a pattern holds, or "" if the pattern is too complex."""
    rest = _DIGITS.sub("#", phrase)
    if any(mark in rest for mark in "|()[]{}\\"):
        return ""
    return _folded(max(_PLAIN.findall(rest), key=len, default=""))


def _needed_words(phrases: Iterable[str]) -> list[str]:
    return [_needed_word(phrase) for phrase in phrases]


def _relative(locale: Mapping[str, Any], extras: Mapping[str, Any]) -> Iterator[tuple[str, Resolver, Sequence[str]]]:
    """Yields the pattern source, the resolver and the needed words of each relative form."""
    # Weekdays, such as "last Saturday".
    if "weekday" in extras:
        weekdays = {name.lower(): number for number, day in enumerate(WEEKDAYS) for name in locale[day]}
        parts = {"shift": f"(?P<shift>{any_of(extras['shifts'])})", "weekday": f"(?P<weekday>{any_of(weekdays)})"}
        yield extras["weekday"].format(**parts), partial(_weekday, weekdays, extras), _needed_words(weekdays)

    # Phrases with a count, such as "three days ago".
    counted, meanings = _relative_phrases(locale, extras)
    numbers = extras.get("numbers", {})
    count = rf"(?P<count>\d{{1,3}}|{any_of(numbers)})"
    for meaning, phrases in counted.items():
        sources = (_DIGITS.sub(lambda _: count, phrase) for phrase in phrases)
        yield f"(?<![\\d.,])(?:{'|'.join(sources)})", partial(_counted, meaning, numbers), _needed_words(phrases)

    # Fixed phrases, such as "tomorrow".
    yield f"(?P<phrase>{any_of(meanings)})", partial(_phrase, meanings), _needed_words(meanings)


def _relative_phrases(
    locale: Mapping[str, Any], extras: Mapping[str, Any]
) -> tuple[dict[str, list[str]], dict[str, set[str]]]:
    """Returns the phrases that take a count, by their meaning, and the meanings of each fixed phrase."""
    counted: dict[str, list[str]] = defaultdict(list)
    meanings: dict[str, set[str]] = defaultdict(set)
    for table in (locale.get("relative-type", {}), locale.get("relative-type-regex", {}), extras.get("also", {})):
        for meaning in filter(_MEANING.fullmatch, table):
            for phrase in table[meaning]:
                if "\\1" not in meaning:
                    meanings[phrase.lower()].add(meaning)
                elif not _ABBREVIATED.search(phrase):  # "5 m" is also minutes, or metres.
                    counted[meaning].append(phrase)
    return counted, meanings


def _phrase(meanings: Mapping[str, set[str]], groups: Mapping[str, str], today: date) -> Period:
    """Resolves a fixed phrase. It raises ValueError unless the phrase has exactly one meaning."""
    (meaning,) = meanings.get(groups["phrase"].replace("’", "'"), set())
    return _counted(meaning, {}, groups, today)


def _counted(meaning: str, numbers: Mapping[str, int], groups: Mapping[str, str], today: date) -> Period:
    """Resolves a number of units before or after today. `meaning` is in dateparser's words, such as "in 2 day"."""
    parts = _MEANING.fullmatch(meaning)
    assert parts
    written_count = groups.get("count", parts["count"])
    count = numbers.get(written_count) or int(written_count)
    return period_of(parts["unit"], today, count if parts["ahead"] else -count)


def _weekday(weekdays: Mapping[str, int], extras: Mapping[str, Any], groups: Mapping[str, str], today: date) -> Period:
    days = weekdays[groups["weekday"]] - today.weekday()
    shift = extras["shifts"][groups["shift"]]
    # "Last Saturday" is the most recent one, which may be in this week. Some languages always count whole weeks.
    if extras.get("weekdays_by_week") or shift * days <= 0:
        days += 7 * shift
    return period_of("day", today, days)


def _absolute(months: Mapping[str, int], groups: Mapping[str, str], today: date) -> Period:
    if groups.keys() == {"year"}:
        return period_of("year", date(int(groups["year"]), 1, 1), 0)

    month = int(groups["number"]) if "number" in groups else months[groups["month"]]
    year = int(groups.get("year", today.year))
    day = date(year, month, int(groups.get("day", 1)))
    # Without a year, it is the date of the twelve months that end 90 days from today.
    if "year" not in groups:
        latest = today + timedelta(days=90)
        if day > latest:
            day -= relativedelta(years=1)
        elif "day" in groups and day + relativedelta(years=1) <= latest:
            day += relativedelta(years=1)
    return period_of("day" if "day" in groups else "month", day, 0)


def period_of(unit: str, today: date, shift: int) -> Period:
    """Returns the first and the last day of the day, week, weekend, month or year that is `shift` units from today."""
    if unit == "day":
        day = today + timedelta(days=shift)
        return day, day
    if unit in ("week", "weekend"):
        monday = today + timedelta(days=7 * shift - today.weekday())
        first = monday + timedelta(days=5 if unit == "weekend" else 0)
        return first, monday + timedelta(days=6)
    if unit == "month":
        first = today + relativedelta(months=shift, day=1)
        return first, first + relativedelta(day=31)
    return date(today.year + shift, 1, 1), date(today.year + shift, 12, 31)
