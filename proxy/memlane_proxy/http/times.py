"""Reads a time as people and programs write it. Libraries do the reading, and an ambiguous one is refused."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from dateutil import parser
from pydantic import TypeAdapter

from memlane_memory.for_proxy.helpers import Pattern

_YEARS = range(1971, 2200)
_EXAMPLE = "write it like 2024-03-01T14:30:00Z"
# dateutil would read GMT+2 the POSIX way, as two hours west.
_ZONE_WORDS = Pattern(r"(?:GMT|UTC)(?=[+-])| \([\w ]+\)$")
# Seconds or milliseconds since the epoch and RFC 3339; then the rest of ISO 8601, such as 20240301.
_STANDARDS = (TypeAdapter(datetime).validate_python, datetime.fromisoformat)


def read_time(value: Any) -> datetime | None:
    """Returns the time that a value gives, or None if it is empty. Raises ValueError if it cannot be read."""
    text = "" if value is None else str(value).strip()
    if not text:
        return None

    moment = _in_a_standard(text) or _in_words(text[:100])
    if moment.year in _YEARS:
        offset = moment.utcoffset() or timedelta()
        if offset % timedelta(minutes=1):
            moment = moment.astimezone(UTC)  # Offsets are stored in whole minutes.
    if moment.year not in _YEARS:
        raise ValueError(f"the year {moment.year} is out of range")
    return moment


def _in_a_standard(text: str) -> datetime | None:
    for read in _STANDARDS:
        with suppress(ValueError):
            moment = read(text)
            if moment.year in _YEARS:
                return moment
    return None


def _in_words(text: str) -> datetime:
    """Reads a time in free form. Refuses one that depends on the order of day and month, a default or a zone's name."""

    def zone(name: str | None, offset: int | None) -> int | None:
        if name and offset is None:
            raise ValueError(name)
        return offset

    # The text is read twice, with different assumptions. If the readings differ, it is ambiguous.
    starts_with_year = text[:4].isdecimal()
    guesses = ((False, datetime(2000, 1, 1)), (not starts_with_year, datetime(2004, 3, 3)))  # noqa: DTZ001
    plain = _ZONE_WORDS.sub("", text)
    try:
        readings = {
            parser.parse(plain, dayfirst=day_first, default=default, tzinfos=zone) for day_first, default in guesses
        }
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a date; {_EXAMPLE}") from None

    if len(readings) > 1:
        raise ValueError(f"{text!r} can be read in more than one way; {_EXAMPLE}")
    return readings.pop()
