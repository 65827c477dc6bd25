"""Writes the block that the model reads."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from datetime import date
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from memlane_memory.store.items import Item
from memlane_memory.text.amounts import states, written
from memlane_memory.text.dates import with_weekday
from memlane_memory.text.markup import (
    CLOSING,
    HANDOVER,
    MEMORIES,
    OPENING,
    OPENING_WITH_RULES,
    inert,
    noted,
    one_line,
    speaker_label,
    without_tag,
)
from memlane_memory.text.sentences import sentences_of
from memlane_memory.text.tokens import count_tokens

PERSONA_HEADING = "About the user:"
_PROJECT_HEADING = "About this project:"
_GROUP_HEADING = "About the people here:"
_CUT_HEADING = "This conversation began earlier, and its oldest turns are left out here. In summary:"
_ACTION = speaker_label("", "action")
_UNWORDED = "when = "
"""How a date note begins if its day is not the meaning of any words in the text."""
IN_A_STORY = "in the story"
CLAIM = "an unconfirmed claim"


class ItemLine(NamedTuple):
    item: Item
    text: str
    tokens: int
    is_rule: bool


class PassageLine(NamedTuple):
    day: date
    session: int
    place: int
    speaker: str
    text: str
    """The passage, or the part of it that may be shown, with its notes."""
    words: str
    """The same without the notes."""
    tokens: int
    """The tokens that the passage takes as a line of its own."""
    summary: str = ""
    """The summary of its conversation, if that is shown too."""
    is_cut: bool = False
    adds_to_itself: bool = False
    """Whether the line has a requested part that an earlier block may have left out: a private one, or the summary."""


class Section(NamedTuple):
    """A digest: lines that go into a block together, or not at all."""

    text: str
    tokens: int
    items: Sequence[Item]
    """The items that have a line in it."""
    counted_ids: Sequence[int]
    """The ids of all the items that it stands for, shown or not."""

    @classmethod
    def of(cls, lines: Sequence[str], items: Sequence[Item] = (), counted_ids: Sequence[int] = ()) -> "Section":
        text = "\n".join(lines)
        return cls(text, count_tokens(f"{text}\n"), items, counted_ids)


class SharedLine(NamedTuple):
    memory: str
    item: Item
    score: float


class Group(NamedTuple):
    """Marks a block as written for a group chat."""

    asker: str


class _Part(NamedTuple):
    text: str
    tokens: int = 0
    """The text's tokens, or 0 if they have not been counted."""


def shared_heading(name: str) -> str:
    return f"From the shared memory {name}:"


def shared_line(item: Item) -> str:
    return f"- {noted(item.text, item.date_note)}"


def item_line(item: Item, *, named: bool, dated: bool) -> ItemLine:
    """Returns an item's line. `named` adds its speaker, and `dated` its date."""
    text = f'"{item.text}"' if item.origin == "verbatim" else item.text
    if named and item.speaker:
        text = f"{speaker_label(item.speaker, 'user')}: {text}"

    notes = []
    if not item.is_followed:
        if dated:
            notes.append(_when(item))
        if item.amount is not None and not states(item.text, item.amount):
            notes.append(f"{written(item.amount)} {item.unit}".strip())
        if item.fiction:
            notes.append(IN_A_STORY)
        elif item.claim:
            notes.append(CLAIM)

    line = f"- {noted(text, *notes)}"
    return ItemLine(item, line, count_tokens(f"{line}\n"), item.is_followed)


def _when(item: Item) -> str:
    """Returns the days on which an item happens, or what its relative dates meant, or else the day it was said."""
    if item.repeats:
        return f"{item.repeats} from {item.date}"
    if item.until:
        return f"{item.date} to {item.until}"
    if item.date_note.startswith(_UNWORDED):
        return f"on {item.date_note.removeprefix(_UNWORDED)}"
    return item.date_note or str(item.day)


