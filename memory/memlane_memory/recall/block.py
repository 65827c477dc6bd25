"""Writes the block that the model reads."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from itertools import groupby

from memlane_memory.store.items import Item
from memlane_memory.text.dates import local_day, with_weekday
from memlane_memory.text.markup import CLOSING, OPENING, inert

PERSONA_HEADING = "About the user:"
_LONGEST_NAME = 40


@dataclass(frozen=True, order=True)
class Line:
    """A passage as it is shown. Lines sort into reading order."""

    day: date
    sitting: int
    place: int
    speaker: str
    text: str
    """With its notes."""


def speaker_label(name: str, role: str) -> str:
    return inert(" ".join(name.replace(":", " ").split())[:_LONGEST_NAME]) or role.title()


def noted(text: str, *notes: str) -> str:
    return inert(text + "".join(f" [{note}]" for note in notes if note))


def item_line(item: Item) -> str:
    text = f'"{item.text}"' if item.origin == "verbatim" else item.text
    return "- " + noted(text, item.date_note or str(local_day(item.valid_from, item.utc_offset)))


def write(today: date, items: Iterable[Item], lines: Iterable[Line]) -> str:
    parts = [f"{OPENING} Today is {with_weekday(today)}."]
    if persona := [item_line(item) for item in items]:
        parts += [PERSONA_HEADING, *persona]
    for (day, _), group in groupby(sorted(lines), key=lambda line: (line.day, line.sitting)):
        parts.append(f"{day}:")
        last = None
        for line in group:
            if last and (last.speaker, last.place + 1) == (line.speaker, line.place):
                parts[-1] += f" {line.text}"
            else:
                parts.append(f"{line.speaker}: {line.text}")
            last = line
    return "\n".join([*parts, CLOSING])
