"""Who spoke, in a group."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from importlib.resources import files

from memlane_memory.model import Message, Turn, burst_of
from memlane_memory.priority import with_pauses
from memlane_memory.text.patterns import Pattern

# One word of any script, as handles are, or up to three that each begin with a capital.
_PARTICLE = "(?:(?:van|von|d[aeiu]|de[lnr]|l[ae]|bin|al) ){0,2}"
_NAME = rf"(?:\p{{Lu}}[\w.'’-]{{0,19}} {_PARTICLE}){{1,2}}\p{{Lu}}[\w.'’-]{{0,19}}|@?\p{{L}}[\w.'’#-]{{0,31}}"
_PREFIX = Pattern(rf"(?m)^[ \t]*+(?P<name>{_NAME})(?::[ \t]++|：[ \t]*+)(?=\S)")
_MOST_LINES = 100


def may_be_same(one: str, other: str) -> bool:
    """An app may name its one user only some of the time."""
    return not one or not other or one.casefold() == other.casefold()


def by_speaker(message: Message) -> list[Message]:
    """A user's message that opens with "Name:", cut wherever a line does so again, and without those names."""
    if message.role != "user" or message.name or not (opening := _PREFIX.match(text := message.content.lstrip())):
        return [message]
    if _is_label(opening["name"]):
        return [message]
    prefixes = [each for each in _PREFIX.matches(text)[:_MOST_LINES] if not _is_label(each["name"])]
    if "```" in text:
        prefixes = [each for each in prefixes if each.start() < text.index("```")]
    ends = [*(each.start() for each in prefixes[1:]), len(text)]
    return [
        replace(message, content=text[each.end() : end].strip(), name=each["name"].removeprefix("@"))
        for each, end in zip(prefixes, ends, strict=True)
    ]


def with_speakers(turn: Turn) -> Turn:
    def history() -> Iterator[Message]:
        for message in with_pauses(turn.history):
            yield from by_speaker(message)

    *before, last = by_speaker(Message("user", turn.text, name=turn.name))
    burst = len(before) + sum(len(by_speaker(message)) for message in burst_of(turn))
    return replace(turn, text=last.content, name=last.name, history=[*history(), *before], burst=burst)


def _is_label(name: str) -> bool:
    return not _labels().isdisjoint(name.casefold().replace(".", "").split())


@cache
def _labels() -> frozenset[str]:
    lines = files(__package__).joinpath("labels.txt").read_text(encoding="utf-8").splitlines()
    return frozenset(word for line in lines if not line.startswith("#") for word in line.split())
