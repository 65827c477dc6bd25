"""A batch of turns as the extractor reads it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import groupby

from propcache import cached_property

from memlane_memory.store.items import Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.text.dates import with_weekday
from memlane_memory.text.lengths import clipped
from memlane_memory.text.markup import one_line, speaker_label
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.quotes import Quotable
from memlane_memory.text.sentences import length_of, without_repeated_lines

LONGEST_SHOWN = 5000
_LONGEST_CONTEXT = 800
_LONGEST_THINNED = 40_000
_LONGEST_FACT = 300
_LONGEST_ANSWER = 25
"""In words."""
_QUESTION_MARK = Pattern("[?？؟]|[吗嗎呢か][。！]?$")


@dataclass(frozen=True, eq=False)
class Line:
    message: StoredMessage
    words: Quotable
    """As much of it as is shown."""
    new: bool
    """If not, it is only context."""

    @classmethod
    def of(cls, message: StoredMessage, new: bool) -> "Line":
        thinned = without_repeated_lines(clipped(message.content, _LONGEST_THINNED))
        return cls(message, Quotable(clipped(thinned, LONGEST_SHOWN if new else _LONGEST_CONTEXT)), new)


@dataclass(frozen=True)
class Transcript:
    conversations: Mapping[int, Sequence[Line]]
    """By id. The one that was spoken in last comes last."""
    summaries: Mapping[int, str]
    known: Mapping[str, Item]
    """By the id that the model is shown. It can name no others."""
    topics: Sequence[str]
    not_by_user: Set[int] = frozenset()
    """The ids of the assistant's and the tools' messages, if facts are learnt from them."""

    @classmethod
    def of(
        cls,
        said: Iterable[StoredMessage],
        new: Collection[int],
        summaries: Mapping[int, str] | None = None,
        known: Sequence[Item] = (),
        topics: Sequence[str] = (),
        not_by_user: Set[int] = frozenset(),
    ) -> "Transcript":
        conversations: dict[int, list[Line]] = {}
        for message in sorted(said, key=lambda message: message.id):
            earlier = conversations.pop(message.conversation_id, [])
            conversations[message.conversation_id] = [*earlier, Line.of(message, message.id in new)]
        by_name = {f"F{n}": item for n, item in enumerate(known, 1)}
        return cls(conversations, summaries or {}, by_name, topics, not_by_user)

    @cached_property
    def lines(self) -> list[Line]:
        return [line for lines in self.conversations.values() for line in lines]

    def question_before(self, line: Line) -> str:
        """Returns what the assistant had said, if the line is a short answer to it."""
        lines = self.conversations[line.message.conversation_id]
        place = lines.index(line)
        if not place or lines[place - 1].message.role != "assistant":
            return ""
        asked = lines[place - 1].words.text
        is_short = length_of(line.words.text) <= _LONGEST_ANSWER
        return asked if is_short and _QUESTION_MARK.search(asked) else ""

    @cached_property
    def is_group(self) -> bool:
        names = [line.message.name for line in self.lines if line.message.role == "user"]
        return len({name.casefold() for name in (*names, *(item.speaker for item in self.known.values())) if name}) > 1

    def _whose(self, item: Item) -> str:
        return f"({speaker_label(item.speaker, 'user')}) " if item.speaker and self.is_group else ""

    @cached_property
    def text(self) -> str:
        """No remembered text can begin a line, so none can pose as a known fact or as another speaker."""
        known = (
            f"[{name}] {self._whose(item)}{one_line(item.text[:_LONGEST_FACT])}" for name, item in self.known.items()
        )
        parts = [f"KNOWN:{'' if self.known else ' nothing'}", *known]
        parts += [f"TOPICS: {'; '.join(map(one_line, self.topics))}"] if self.topics else []
        for conversation_id, lines in self.conversations.items():
            parts.append("\nCONVERSATION")
            if summary := self.summaries.get(conversation_id):
                parts.append(f"Summary so far: {one_line(summary)}")
            parts += _written(lines)
        return "\n".join(parts)


def _written(lines: Sequence[Line]) -> Iterator[str]:
    for day, of_day in groupby(lines, lambda line: line.message.day):
        yield f"Date: {with_weekday(day)}"
        for line in of_day:
            message = line.message
            notes = [speaker_label(message.name, message.role)] if message.name else []
            notes += ["earlier"] if line is lines[0] and not line.new else []
            yield f"{message.role.title()}{''.join(f' ({note})' for note in notes)}: {one_line(line.words.text)}"
