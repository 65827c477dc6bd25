"""Finds the days that a request asks about, such as "since May", "the next two weeks" or "周六".

`mentions` reads any text, so it takes only what is surely a date. This reads a request that is already known to ask for
a list, a period or an agenda, and whether it looks back or ahead. It can therefore take a bare "Friday" or "October".
"""

import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache
from importlib.resources import files
from typing import Any, TypeAlias

from dateparser.languages.loader import default_loader
from dateutil.relativedelta import relativedelta

from memlane_memory.text.amounts import spellings
from memlane_memory.text.language import Language, language, likely_languages
from memlane_memory.text.mentions import MONTHS, WEEKDAYS, Period, period_of
from memlane_memory.text.patterns import Match, Pattern, any_of

_LONGEST_READ = 700
_SPELT_COUNTS = (*range(1, 16), 20, 30)
_FEW = 3
_UNITS = ("day", "week", "month", "year")
_SHIFTS = {"last": -1, "this": 0, "next": 1}
_NEVER = "(?!)"
_NEARBY = 20
"""How many characters from a date a word such as "since" may stand."""
_FIXED_PHRASE = Pattern(r"(?P<ahead>in )?(?P<count>\d) (?P<unit>day|week|month|year)(?: ago)?")
"""Matches dateparser's key for a phrase such as "tomorrow" or "last week"."""
_DAY = r"(?<![\d:.,])(?:[12]\d|3[01]|0?[1-9])(?![\d:])"
_YEAR = r"(?<![\d.,$€£])20[1-4]\d(?![\d])"
_HAN_WEEKDAYS = {"zh": "一二三四五六日天", "ja": "月火水木金土日"}


@dataclass(frozen=True)
class _View:
    """The day on which a request is made, and which way it looks from there."""

    today: date
    ahead: bool


_Resolver: TypeAlias = Callable[[Match, _View], Period]


def period_asked(text: str, today: date, *, ahead: bool) -> Period | None:
    """Returns the first and the last day that the request names, or None if it names none."""
    text = text[:_LONGEST_READ]
    lowered = text.replace("İ", "i").lower()
    periods = (_reader(spoken).read(lowered, _View(today, ahead)) for spoken in likely_languages(text))
    # Some languages have one word for yesterday and tomorrow.
    return next((period for period in periods if period and not (ahead and period[1] < today)), None)


@cache
def _reader(spoken: Language) -> "_Reader":
    try:
        locale = default_loader.get_locale(spoken.code).info
    except ValueError:
        return _reader(language("en"))
    return _Reader(spoken, locale, _tables().get(spoken.code, {"inflects": True}))


@cache
def _tables() -> dict[str, dict[str, Any]]:
    return tomllib.loads((files(__package__) / "periods.toml").read_text(encoding="utf-8"))


