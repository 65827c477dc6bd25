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
_LONGEST_ANCHOR = 5000
"""The most characters of an anchor: the first or the last words by which the model names a stretch."""
_READ_AT_EACH_END = 20_000
_HAS_MARKS = Pattern(r"^\W|\W$")
_MARKS_BEFORE = Pattern(r"[\p{P}\p{S}]{1,20}$")
_MARKS_AFTER = Pattern(r"[\p{P}\p{S}]{1,20}")


class QuotedStretches:
    """The quoted stretches of a batch's new user messages. Where an entry leaves doubt, the wider stretch is taken."""

    def __init__(self, lines: Sequence[Line], entries: object) -> None:
        user_messages = [line.message for line in lines if line.new and line.message.role == "user"]
        self._texts = {message.id: _Text(message.content) for message in user_messages}

        by_message = defaultdict(list)
        listed = entries[:_MOST_STRETCHES] if isinstance(entries, list) else []
        for entry in listed:
            if not isinstance(entry, dict):
                continue
            first = text_field(entry, "first", _LONGEST_ANCHOR)
            last = text_field(entry, "last", _LONGEST_ANCHOR)
            for message_id, span in self._located(first, last):
                by_message[message_id].append(span)
        self.spans = {message_id: joined(by_message[message_id]) for message_id in self._texts}
        """The quoted spans, by the id of each of the user's new messages."""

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
        quoted_words: set[str] = set()
        user_words: set[str] = set()
        for message_id, text in self._texts.items():
            for part, is_quoted in stretches(text.content, self.spans[message_id]):
                words = quoted_words if is_quoted else user_words
                words.update(clues_of(clipped(part, LONGEST_SHOWN)).exact)
        return quoted_words - user_words

    def places(self, message_id: int, quote: str) -> list[Span]:
        return self._texts[message_id].places(quote)

    def _located(self, first: str, last: str) -> Iterator[tuple[int, Span]]:
        """Yields the message id and the span of each stretch that runs from the `first` words to the `last`.

        If no message has both ends, because one was miscopied, the stretch runs to that end of the message.
        """
        whole = []
        partial = []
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
    """A message to search. A long one is searched only near its ends, as the model saw no more."""

    def __init__(self, content: str) -> None:
        self.content = content
        if len(content) <= 2 * _READ_AT_EACH_END:
            self._parts = {0: Quotable(content)}
        else:
            tail = len(content) - _READ_AT_EACH_END
            self._parts = {0: Quotable(content[:_READ_AT_EACH_END]), tail: Quotable(content[tail:])}

    def places(self, words: str) -> list[Span]:
        spans = []
        for offset, part in self._parts.items():
            spans += [(offset + start, offset + end) for start, end in part.places(words)]
        return spans

    def anchors(self, words: str) -> list[Span]:
        """Returns the places of the words that open or close a stretch.

        If they start or end in marks, as a code fence does, and are there exactly, only exact places count.
        """
        if _HAS_MARKS.search(words) and words in self.content:
            starts = (self.content.find(words), self.content.rfind(words))
            return [(start, start + len(words)) for start in starts]
        return self.places(words)

    def with_marks(self, start: int, end: int) -> Span:
        """Returns the span with the quotation marks and punctuation at its ends."""
        before = _MARKS_BEFORE.search(self.content[max(start - 20, 0) : start])
        after = _MARKS_AFTER.match(self.content[end : end + 20])
        if before:
            start -= len(before[0])
        if after:
            end += len(after[0])
        return start, end
