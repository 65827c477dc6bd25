"""Splits text into sentences, passages and clauses, keeping every character as it was written.

A passage is a run of whole sentences. A clause is the smallest piece of a passage that recall can show or withhold.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memlane_memory.text.clues import UNSPACED
from memlane_memory.text.language import Language, language_of
from memlane_memory.text.patterns import Pattern

MAX_PASSAGES = 200
OMISSION = "…"

_WHOLE_WORDS = 75
"""A text of up to this many words stays one passage."""
_PASSAGE_WORDS = 36
"""A longer text is cut into passages of about this many words."""
_MAX_CHARACTERS = 100_000
_LONGEST_SENTENCE = 600
"""In characters."""
_LINES_OF_ONE_SHAPE = 3
_SHORT_ANSWER_WORDS = 5
_FEWEST_CLAUSE_WORDS = 4
_MOST_CLAUSES = 12

_SENTENCE_END = Pattern(
    r"""(?xm)(?=[.!?…؟।])(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St|vs|No))(?<!\bMrs)(?<!\be\.g)(?<!\bi\.e)(?<!^\d)(?<!^\d\d)[.!?…؟।]{1,9}["'”’)*]{0,3}(?=\s)
    | [。！？]{1,9}[”」）]?
    | \n"""
)
_TITLE = r"\#{1,6} [^\n]{1,120}|(?:\d{1,2}\. |[-*] )?(?:\*\*[^*\n]{1,80}\*\*|__[^_\n]{1,80}__)[:：]?"
_HEADING = Pattern(_TITLE)
_LAST_HEADINGS = Pattern(rf"(?:(?:^|\n)\s{{0,8}}(?:{_TITLE}) {{0,8}}){{1,4}}$")
_UNSPACED = Pattern(f"[{UNSPACED}]")
_QUESTION_MARK = Pattern(r"[?？؟]\W{0,4}$")
_CLAUSE_BREAK = Pattern(r"[,;](?=\s)|[，；،]|\s[—–-]\s|—")

Span = tuple[int, int]


class Clause(NamedTuple):
    text: str
    start: int
    end: int
    sentence: int
    """The number of the sentence that it starts in."""


def length_of(text: str) -> float:
    """Returns roughly the number of words, also in scripts without spaces."""
    if len(text) > _MAX_CHARACTERS:
        return len(text) / 10
    unspaced = 0 if text.isascii() else len(_UNSPACED.findall(text))
    return max(len(text.split()) + unspaced * 0.6, len(text) / 10)


def sentences_of(text: str) -> list[str]:
    return [text[start:end].strip() for start, end in sentence_spans(text)]


def sentence_spans(text: str) -> Iterator[Span]:
    """Yields where each sentence starts and ends, with the spaces before it."""
    ends = [match.end() for match in _SENTENCE_END.matches(text)]
    ends.append(len(text))

    start = 0
    for end in ends:
        # A sentence that is too long is cut after a space or a Chinese comma, or else at the limit.
        while end - start > _LONGEST_SENTENCE:
            limit = start + _LONGEST_SENTENCE
            last_mark = max(text.rfind(mark, start + _LONGEST_SENTENCE // 2, limit) for mark in " ，")
            cut = last_mark + 1 if last_mark >= 0 else limit
            yield start, cut
            start = cut
        if text[start:end].strip():
            yield start, end
            start = end


def is_question(sentence: str, language: Language) -> bool:
    if _QUESTION_MARK.search(sentence):
        return True
    return not sentence.endswith((".", "!", "。", "！")) and language.has("question", sentence)


def answered_question(text: str, before: str) -> str:
    """Returns the question that `before` ends with, if `text` is too short to make sense without it, or else ""."""
    if length_of(text) > _SHORT_ANSWER_WORDS:
        return ""
    ending = before[-600:].strip()
    if not ending:
        return ""

    last_sentence = sentences_of(ending)[-1]
    language = language_of(text)
    if is_question(text, language) or language.has("pleasantry", text):
        return ""
    return last_sentence if is_question(last_sentence, language_of(last_sentence)) else ""


def passages_of(text: str) -> list[str]:
    """Returns a short text whole, and a long one, which says several things, as runs of whole sentences.

    Only the start and the end of a huge paste are kept.
    """
    if len(text) > _MAX_CHARACTERS:
        text = f"{text[: _MAX_CHARACTERS // 2]}\n{text[-_MAX_CHARACTERS // 2 :]}"
    text = without_repeated_lines(text)
    most_words = math.inf if length_of(text) <= _WHOLE_WORDS else _PASSAGE_WORDS

    passages: list[str] = []
    passage_start = 0
    passage_words = 0.0
    after_heading = False
    for start, end in sentence_spans(text):
        sentence = text[start:end]
        words = length_of(sentence)
        # A heading stays with the text that follows it.
        if passage_words and passage_words + words > most_words and not after_heading:
            passages.append(text[passage_start:start].strip())
            passage_start = start
            passage_words = 0.0
        passage_words += words
        after_heading = bool(_HEADING.fullmatch(sentence.strip())) and passage_words <= _WHOLE_WORDS
    if passage_words:
        passages.append(text[passage_start:].strip())

    if len(passages) > MAX_PASSAGES:
        del passages[MAX_PASSAGES // 2 : -MAX_PASSAGES // 2]
    return passages


def without_last_headings(passage: str) -> str:
    """Returns the passage without any Markdown headings at its end, whose text is in the next passage."""
    if "#" not in passage and "**" not in passage and "__" not in passage:
        return passage
    return _LAST_HEADINGS.sub("", passage).rstrip()


def without_repeated_lines(text: str) -> str:
    """Thins out a log: of many lines that differ only in their numbers, the first few stay."""
    lines = text.split("\n")
    if len(lines) < 40:
        return text

    shapes = [_shape(line) for line in lines]
    totals = Counter(shapes)
    seen = Counter[str]()
    kept = []
    for line, shape in zip(lines, shapes, strict=True):
        seen[shape] += 1
        if len(line) < 20 or totals[shape] < 10 or seen[shape] <= _LINES_OF_ONE_SHAPE:
            kept.append(line)
    return "\n".join(kept)


def _shape(line: str) -> str:
    """Returns the line without the words that have a digit."""
    return " ".join(word for word in line.split() if not any(map(str.isdigit, word)))


def clauses_of(passage: str) -> list[Clause]:
    """Returns clauses that together cover the passage. Stored vectors go with them, in this order."""
    ends = list(_clause_ends(passage))
    # A list or a log would have dozens. Several of its lines then count as one clause.
    step = max(math.ceil(len(ends) / _MOST_CLAUSES), 1)
    clauses = []
    start = 0
    for first in range(0, len(ends), step):
        group = ends[first : first + step]
        _, sentence_number = group[0]
        end, _ = group[-1]
        clauses.append(Clause(passage[start:end].strip(), start, end, sentence_number))
        start = end
    return clauses


def with_omissions(passage: str, clauses: Sequence[Clause], kept: Sequence[bool]) -> str:
    """Returns the passage with a mark in place of each run of clauses that are not kept."""
    parts: list[str] = []
    for clause, is_kept in zip(clauses, kept, strict=True):
        if is_kept:
            parts.append(passage[clause.start : clause.end])
        elif not parts or parts[-1].strip() != OMISSION:
            parts.append(f" {OMISSION}")
    return "".join(parts).strip()


def _clause_ends(passage: str) -> Iterator[tuple[int, int]]:
    """Yields where each clause ends, and the number of its sentence. A comma ends one only between longer pieces."""
    for number, (start, end) in enumerate(sentence_spans(passage)):
        clause_start = start
        for mark in _CLAUSE_BREAK.matches(passage[start:end]):
            cut = start + mark.end()
            words_before = length_of(passage[clause_start:cut])
            words_after = length_of(passage[cut:end])
            if min(words_before, words_after) >= _FEWEST_CLAUSE_WORDS:
                yield cut, number
                clause_start = cut
        yield end, number
