"""Tells a user's own words from the stretches of their message that are someone else's.

The extractor names such stretches. Until it has, or if there is none, they are guessed from the message's layout. A
guess only labels text. Facts are kept safe by `is_plain_speech`, which trusts far less.
"""

from collections.abc import Iterable, Iterator, Sequence

from memlane_memory.text.language import Language, language_of
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.secrets import MARK
from memlane_memory.text.sentences import Span, is_question, length_of, sentence_spans, sentences_of

_READ_AT_EACH_END = 600
"""In characters."""
_LONGEST_GUESSED = 100_000
"""A text of more characters is not searched for tags, quotation marks, labels or quoted lines."""
_MOST_PLAIN_SENTENCES = 3
_MOST_PLAIN_WORDS = 40
_MOST_REQUEST_WORDS = 30
_MOST_PHRASE_WORDS = 25
_MOST_SENTENCES = 400

_FENCE = "```"
_OPENING_TAG = Pattern(r"<(?P<name>[A-Za-z][\w-]{0,40}+)(?:\s[^<>]{0,500}+)?>")
_QUOTED_LINES = Pattern(r"(?m)(?:^[ \t]*+>[^\n]*+\n?)++")
_IN_MARKS = Pattern(
    r"""(?x) "[^"]{1,4000}+" | [“„][^“”„]{1,4000}+[”“] | «[^«»]{1,4000}+» | 「[^「」]{1,4000}+」 | 『[^『』]{1,4000}+』
    | (?<!\w)['‘](?:[^'’\n]|['’]\w){1,300}+['’](?!\w)"""
)
_PROGRAM_NOTE = Pattern(r"(?i)\s*+\[[^\]\n]{0,40}\b(?:context|summary|compaction|system)\b[^\]\n]{0,40}\]")
_LABEL = Pattern(r"(?m)^[ \t#*]{0,8}+(?:(?P<words>[\p{L} ()-]{1,30}+)[:：]|【(?P<words>[^】\n]{1,20}+)】)")
_LEAD_IN_END = Pattern(r":\s|：|\n")
_PARAGRAPH_BREAK = Pattern(r"\n\s*\n")
_NOT_TYPED = Pattern(r"[\n<>{}\[\]【】|*`★]|^\s*#|(?<!\d)[:：](?![()DP])")
_LEAD_IN = Pattern(r"^(?P<words>[^:：\n]{1,20})[:：]\s*")
_GREETING = Pattern(r"^[^\n]{1,20}[,，]\s*\n")


def is_plain_speech(text: str) -> bool:
    """Whether a message is short, looks typed, and neither hands over any text nor sets a scene."""
    if length_of(text) > _MOST_PLAIN_WORDS or len(sentences_of(text)) > _MOST_PLAIN_SENTENCES:
        return False

    language = language_of(text)
    text = _GREETING.sub("", text.replace(MARK, "").strip())
    lead_in = _LEAD_IN.match(text)
    if lead_in and language.has("aside", lead_in["words"]):
        text = text[lead_in.end() :]

    if _NOT_TYPED.search(text) or any(_speech_in_marks(text)):
        return False
    return not any(language.has(cue, text) for cue in ("handover", "quoting", "points", "hypothetical"))


def only_points_back(text: str) -> bool:
    """Whether the text does nothing but ask for something to be done with the text before it."""
    if length_of(text) > _MOST_REQUEST_WORDS:
        return False
    language = language_of(text)
    return len(sentences_of(text)) == 1 and language.has("handover", text) and language.has("above", text)


def is_program_note(text: str) -> bool:
    """Whether the text opens with a label such as "[Conversation summary]", as a client's own insertions do."""
    return _PROGRAM_NOTE.match(text[:_READ_AT_EACH_END]) is not None


def likely_pasted(text: str) -> tuple[Span, ...]:
    """Returns the stretches that the message's layout shows to be someone else's."""
    if is_program_note(text):
        return ((0, _before_a_closing_request(text, 0)),)
    language = language_of(text)
    spans = [*_fenced(text), *_below_a_request(text, language), *_above_a_request(text)]
    if len(text) <= _LONGEST_GUESSED:
        spans += [*_in_tags(text), *_speech_in_marks(text), *_under_labels(text, language)]
        spans += [lines.span() for lines in _QUOTED_LINES.matches(text)]
    return joined(spans)


def joined(spans: Iterable[Span]) -> tuple[Span, ...]:
    """Returns the spans in order, merging those that touch or overlap."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            previous_start, previous_end = merged[-1]
            merged[-1] = (previous_start, max(end, previous_end))
        elif start < end:
            merged.append((start, end))
    return tuple(merged)


def overlaps(span: Span, others: Iterable[Span]) -> bool:
    return any(span[0] < end and start < span[1] for start, end in others)


def stretches(text: str, quoted: Sequence[Span]) -> list[tuple[str, bool]]:
    """Returns the text's stretches in order, each with whether it is quoted. Those with no word are left out."""
    if not quoted:
        return [(text, False)]

    parts = []
    position = 0
    for start, end in quoted:
        parts.append((text[position:start], False))
        parts.append((text[start:end], True))
        position = end
    parts.append((text[position:], False))
    return [(part.strip(), is_quoted) for part, is_quoted in parts if any(map(str.isalnum, part))]