def write(
    today: date,
    items: Sequence[ItemLine],
    sections: Iterable[Section],
    passages: Iterable[PassageLine],
    shared: Sequence[SharedLine],
    *,
    bare: bool,
    group: Group | None,
) -> tuple[str, int]:
    """Returns the block and its tokens. No token spans two lines, so a line that was counted is not counted again."""
    present = f"Today is {with_weekday(today)}."
    if group and group.asker:
        present += f" {speaker_label(group.asker, 'user')} is speaking."
    rules = [_Part(line.text, line.tokens) for line in items if line.is_rule]
    rules += [_Part(shared_line(line.item)) for line in shared if line.item.is_followed]
    facts = [_Part(line.text, line.tokens) for line in items if not line.is_rule and not line.item.project]
    of_project = [_Part(line.text, line.tokens) for line in items if not line.is_rule and line.item.project]

    if rules:
        parts = [_Part(OPENING_WITH_RULES), *rules, _Part(f"{MEMORIES} {present}")]
    else:
        parts = [_Part(f"{OPENING} {present}")]
    if facts:
        parts.append(_Part(_GROUP_HEADING if group else PERSONA_HEADING))
        parts += facts
    if of_project:
        parts += [_Part(_PROJECT_HEADING), *of_project]
    parts += [_Part(section.text, section.tokens) for section in sections]

    in_order = sorted(passages, key=attrgetter("day", "session", "place"))
    for _, session in groupby(in_order, key=attrgetter("day", "session")):
        parts += _session(list(session))

    by_memory = sorted((line for line in shared if not line.item.is_followed), key=attrgetter("memory"))
    for name, lines in groupby(by_memory, key=attrgetter("memory")):
        parts.append(_Part(shared_heading(name)))
        parts += [_Part(shared_line(line.item)) for line in lines]

    closing = CLOSING if bare else CLOSING + HANDOVER
    body = "\n".join(part.text for part in parts[1:])
    # Each text is inert by itself, but two that stand side by side could spell the tag between them.
    escaped = without_tag(body)
    whole = "\n".join([parts[0].text, escaped, closing])
    if escaped != body:
        return whole, count_tokens(whole)

    uncounted = [part.text for part in parts if not part.tokens]
    uncounted_tokens = count_tokens("\n".join([*uncounted, closing]))
    return whole, uncounted_tokens + sum(part.tokens for part in parts)


def _session(lines: Sequence[PassageLine]) -> list[_Part]:
    """Returns one conversation's heading and passages. Passages that follow on from each other share a line."""
    day = lines[0].day
    if any(line.is_cut for line in lines):
        parts = [_Part(f"{day}, earlier in this conversation:")]
    else:
        parts = [_Part(f"{day}:")]
    parts += [_Part(f"Summary: {inert(line.summary)}") for line in lines if line.summary]

    previous = None
    for line in lines:
        follows_on = previous and previous.speaker == line.speaker and previous.place + 1 == line.place
        if follows_on and line.speaker != _ACTION:
            parts[-1] = _Part(f"{parts[-1].text} {line.text}")
        else:
            parts.append(_Part(f"{line.speaker}: {line.text}", line.tokens))
        previous = line
    return parts


def write_cut_steps(count: int, latest: Sequence[str], room: int) -> str:
    """Returns the block that replaces a tool loop's first calls: their number, and as many of the `latest` as fit."""

    def block_from(start: int) -> str:
        lines = [f"- {one_line(line)}" for line in latest[start:]]
        heading = f"The first {count} tool calls for this request are left out here."
        if lines:
            heading += " The last of them were:"
        return "\n".join([OPENING, without_tag("\n".join([heading, *lines])), CLOSING])

    first = bisect_left(range(len(latest)), True, key=lambda start: count_tokens(block_from(start)) <= room)
    return block_from(first)


def write_summary(summaries: Sequence[str], room: int) -> str:
    """Returns the block that replaces a conversation's cut turns: as much of their summaries' end as fits in `room`."""
    sentences = [sentence for summary in summaries for sentence in sentences_of(summary)]

    def block_from(start: int) -> str:
        summary = inert(" ".join(sentences[start:]))
        return "\n".join([OPENING, f"{_CUT_HEADING} {summary}", CLOSING])

    def fits_from(start: int) -> bool:
        return count_tokens(block_from(start)) <= room

    first = bisect_left(range(len(sentences)), True, key=fits_from)
    return block_from(first) if first < len(sentences) else ""
