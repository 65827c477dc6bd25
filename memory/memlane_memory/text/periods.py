"""Finds the days that a request asks about, such as "since May", "the next two weeks" or "周六".

`mentions` reads any text, so it takes only what is surely a date. This reads a request that is already known to ask for
a list, a period or an agenda, and whether it looks back or ahead. It can therefore take a bare "Friday" or "October".
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache
from typing import TypeAlias

from dateutil.relativedelta import relativedelta

from memlane_memory.text.language import Language, likely_languages
from memlane_memory.text.mentions import MONTHS, Period, period_of
from memlane_memory.text.patterns import Match, Pattern, any_of
from memlane_memory.text.period_words import PeriodWords, which

EVER = date(1800, 1, 1)
"""The first day of a period that has no beginning."""

_LONGEST_READ = 700
_FEW = 3
_SOON = timedelta(90)
_UNITS = ("day", "week", "month", "year")
_SHIFTS = {"last": -1, "this": 0, "next": 1}
_NEARBY = 20
"""How many characters from a date a word such as "since" may stand."""
_DAY = r"(?<![\d:.,])(?:[12]\d|3[01]|0?[1-9])(?![\d:])"
_YEAR = r"(?<![\d.,$€£])20[1-4]\d(?!\d| ?(?:\p{Sc}|eur|dol|usd|руб|[元円块]))"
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
    return _Reader(PeriodWords.of(spoken))


class _Reader:
    """One language's ways to name a period."""

    def __init__(self, words: PeriodWords) -> None:
        self._words = words
        self._ordinal = words.compiled(any_of(words.ordinals))
        self._since = words.compiled(words.word("since"))
        self._until = words.compiled(words.word("until"))
        self._before = words.compiled(words.word("before"))
        self._later = words.compiled(words.word("later"))
        self._to = Pattern(rf"{words.word('until')}|[-–~到至]|to|al?|à|по")
        self._ago = words.compiled(words.ago)
        self._rolling = words.compiled(words.word("rolling"))
        self._noise = words.compiled(f"{words.word('not_a_month')}|{words.word('not_a_day')}")
        self._forms = [(words.compiled(source), resolve) for source, resolve in self._exact_forms()]
        self._vague_forms = [(words.compiled(source), resolve) for source, resolve in self._bare_forms()]

    def read(self, text: str, view: _View) -> Period | None:
        """Returns the first and the last day that the text names. Bare names count only if nothing else does."""
        text = self._noise.sub(lambda match: "_" * len(match[0]), text)
        text = self._ordinal.sub(lambda match: f"{self._words.ordinals[match[0]]}º", text)
        named = list(_periods_in(text, self._forms, view))
        for form in self._vague_forms:
            named = named or list(_periods_in(text, [form], view))
        if not named:
            return None

        named.sort(key=lambda each: each[0].start())
        periods = _narrowest([period for _, period in named])
        if len(periods) == 1:
            match = next((match for match, period in named if period == periods[0]), named[0][0])
            return self._with_its_preposition(match, periods[0], view)

        between = text[named[0][0].end() : named[-1][0].start()]
        if len(periods) == 2 and self._to.fullmatch(between.strip()):
            return _range(periods[0], periods[1], view.today)
        return min(first for first, _ in periods), max(last for _, last in periods)

    def _with_its_preposition(self, match: Match, period: Period, view: _View) -> Period:
        """Returns the days since, until, before or after the period, if a word beside it says so."""
        first, last = period
        leading = match.string[max(match.start() - _NEARBY, 0) : match.start()]
        beside = leading
        adjoining = " ".join(leading.split()[-2:])
        if self._words.since_follows:
            beside = match.string[match.end() : match.end() + _NEARBY // 2]
            adjoining = beside[:3]

        if view.ahead:
            is_a_limit = self._until.search(beside) or self._before.search(adjoining)
            return (view.today, last) if is_a_limit and last >= view.today else period
        if self._before.search(adjoining):
            return EVER, first - timedelta(1)
        if self._until.search(adjoining):
            return EVER, last
        if self._later.search(adjoining) and last < view.today:
            return last + timedelta(1), view.today
        if self._since.search(beside) and first <= view.today:
            return first, view.today
        return period

    def _exact_forms(self) -> Iterator[tuple[str, _Resolver]]:
        """Yields each form's pattern and resolver. Words that one form has matched are not offered to later ones."""
        words = self._words

        # A day of a month: 2026-09-03, 3.09., "the 10th to the 20th of August", "Jan 5", 1月9号.
        yield r"(?P<year>20\d\d)-(?P<number>\d\d)(?:-(?P<day>\d\d))?", _calendar_date
        yield rf"(?P<day>{_DAY})\.(?P<number>[01]\d)\.(?P<year>20\d\d)?", _calendar_date

        year = rf"(?:,? ?(?:\p{{L}}{{1,3}} )?(?P<year>{_YEAR}))?"
        year_before = rf"(?:(?P<year>{_YEAR}) ?[年년] ?)?"
        day = rf"(?P<day>{_DAY})(?:\p{{L}}{{1,2}}|[.º°])?"
        to = r"(?: ?[-–~] ?| (?:\p{L}{1,7} ){1,2})"
        any_month = words.either("month", [words.names(month, short=True) for month in MONTHS])
        if words.is_spaced:
            yield rf"(?:{day}{to})?{day} (?:\p{{L}}{{2}} )?{any_month}{year}", _calendar_date
            yield rf"{any_month}\.? (?:the )?{day}(?:{to}{day})?{year}", _calendar_date
        else:
            yield rf"(?P<day>{_DAY}) {any_month}", _calendar_date
            yield rf"{year_before}(?<![\d十]){any_month} ?(?P<day>{_DAY})", _calendar_date

        # A span: "the last seven days", "three weeks ago".
        shift = f"(?:{'|'.join(f'(?P<{name}>{words.word(name)})' for name in _SHIFTS)})"
        gap = r" (?:\p{L}{1,3} )?" if words.is_spaced else " ?"
        count = rf"(?P<count>(?<![\d.,])\d{{1,3}}|{any_of(words.counts)}|{words.word('few')})"
        units = words.either("unit", [words.unit(unit) for unit in _UNITS])
        space = " " if words.is_spaced else " ?"
        yield rf"(?:{shift}{gap})?{count}{space}(?:{shift} )?{units}(?:{gap}{shift})?", self._span
        yield words.word("fortnight"), _fortnight

        # What is counted from today: "this weekend", "tomorrow", "last Friday", "next month".
        def shifted(source: str) -> str:
            return f"{shift}(?:{gap}){source}|{source}(?:{gap}){shift}"

        weekend = f"(?P<weekend>{words.word('weekend')})"
        yield f"{shifted(weekend)}|{weekend}", self._near_day
        # 下周三 begins with the words for "next week", and "minggu lalu" with the word for Sunday.
        if words.has_short_weekdays:
            yield shifted(words.weekday()), self._near_day
        for phrase, meaning in words.fixed_phrases():
            yield phrase, _fixed(meaning, self._rolling)
        yield shifted(words.weekday()), self._near_day
        yield shifted(units), self._shifted_unit

        # A month or a season by its name.
        month = words.either("month", [words.names(month) for month in MONTHS])
        yield rf"(?:(?P<last>{words.word('last')}) )?{year_before}(?<![\d十个]){month}{year}", _calendar_date
        yield words.either("season", words.seasons) + year, _season

    def _bare_forms(self) -> Iterator[tuple[str, _Resolver]]:
        yield self._words.weekday(), self._near_day
        yield rf"(?P<year>{_YEAR})", _calendar_date
        yield (
            rf"(?P<day>{_DAY})(?:st|nd|rd|th|[号號日일]|-?го)|(?:el|le|il|dia|día|am|tanggal) (?P<day>{_DAY})(?!º)",
            _day_of_month,
        )

    def _span(self, match: Match, view: _View) -> Period:
        """Resolves "the last seven days", "the next two weeks" or "three weeks ago"."""
        unit = _UNITS[which(match, "unit")]
        written = match["count"]
        count = int(written) if written.isdecimal() else self._words.counts.get(written, _FEW)
        shift = _shift(match)
        around = match.string[max(match.start() - 6, 0) : match.end() + 7]
        if shift is None and self._ago.search(around):
            return period_of(unit, view.today, -count)
        if shift is None:
            raise ValueError("a length of time, and no period")
        return _rolling(unit, count, view.today, ahead=view.ahead or shift > 0)

    def _shifted_unit(self, match: Match, view: _View) -> Period:
        unit = _UNITS[which(match, "unit")]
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
            if shift == 1 and self._words.is_spaced and today.weekday() < 5:
                first -= timedelta(7)
            return first, last

        if self._words.has_short_weekdays:
            weekday = min(_HAN_WEEKDAYS[self._words.code].index(match[0].rstrip("曜")[-1]), 6)
        else:
            weekday = which(match, "weekday")
        by_week = today + timedelta(weekday - today.weekday() + 7 * (shift or 0))
        if shift and not self._words.is_spaced and self._words.code != "ja":
            return by_week, by_week
        if shift == 1 or (view.ahead and shift != -1):
            coming = today + timedelta((weekday - today.weekday()) % 7)
            return coming, max(coming, by_week)
        latest = today - timedelta((today.weekday() - weekday) % 7 or 7 * (shift == -1))
        return latest, latest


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


def _range(start: Period, end: Period, today: date) -> Period:
    """Returns the days from one period to another, whose years were each guessed by themselves."""
    first = start[0]
    last = end[1]
    if first <= last:
        return first, last
    year = relativedelta(years=1)
    if end[0] + year <= today + _SOON:
        return first, last + year
    return first - year, last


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
        if int(groups["year"]) > view.today.year + 1:
            raise ValueError("a number, and no year")
        return period_of("year", date(int(groups["year"]), 1, 1), 0)

    month = int(groups["number"]) if "number" in groups else which(match, "month") + 1
    days = [int(day) for day in match.captures("day")] if "day" in groups else []

    def in_year(year: int) -> Period:
        if days:
            return date(year, month, min(days)), date(year, month, max(days))
        return period_of("month", date(year, month, 1), 0)

    if "year" in groups:
        return in_year(int(groups["year"]))
    if "last" in groups and month == view.today.month:
        return in_year(view.today.year - 1)
    return _nearest(in_year, view)


def _season(match: Match, view: _View) -> Period:
    """Resolves a season of the northern hemisphere."""
    month = 3 + 3 * which(match, "season")

    def in_year(year: int) -> Period:
        first = date(year, month, 1)
        return first, first + relativedelta(months=3, days=-1)

    if match["year"]:
        return in_year(int(match["year"]))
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
