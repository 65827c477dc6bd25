"""Days and time zones."""

from datetime import date, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from memlane_memory.text.patterns import Pattern

DAY = 86_400
"""The seconds in a day."""
EPOCH_DAY = date(1970, 1, 1).toordinal()
_OFFSET = Pattern(r"(?:UTC|GMT)?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?")
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


def local_day(moment: float, utc_offset: int) -> date:
    """Returns the local date of a Unix time. `utc_offset` is in minutes."""
    return date.fromordinal(int((moment + 60 * utc_offset) // DAY) + EPOCH_DAY)


def end_of(day: date, utc_offset: int) -> float:
    """Returns the Unix time at which a local day ends."""
    return (day.toordinal() - EPOCH_DAY + 1) * DAY - 60 * utc_offset


def zone_named(name: str) -> tzinfo:
    """Returns the time zone for an IANA name or a UTC offset, or raises ValueError."""
    match = _OFFSET.fullmatch(name)
    if match:
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return timezone(-offset if match[1] == "-" else offset)
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("must be a zone such as Europe/Lisbon, or an offset such as -08:00") from None


def with_weekday(day: date) -> str:
    return f"{_WEEKDAYS[day.weekday()]} {day}"


def utc_offset(moment: datetime) -> int:
    """Returns the moment's offset from UTC in minutes, or 0 if it has no zone."""
    offset = moment.utcoffset()
    return round(offset.total_seconds() / 60) if offset else 0
