"""Finds the days that a text refers to, such as "last Saturday" or "May 2023"."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone, tzinfo
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dateutil.relativedelta import relativedelta

from memlane_memory.text.language import Language
from memlane_memory.text.patterns import Match, Pattern

DAY = 86_400
EPOCH_DAY = date(1970, 1, 1).toordinal()
_ISO = Pattern(r"(?<!\d)(?P<year>(?:19|20)\d\d)-(?P<number>\d\d)-(?P<day>\d\d)(?!\d)")
_OFFSET = Pattern(r"(?:UTC|GMT)?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?")
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")

Period = tuple[date, date]
_compiled = cache(Pattern)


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


def local_day(moment: float, utc_offset: int) -> date:
    """`utc_offset` is in minutes."""
    return date.fromordinal(int((moment + 60 * utc_offset) // DAY) + EPOCH_DAY)


def zone_named(name: str) -> tzinfo:
    if match := _OFFSET.fullmatch(name):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return timezone(-offset if match[1] == "-" else offset)
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("must be a zone such as Europe/Lisbon, or an offset such as -08:00") from None


def with_weekday(day: date) -> str:
    return f"{_WEEKDAYS[day.weekday()]} {day}"


def mentions_of(text: str, language: Language, today: date) -> list[Mention]:
    found: dict[int, Mention] = {}
    taken = bytearray(len(text))
    for form, pattern in _patterns(language):
        for match in pattern.matches(text):
            if any(taken[match.start() : match.end()]):
                continue
            try:
                first, last = _resolve(form, match, language.lists.get("dates", {}), today)
            except (ValueError, OverflowError, KeyError):  # 31 February, or a case that lower() does not undo
                continue
            found[match.start()] = Mention(match[0], first, last, form != "absolute")
            taken[match.start() : match.end()] = b"x" * len(match[0])
    return [found[start] for start in sorted(found)]


def date_note(mentions: Iterable[Mention]) -> str:
    """What stands beside remembered text so that its relative dates keep their meaning."""
    return "; ".join(dict.fromkeys(f"{mention.phrase.lower()} = {mention}" for mention in mentions if mention.relative))


@cache
def _patterns(language: Language) -> list[tuple[str, Pattern]]:
    table = language.lists.get("dates", {})

    def group(name: str, choices: Iterable[str]) -> str:
        return f"(?P<{name}>{'|'.join(sorted(choices, key=len, reverse=True))})"

    parts = {
        "shift": group("shift", table.get("shifts", ())),
        "unit": group("unit", table.get("units", {}).values()),
        "weekday": group("weekday", table.get("weekdays", ())),
        "month": group("month", table.get("months", ())),
        "count": group("count", [r"\d{1,3}", *table.get("numbers", ())]),
        "day": r"(?P<day>\d\d?)",
        "year": r"(?P<year>(?:19|20)\d\d)",
    }
    sources = [("days", group("name", table["days"]))] if "days" in table else []
    for form in ("shifted", "ago", "ahead", "absolute"):
        sources += [(form, source.format(**parts)) for source in table.get(form, ())]
    return [("absolute", _ISO), *((form, language.bounded(source)) for form, source in sources)]


def _resolve(form: str, match: Match, table: dict[str, Any], today: date) -> Period:
    said = {name: value.lower() for name, value in match.groupdict().items() if value}
    if form == "days":
        return _period("day", today, table["days"][said["name"]])
    if form == "absolute":
        return _absolute(said, table, today)
    if "weekday" in said:
        weekday, shift = _position(table["weekdays"], said["weekday"]), table["shifts"][said["shift"]]
        days = weekday - today.weekday()
        if table.get("weekdays_by_week") or shift * days <= 0:
            days += 7 * shift
        return _period("day", today, days)
    unit = list(table["units"])[_position(table["units"].values(), said["unit"])]
    if form == "shifted":
        return _period(unit, today, table["shifts"][said["shift"]])
    count = table["numbers"].get(said["count"]) or int(said["count"])
    return _period(unit, today, -count if form == "ago" else count)


def _absolute(said: dict[str, str], table: dict[str, Any], today: date) -> Period:
    if said.keys() == {"year"}:
        return _period("year", date(int(said["year"]), 1, 1), 0)
    month = int(said["number"]) if "number" in said else _position(table["months"], said["month"]) + 1
    day = date(int(said.get("year", today.year)), month, int(said.get("day", 1)))
    if "year" not in said and day > today + timedelta(days=90):
        day -= relativedelta(years=1)
    return _period("day" if "day" in said else "month", day, 0)


def _position(patterns: Iterable[str], word: str) -> int:
    return [_compiled(pattern).fullmatch(word) is not None for pattern in patterns].index(True)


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


def utc_offset(moment: datetime) -> int:
    offset = moment.utcoffset()
    return round(offset.total_seconds() / 60) if offset else 0