def moved(spans: Sequence[Span], old: str, new: str) -> tuple[Span, ...]:
    """Returns where the spans of a text are after words have been cut out of it."""
    new_spans = []
    position = 0
    for start, end in spans:
        whole = old[start:end]
        # If words were cut out of the span itself, it runs from its first surviving sentence to its last.
        pieces = [whole] if whole in new else sentences_of(whole)[:_MOST_SENTENCES]
        bounds = []
        for piece in pieces:
            piece_start = new.find(piece, position)
            if piece_start >= 0:
                position = piece_start + len(piece)
                bounds += [piece_start, position]
        if bounds:
            new_spans.append((bounds[0], bounds[-1]))
    return joined(new_spans)


def _fenced(text: str) -> Iterator[Span]:
    """Yields one span from the first code fence to the last, since pasted text can close the fence around it."""
    first = text.find(_FENCE)
    if first < 0:
        return
    last = text.rfind(_FENCE)
    if last > first:
        yield first, last + len(_FENCE)
    else:
        yield first, len(text)


def _in_tags(text: str) -> Iterator[Span]:
    if "</" in text:
        for opening in _OPENING_TAG.matches(text)[:_MOST_SENTENCES]:
            closing = f"</{opening['name']}>"
            end = text.rfind(closing)
            if end > opening.start() and _is_speech(text[opening.end() : end]):
                yield opening.start(), end + len(closing)


def _speech_in_marks(text: str) -> Iterator[Span]:
    for marked in _IN_MARKS.matches(text)[:_MOST_SENTENCES]:
        if _is_speech(marked[0][1:-1]):
            yield marked.span()


def _is_speech(text: str) -> bool:
    """Whether the text is long, says "I" or gives an instruction, unlike a title or a phrase that the user chose."""
    if len(text) > _READ_AT_EACH_END or length_of(text) > _MOST_PHRASE_WORDS:
        return True
    language = language_of(text)
    return language.has("first_person", text) or language.has("rule", text)


def _below_a_request(text: str, language: Language) -> Iterator[Span]:
    """Yields what follows a short opening request that hands over a text, such as "Translate this:"."""
    lead_in = _LEAD_IN_END.search(text[:_READ_AT_EACH_END])
    if not lead_in:
        return
    request = text[: lead_in.start()]
    hands_over = language_of(request).has("handover", request) or language.has("handover", request)
    if hands_over and length_of(request) <= _MOST_REQUEST_WORDS:
        yield lead_in.end(), _before_a_closing_request(text, lead_in.end())


def _above_a_request(text: str) -> Iterator[Span]:
    """Yields what comes before a last sentence that only points back at it, such as "Summarise the above"."""
    offset = max(len(text) - _READ_AT_EACH_END, 0)
    sentences = list(sentence_spans(text[offset:]))
    if len(sentences) > 1:
        start = offset + sentences[-1][0]
        if only_points_back(text[start:].strip()):
            yield 0, start


def _under_labels(text: str, language: Language) -> Iterator[Span]:
    """Yields what a template puts around the user's question, and what follows a label such as "Subject:"."""
    labels = _LABEL.matches(text)
    questions = [label for label in labels[1:] if language.has("question_label", label["words"].strip())]
    if questions:
        yield 0, questions[-1].end()
        if labels[-1].start() > questions[-1].start():
            yield labels[-1].start(), len(text)
        return

    for label in labels:
        if language.has("source_label", label["words"].strip()):
            yield label.start(), _before_a_closing_request(text, label.end())
            return


def _before_a_closing_request(text: str, start: int) -> int:
    """Returns where a paste ends: before a last short paragraph that asks for something, or else with the text."""
    offset = max(len(text) - _READ_AT_EACH_END, start)
    breaks = _PARAGRAPH_BREAK.matches(text[offset:].rstrip())
    if not breaks:
        return len(text)

    end = offset + breaks[-1].start()
    last_paragraph = text[end:].strip()
    if length_of(last_paragraph) > _MOST_REQUEST_WORDS or not text[start:end].strip():
        return len(text)
    return end if _asks_for_something(last_paragraph) else len(text)


def _asks_for_something(text: str) -> bool:
    language = language_of(text)
    if any(is_question(sentence, language) for sentence in sentences_of(text)):
        return True
    return any(language.has(cue, text) for cue in ("task", "advice", "handover", "points"))
