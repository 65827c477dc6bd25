"""Writes the block that the model reads."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from datetime import date
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from memlane_memory.store.items import Item
from memlane_memory.text.dates import local_day, with_weekday
from memlane_memory.text.markup import (
    CLOSING,
    HANDOVER,
    MEMORIES,
    OPENING,
    OPENING_WITH_RULES,
    inert,
    noted,
    speaker_label,
    without_tag,
)
from memlane_memory.text.sentences import sentences_of
from memlane_memory.text.tokens import count_tokens

PERSONA_HEADING = "About the user:"
_GROUP_HEADING = "About the people here:"
_CUT_HEADING = "This conversation began earlier, and its oldest turns are left out here. In summary:"
IN_A_STORY = "in the story"
_CLAIM = "the user's claim, unconfirmed"


class BlockLine(NamedTuple):
    """A passage as it is shown."""

    day: date
    session: int
    place: int
    speaker: str
    text: str
    """With its notes."""
    tokens: int | None = None
    """As a line of its own, if that is known."""
    summary: str = ""
    """Of its conversation."""
    is_cut: bool = False


class SharedLine(NamedTuple):
    memory: str
    item: Item
    score: float


class Group(NamedTuple):
    asker: str


def shared_heading(name: str) -> str:
    return f"From the shared memory {name}:"


def shared_line(item: Item) -> str:
    return f"- {noted(item.text, item.date_note)}"


def is_rule(item: Item) -> bool:
    return item.type == "rule" and not item.claim


def item_line(item: Item, *, named: bool) -> str:
    text = f'"{item.text}"' if item.origin == "verbatim" else item.text
    text = f"{speaker_label(item.speaker, 'user')}: {text}" if named and item.speaker else text
    if is_rule(item):
        return f"- {inert(text)}"
    mark = IN_A_STORY if item.fiction else _CLAIM if item.claim else ""
    return "- " + noted(text, item.date_note or str(local_day(item.valid_from, item.utc_offset)), mark)


def write(
    today: date,
    items: Sequence[Item],
    lines: Iterable[BlockLine],
    shared: Iterable[SharedLine],
    *,
    bare: bool,
    group: Group | None,
) -> tuple[str, int]:
    """The block and its tokens. No token spans two lines, so those that were counted when indexed need not be again."""
    rules = [item_line(item, named=bool(group)) for item in items if is_rule(item)]
    dated = f"Today is {with_weekday(today)}."
    dated += f" {speaker_label(group.asker, 'user')} is speaking." if group and group.asker else ""
    opening = [OPENING_WITH_RULES, *rules, f"{MEMORIES} {dated}"] if rules else [f"{OPENING} {dated}"]
    parts: list[tuple[str, int | None]] = [(text, None) for text in opening]
    if persona := [(item_line(item, named=bool(group)), None) for item in items if not is_rule(item)]:
        parts += [(_GROUP_HEADING if group else PERSONA_HEADING, None), *persona]
    for (day, _), of_session in groupby(
        sorted(lines, key=attrgetter("day", "session", "place")), key=lambda line: (line.day, line.session)
    ):
        last, said = None, list(of_session)
        parts.append(
            (f"{day}, earlier in this conversation:" if any(line.is_cut for line in said) else f"{day}:", None)
        )
        parts += [(f"Summary: {inert(line.summary)}", None) for line in said if line.summary]
        for line in said:
            if last and (last.speaker, last.place + 1) == (line.speaker, line.place):
                parts[-1] = f"{parts[-1][0]} {line.text}", None
            else:
                parts.append((f"{line.speaker}: {line.text}", line.tokens))
            last = line
    for name, entries in groupby(sorted(shared, key=attrgetter("memory")), attrgetter("memory")):
        parts += [(shared_heading(name), None), *((shared_line(each.item), None) for each in entries)]
    closing = CLOSING if bare else CLOSING + HANDOVER
    body = "\n".join(text for text, _ in parts[1:])
    # Each text is inert by itself, but two that stand side by side could spell the tag between them.
    whole = "\n".join([parts[0][0], escaped := without_tag(body), closing])
    if escaped != body:
        return whole, count_tokens(whole)
    uncounted = "\n".join([*(text for text, tokens in parts if tokens is None), closing])
    return whole, count_tokens(uncounted) + sum(n or 0 for _, n in parts)


def write_summary(summaries: Sequence[str], room: int) -> str:
    """What stands in place of a conversation's cut turns: as much of their summaries' end as fits in so many tokens."""

    def written(first: int) -> str:
        return "\n".join([OPENING, f"{_CUT_HEADING} {inert(' '.join(sentences[first:]))}", CLOSING])

    sentences = [sentence for summary in summaries for sentence in sentences_of(summary)]
    first = bisect_left(range(len(sentences)), True, key=lambda first: count_tokens(written(first)) <= room)
    return written(first) if first < len(sentences) else ""