class _Reader:
    """One language's ways to name a period."""

    def __init__(self, spoken: Language, locale: Mapping[str, Any], words: Mapping[str, Any]) -> None:
        self._locale = locale
        self._words = words
        self._code = spoken.code
        self._is_spaced = not (words.get("unspaced") or locale.get("no_word_spacing"))
        self._counts = {spelt.lower(): count for count in _SPELT_COUNTS for spelt in spellings(count, spoken)}
        self._ordinals = {
            spelt.lower(): day
            for day in range(1, 32)
            for spelt in spellings(day, spoken, ordinal=True)
            if self._is_spaced
        }
        self._ordinal = self._compiled(any_of(self._ordinals))
        self._since = self._compiled(self._word("since"))
        self._until = self._compiled(self._word("until"))
        self._ago = self._compiled(any_of(locale.get("ago", ())))
        self._rolling = self._compiled(self._word("rolling"))
        self._noise = self._compiled(f"{self._word('not_a_month')}|{self._word('not_a_day')}")
        self._forms = [(self._compiled(source), resolve) for source, resolve in self._exact_forms()]
        self._vague_forms = [(self._compiled(source), resolve) for source, resolve in self._bare_forms()]

    def read(self, text: str, view: _View) -> Period | None:
        """Returns the first and the last day that the text names. Bare names count only if nothing else does."""
        text = self._noise.sub(lambda match: "_" * len(match[0]), text)
        text = self._ordinal.sub(lambda match: f"{self._ordinals[match[0]]}º", text)
        named = list(_periods_in(text, self._forms, view))
        for form in self._vague_forms:
            named = named or list(_periods_in(text, [form], view))
        if not named:
            return None

        periods = _narrowest([period for _, period in named])
        first = min(first for first, _ in periods)
        last = max(last for _, last in periods)
        if len(periods) > 1:
            return first, last

        match = next((match for match, period in named if period == periods[0]), named[0][0])
        beside = text[max(match.start() - _NEARBY, 0) : match.start()]
        if self._words.get("after"):
            beside = text[match.end() : match.end() + _NEARBY // 2]
        if not view.ahead and first <= view.today and self._since.search(beside):
            return first, view.today
        if view.ahead and last >= view.today and self._until.search(beside):
            return view.today, last
        return first, last

    def _exact_forms(self) -> Iterator[tuple[str, _Resolver]]:
        """Yields each form's pattern and resolver. Words that one form has matched are not offered to later ones."""
        yield r"(?P<year>20\d\d)-(?P<number>\d\d)(?:-(?P<day>\d\d))?", _calendar_date
        yield rf"(?P<day>{_DAY})\.(?P<number>[01]\d)\.(?P<year>20\d\d)?", _calendar_date

        year = rf"(?:,? ?(?:\p{{L}}{{1,3}} )?(?P<year>{_YEAR}))?"
        year_before = rf"(?:(?P<year>{_YEAR}) ?[年년] ?)?"
        day = rf"(?P<day>{_DAY})(?:\p{{L}}{{1,2}}|[.º°])?"
        to = r"(?: ?[-–~] ?| (?:\p{L}{1,7} ){1,2})"
        any_month = self._either("month", [self._names(month, short=True) for month in MONTHS])
        if self._is_spaced:
            yield rf"(?:{day}{to})?{day} (?:\p{{L}}{{2}} )?{any_month}{year}", _calendar_date
            yield rf"{any_month}\.? (?:the )?{day}(?:{to}{day})?{year}", _calendar_date
        else:
            yield rf"(?P<day>{_DAY}) {any_month}", _calendar_date
            yield rf"{year_before}(?<![\d十]){any_month} ?(?P<day>{_DAY})", _calendar_date

        shift = f"(?:{'|'.join(f'(?P<{name}>{self._word(name)})' for name in _SHIFTS)})"
        gap = r" (?:\p{L}{1,3} )?" if self._is_spaced else " ?"
        count = rf"(?P<count>(?<![\d.,])\d{{1,3}}|{any_of(self._counts)}|{self._word('few')})"
        units = self._either("unit", [self._unit(unit) for unit in _UNITS])
        space = " " if self._is_spaced else " ?"
        yield rf"(?:{shift}{gap})?{count}{space}(?:{shift} )?{units}(?:{gap}{shift})?", self._span
        yield self._word("fortnight"), _fortnight

        def shifted(source: str) -> str:
            return f"{shift}(?:{gap}){source}|{source}(?:{gap}){shift}"

        weekend = f"(?P<weekend>{self._word('weekend')})"
        yield f"{shifted(weekend)}|{weekend}", self._near_day
        # 下周三 begins with the words for "next week", and "minggu lalu" with the word for Sunday.
        if "weekdays" in self._words:
            yield shifted(self._weekday()), self._near_day
        for phrase, meaning in self._fixed_phrases():
            yield phrase, _fixed(meaning, self._rolling)
        yield shifted(self._weekday()), self._near_day
        yield shifted(units), self._shifted_unit

        month = self._either("month", [self._names(month) for month in MONTHS])
        yield rf"{year_before}(?<![\d十个]){month}{year}", _calendar_date
        yield self._either("season", self._words.get("seasons", [_NEVER])), _season

    def _bare_forms(self) -> Iterator[tuple[str, _Resolver]]:
        yield self._weekday(), self._near_day
        yield rf"(?P<year>{_YEAR})", _calendar_date
        yield (
            rf"(?P<day>{_DAY})(?:st|nd|rd|th|[号號日일]|-?го)|(?:el|le|il|dia|día|am|tanggal) (?P<day>{_DAY})(?!º)",
            _day_of_month,
        )

    def _fixed_phrases(self) -> Iterator[tuple[str, Match]]:
        """Yields the pattern of each phrase such as "yesterday", with its meaning. The furthest days come first."""
        listed = {
            key: any_of(map(str.lower, phrases)) for key, phrases in self._locale.get("relative-type", {}).items()
        }
        for table in (self._words.get("also", {}), listed):
            for key in sorted(table, key=lambda key: "2" not in key):
                meaning = _FIXED_PHRASE.fullmatch(key)
                if meaning:
                    yield f"(?:{table[key]}){self._ending}", meaning

    def _span(self, match: Match, view: _View) -> Period:
        """Resolves "the last seven days", "the next two weeks" or "three weeks ago"."""
        unit = _UNITS[_which(match, "unit")]
        written = match["count"]
        count = int(written) if written.isdecimal() else self._counts.get(written, _FEW)
        shift = _shift(match)
        around = match.string[max(match.start() - 6, 0) : match.end() + 7]
        if shift is None and self._ago.search(around):
            return period_of(unit, view.today, -count)
        if shift is None:
            raise ValueError("a length of time, and no period")
        return _rolling(unit, count, view.today, ahead=view.ahead or shift > 0)

    def _shifted_unit(self, match: Match, view: _View) -> Period:
        unit = _UNITS[_which(match, "unit")]
        shift = _shift(match) or 0
        if unit == "day":
            raise ValueError("days without a number")
        if shift and self._rolling.search(match.string[max(match.start() - 4, 0) : match.end()]):
            return _rolling(unit, 1, view.today, ahead=shift > 0)
        return period_of(unit, view.today, shift)

    def _near_day(self, match: Match, view: _View) -> Period:
        """Resolves a weekday or a weekend. "Next Friday" may be this week's or next week's, so it gives both."""
        shift = _shift(match)
        today = view.today
        if match.groupdict().get("weekend"):
            is_over = not view.ahead and today.weekday() < 5
            weeks = shift or -is_over
            first, last = period_of("weekend", today, weeks)
            if shift == 1 and self._is_spaced and today.weekday() < 5:
                first -= timedelta(7)
            return first, last

        if "weekdays" in self._words:
            weekday = min(_HAN_WEEKDAYS[self._code].index(match[0].rstrip("曜")[-1]), 6)
        else:
            weekday = _which(match, "weekday")
        by_week = today + timedelta(weekday - today.weekday() + 7 * (shift or 0))
        if shift and not self._is_spaced and self._code != "ja":
            return by_week, by_week
        if shift == 1 or (view.ahead and shift != -1):
            coming = today + timedelta((weekday - today.weekday()) % 7)
            return coming, max(coming, by_week)
        latest = today - timedelta((today.weekday() - weekday) % 7 or 7 * (shift == -1))
        return latest, latest

    def _weekday(self) -> str:
        return str(self._words.get("weekdays") or self._either("weekday", [self._names(day) for day in WEEKDAYS]))

    def _unit(self, unit: str) -> str:
        if unit in self._words:
            return str(self._words[unit])
        names = [name.lower() for name in self._locale[unit] if len(name) > 2 or not self._is_spaced or name == "ay"]
        return f"(?:{any_of(names)})(?:s|n|en)?{self._ending}"

    def _names(self, key: str, *, short: bool = False) -> str:
        """Returns a pattern for a month's or a weekday's names. An abbreviation is too often another word."""
        names = {name.lower() for name in self._locale[key]}
        if not short:
            shortest = 3 if self._is_spaced else 2
            names = {name for name in names if len(name) >= shortest and not _is_abbreviation(name, names)}
        names.update(self._words.get(key, ()))
        forms = [rf"(?:{any_of(names)})(?:['’]\p{{L}}+)?"]
        if self._words.get("inflects"):
            forms.append(f"(?:{any_of(name[:-1] for name in names if len(name) > 4)}){self._ending}")
            forms.append(rf"(?:{any_of(name[:-1] for name in names if len(name) == 4)})\p{{L}}{{1,2}}")
        return "|".join(forms)

    @property
    def _ending(self) -> str:
        return r"\p{L}{0,6}" if self._words.get("inflects") else ""

    def _word(self, name: str) -> str:
        return f"(?:{self._words.get(name, _NEVER)})"

    def _either(self, name: str, sources: Sequence[str]) -> str:
        """Returns a pattern for any of the sources, each as a group of its own. `_which` tells which has matched."""
        return f"(?:{'|'.join(f'(?P<{name}{place}>{source})' for place, source in enumerate(sources))})"

    def _compiled(self, source: str) -> Pattern:
        return Pattern(rf"(?<!\w)(?:{source})(?!\w)" if self._is_spaced else source)


def _is_abbreviation(name: str, names: Set[str]) -> bool:
    return len(name) <= 4 and any(other.startswith(name) and len(other) > len(name) + 1 for other in names)


def _periods_in(text: str, forms: Sequence[tuple[Pattern, _Resolver]], view: _View) -> Iterator[tuple[Match, Period]]:
    taken = bytearray(len(text))
    for pattern, resolve in forms:
        for match in pattern.matches(text):
            start, end = match.span()
            if any(taken[start:end]):
                continue
            with suppress(ValueError, OverflowError):  # 31 February, or words that turn out to name no period
                period = resolve(match, view)
                taken[start:end] = b"x" * (end - start)
                yield match, period


def _narrowest(periods: Sequence[Period]) -> list[Period]:
    """Returns the periods without those that only locate another, as "last year" does in "October last year"."""
    years = [first.year for first, last in periods if (first, last) == period_of("year", first, 0)]
    shorter = [period for period in periods if period != period_of("year", period[0], 0)]
    if len(years) == 1 and shorter:
        moved = [(period, relativedelta(years=years[0] - period[0].year)) for period in shorter]
        periods = [(first + shift, last + shift) for (first, last), shift in moved]

    def holds_another(outer: Period) -> bool:
        return any(inner != outer and outer[0] <= inner[0] and inner[1] <= outer[1] for inner in periods)

    return list(dict.fromkeys(period for period in periods if not holds_another(period)))


def _which(match: Match, name: str) -> int:
    """Returns the place of the alternative that has matched, in a pattern that `_Reader._either` has made."""
    groups = match.groupdict()
    return next(place for place in range(len(MONTHS)) if groups.get(f"{name}{place}"))


def _shift(match: Match) -> int | None:
    groups = match.groupdict()
    return next((shift for name, shift in _SHIFTS.items() if groups.get(name)), None)


def _rolling(unit: str, count: int, today: date, *, ahead: bool) -> Period:
    """Returns so many units that begin or end with today."""
    length = relativedelta(**{f"{unit}s": count})  # type: ignore[arg-type]
    if ahead:
        return today, today + length - timedelta(1)
    return today - length + timedelta(1), today


def _fortnight(_: Match, view: _View) -> Period:
    return _rolling("week", 2, view.today, ahead=view.ahead)


def _fixed(meaning: Match, rolling: Pattern) -> _Resolver:
    shift = int(meaning["count"]) if meaning["ahead"] else -int(meaning["count"])

    def resolve(match: Match, view: _View) -> Period:
        is_rolling = shift and rolling.search(match.string[max(match.start() - 4, 0) : match.end()])
        if is_rolling:
            return _rolling(meaning["unit"], 1, view.today, ahead=shift > 0)
        return period_of(meaning["unit"], view.today, shift)

    return resolve


def _calendar_date(match: Match, view: _View) -> Period:
    """Resolves a year, a month, or days of a month. Without a year, it takes the nearest in the request's direction."""
    groups = {name: value for name, value in match.groupdict().items() if value}
    if groups.keys() == {"year"}:
        return period_of("year", date(int(groups["year"]), 1, 1), 0)

    month = int(groups["number"]) if "number" in groups else _which(match, "month") + 1
    days = [int(day) for day in match.captures("day")] if "day" in groups else []

    def in_year(year: int) -> Period:
        if days:
            return date(year, month, min(days)), date(year, month, max(days))
        return period_of("month", date(year, month, 1), 0)

    if "year" in groups:
        return in_year(int(groups["year"]))
    return _nearest(in_year, view)


def _season(match: Match, view: _View) -> Period:
    """Resolves a season of the northern hemisphere."""
    month = 3 + 3 * _which(match, "season")

    def in_year(year: int) -> Period:
        first = date(year, month, 1)
        return first, first + relativedelta(months=3, days=-1)

    return _nearest(in_year, view)


def _nearest(in_year: Callable[[int], Period], view: _View) -> Period:
    """Returns the period of the year in which it is the next to end, or the latest to have begun."""
    periods = [in_year(view.today.year + shift) for shift in (-1, 0, 1)]
    if view.ahead:
        return next(period for period in periods if period[1] >= view.today)
    return next(period for period in reversed(periods) if period[0] <= view.today)


def _day_of_month(match: Match, view: _View) -> Period:
    number = int(match["day"])
    has_passed = number < view.today.day
    months = int(has_passed) if view.ahead else -int(number > view.today.day)
    day = (view.today + relativedelta(months=months)).replace(day=number)
    return day, day
