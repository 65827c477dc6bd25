"""Finds the stretches that the extractor says are not the user's own words, in the messages that it was shown."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from propcache import cached_property

from memlane_memory.memories.persona.extraction import LONGEST_SHOWN, Line, text_field
from memlane_memory.text.clues import clues_of
from memlane_memory.text.lengths import clipped
from memlane_memory.text.pastes import joined, overlaps, stretches
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.quotes import Quotable
from memlane_memory.text.sentences import Span

_MOST_STRETCHES = 100
_LONGEST_WORDS = 5000
_READ_AT_EACH_END = 20_000
_HAS_MARKS = Pattern(r"^\W|\W$")
_MARKS_BEFORE = Pattern(r"[\p{P}\p{S}]{1,20}$")
_MARKS_AFTER = Pattern(r"[\p{P}\p{S}]{1,20}")


class QuotedStretches:
    """Where an entry leaves room for doubt, the wider stretch is taken."""

    def __init__(self, lines: Sequence[Line], entries: object) -> None:
        users = [line.message for line in lines if line.new and line.message.role == "user"]
        self._texts = {message.id: _Text(message.content) for message in users}
        found = defaultdict(list)
        for entry in entries[:_MOST_STRETCHES] if isinstance(entries, list) else ():
            if isinstance(entry, dict):
                first, last = (text_field(entry, name, _LONGEST_WORDS) for name in ("first", "last"))
                for message_id, span in self._located(first, last):
                    found[message_id].append(span)
        self.spans = {message_id: joined(found[message_id]) for message_id in self._texts}
        """By the id of each of the user's new messages."""

    def cover(self, message_id: int, quote: str) -> bool:
        """Whether the quote touches a quoted stretch wherever the message has it."""
        spans = self.spans.get(message_id)
        if not spans:
            return False
        return all(overlaps(place, spans) for place in self.places(message_id, quote))

    def words_taken(self, text: str) -> set[str]:
        """Returns the words of a text that the quoted stretches have, and the user's own do not."""
        return self._only_quoted.intersection(clues_of(text).exact)

    @cached_property
    def _only_quoted(self) -> set[str]:
        quoted, own = set[str](), set[str]()
        for message_id, text in self._texts.items():
            for part, is_quoted in stretches(text.content, self.spans[message_id]):
                words = quoted if is_quoted else own
                words.update(clues_of(clipped(part, LONGEST_SHOWN)).exact)
        return quoted - own

    def places(self, message_id: int, quote: str) -> list[Span]:
        return self._texts[message_id].places(quote)

    def _located(self, first: str, last: str) -> Iterator[tuple[int, Span]]:
        """If no message has both ends, because one was miscopied, the stretch runs to that end of the message."""
        whole, partial = [], []
        for message_id, text in self._texts.items():
            starts = [start for start, _ in text.anchors(first)]
            ends = [end for _, end in text.anchors(last)]
            if starts and ends and starts[0] < ends[-1]:
                whole.append((message_id, text.with_marks(starts[0], ends[-1])))
            elif starts:
                partial.append((message_id, text.with_marks(starts[0], len(text.content))))
            elif ends:
                partial.append((message_id, text.with_marks(0, ends[-1])))
        yield from whole or partial


class _Text:
    """A message, of which a long one is searched only near its ends, as the model saw no more."""

    def __init__(self, content: str) -> None:
        self.content = content
        if len(content) <= 2 * _READ_AT_EACH_END:
            self._parts = {0: Quotable(content)}
        else:
            tail = len(content) - _READ_AT_EACH_END
            self._parts = {0: Quotable(content[:_READ_AT_EACH_END]), tail: Quotable(content[tail:])}

    def places(self, words: str) -> list[Span]:
        return [(at + start, at + end) for at, part in self._parts.items() for start, end in part.places(words)]

    def anchors(self, words: str) -> list[Span]:
        """Returns the same, but only the exact places if the words have marks, as a code fence does, and are there."""
        if _HAS_MARKS.search(words) and words in self.content:
            return [(at, at + len(words)) for at in (self.content.find(words), self.content.rfind(words))]
        return self.places(words)

    def with_marks(self, start: int, end: int) -> Span:
        """Returns the span with the quotation marks and punctuation at its ends."""
        before = _MARKS_BEFORE.search(self.content[max(start - 20, 0) : start])
        after = _MARKS_AFTER.match(self.content[end : end + 20])
        return start - len(before[0] if before else ""), end + len(after[0] if after else "")
