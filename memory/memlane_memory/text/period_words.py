"""One language's words for periods, as sources of patterns. They are from dateparser's tables and from periods.toml."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import cache
from importlib.resources import files
from typing import Any

from dateparser.languages.loader import default_loader

from memlane_memory.text.amounts import spellings
from memlane_memory.text.language import Language, language
from memlane_memory.text.mentions import MONTHS, WEEKDAYS
from memlane_memory.text.patterns import Match, Pattern, any_of

_NEVER = "(?!)"
_SPELT_COUNTS = (*range(1, 16), 20, 30)
_FIXED_PHRASE = Pattern(r"(?P<ahead>in )?(?P<count>\d) (?P<unit>day|week|month|year)(?: ago)?")
"""Matches dateparser's key for a phrase such as "tomorrow" or "last week"."""


class PeriodWords:
    def __init__(self, spoken: Language, locale: Mapping[str, Any], table: Mapping[str, Any]) -> None:
        self._locale = locale
        self._table = table
        self.code = spoken.code
        self.is_spaced = not (table.get("unspaced") or locale.get("no_word_spacing"))
        self.since_follows = bool(table.get("after"))
        """Whether the words for "since" and "until" come after their date."""
        self.has_short_weekdays = "weekdays" in table
        self.seasons: Sequence[str] = table.get("seasons", [_NEVER])
        self.ago = any_of(locale.get("ago", ()))

        self.counts = {spelt.lower(): count for count in _SPELT_COUNTS for spelt in spellings(count, spoken)}
        self.ordinals: dict[str, int] = {}
        """The days of a month, by their words."""
        if self.is_spaced:
            for day in range(1, 32):
                self.ordinals |= {spelt.lower(): day for spelt in spellings(day, spoken, ordinal=True)}

    @classmethod
    def of(cls, spoken: Language) -> "PeriodWords":
        try:
            locale = default_loader.get_locale(spoken.code).info
        except ValueError:
            return cls.of(language("en"))
        return cls(spoken, locale, _tables().get(spoken.code, {"inflects": True}))

    def weekday(self) -> str:
        return str(self._table.get("weekdays") or self.either("weekday", [self.names(day) for day in WEEKDAYS]))

    def unit(self, unit: str) -> str:
        if unit in self._table:
            return str(self._table[unit])
        names = [name.lower() for name in self._locale[unit] if len(name) > 2 or not self.is_spaced or name == "ay"]
        return f"(?:{any_of(names)})(?:s|n|en)?{self._ending}"

    def names(self, key: str, *, short: bool = False) -> str:
        """Returns a pattern for a month's or a weekday's names. An abbreviation is too often another word."""
        names = {name.lower() for name in self._locale[key]}
        if not short:
            shortest = 3 if self.is_spaced else 2
            names = {name for name in names if len(name) >= shortest and not _is_abbreviation(name, names)}
        names.update(self._table.get(key, ()))
        forms = [rf"(?:{any_of(names)})(?:['’]\p{{L}}+)?"]
        if self._table.get("inflects"):
            forms.append(f"(?:{any_of(name[:-1] for name in names if len(name) > 4)}){self._ending}")
            forms.append(rf"(?:{any_of(name[:-1] for name in names if len(name) == 4)})\p{{L}}{{1,2}}")
        return "|".join(forms)

    @property
    def _ending(self) -> str:
        return r"\p{L}{0,6}" if self._table.get("inflects") else ""

    def word(self, name: str) -> str:
        return f"(?:{self._table.get(name, _NEVER)})"

    def either(self, name: str, sources: Sequence[str]) -> str:
        """Returns a pattern for any of the sources, each as a group of its own. `which` tells which has matched."""
        return f"(?:{'|'.join(f'(?P<{name}{place}>{source})' for place, source in enumerate(sources))})"

    def compiled(self, source: str) -> Pattern:
        return Pattern(rf"(?<!\w)(?:{source})(?!\w)" if self.is_spaced else source)

    def fixed_phrases(self) -> Iterator[tuple[str, Match]]:
        """Yields the pattern of each phrase such as "yesterday", with its meaning. The furthest days come first."""
        listed = {
            key: any_of(map(str.lower, phrases)) for key, phrases in self._locale.get("relative-type", {}).items()
        }
        for table in (self._table.get("also", {}), listed):
            for key in sorted(table, key=lambda key: "2" not in key):
                meaning = _FIXED_PHRASE.fullmatch(key)
                if meaning:
                    yield f"(?:{table[key]}){self._ending}", meaning


def which(match: Match, name: str) -> int:
    """Returns the place of the alternative that has matched, in a pattern that `PeriodWords.either` has made."""
    groups = match.groupdict()
    return next(place for place in range(len(MONTHS)) if groups.get(f"{name}{place}"))


def _is_abbreviation(name: str, names: Set[str]) -> bool:
    return len(name) <= 4 and any(other.startswith(name) and len(other) > len(name) + 1 for other in names)


@cache
def _tables() -> dict[str, dict[str, Any]]:
    return tomllib.loads((files(__package__) / "periods.toml").read_text(encoding="utf-8"))
