"""Takes a person's words out of what a program has put around them, by its structure and whatever the program."""

from collections.abc import Iterator
from dataclasses import dataclass

from memlane_config.front_ends import tag_words
from memlane_memory import support

_OPENING = support.Pattern(r"(?m)^[ \t]*+(?:(?P<fence>```|~~~)|<(?P<name>[A-Za-z][\w-]{1,60}+)(?: [^<>\n]{0,1000}+)?>)")
_LINE_END = support.Pattern(r"\G[ \t]*+(?:\r?\n|$|(?=<))")
_WORD = support.Pattern(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LABELLED_DATA = support.Pattern(r"(?s)\s*+[^\n]{0,100}(?:\([^\n()]{1,60}\)|metadata):[ \t]*\r?\n```json\r?\n.*?\n```")
_TIME_STAMP = support.Pattern(r"\s*+\[[^\]\n]{0,40}\d{4}-\d\d-\d\d[ T]\d\d:\d\d[^\]\n]{0,20}\]")
_MOST_SECTIONS = 500


@dataclass(frozen=True)
class _Section:
    """Text in a pair of tags, on lines of its own and outside any code."""

    start: int
    end: int
    words: list[str]
    """Of the tag's name."""
    inside: str

    @property
    def is_machines(self) -> bool:
        return not tag_words().machine.isdisjoint(self.words)

    @property
    def is_speech(self) -> bool:
        return self.words[-1] in tag_words().speech and not self.is_machines


def without_envelopes(text: str) -> str:
    if "```json" in text:
        text = _without_labelled_data(text)
    if "</" not in text or not (sections := list(_sections(text))):
        return text
    # A name of several words is a program's, as HTML has none. But a message that is nothing else may be the person's.
    unknown = [each for each in sections if len(each.words) > 1 and not each.is_machines and not each.is_speech]
    known = [each for each in sections if each.is_machines or each.is_speech]
    return _without(text, [*known, *unknown]) or _without(text, known)


def speech_in(text: str) -> str:
    """What a program's message quotes of the person."""
    return "\n".join(each.inside.strip() for each in _sections(text) if each.is_speech) if "</" in text else ""


def _without(text: str, sections: list[_Section]) -> str:
    kept, at = [], 0
    for section in sorted(sections, key=lambda section: section.start):
        kept += [text[at : section.start], section.inside.strip() if section.is_speech else ""]
        at = section.end
    return "".join([*kept, text[at:]]).strip() if sections else text


def _sections(text: str) -> Iterator[_Section]:
    at, unclosed = 0, set[str]()
    for _ in range(_MOST_SECTIONS):
        if not (opening := _OPENING.search(text, at)):
            return
        closing, at = opening["fence"] or f"</{opening['name']}>", opening.end()
        if closing in unclosed or (close := text.find(closing, at)) < 0:
            unclosed.add(closing)
        elif opening["fence"]:
            at = close + len(closing)
        elif _LINE_END.search(text, end := close + len(closing)):
            yield _Section(
                opening.start(), end, [word.lower() for word in _WORD.findall(opening["name"])], text[at:close]
            )
            at = end


def _without_labelled_data(text: str) -> str:
    """A label and fenced JSON, once or more above the words, and the time stamp that then follows."""
    rest = text
    for _ in range(_MOST_SECTIONS):
        if not (data := _LABELLED_DATA.match(rest)):
            break
        rest = rest[data.end() :]
    if len(rest) == len(text) or not rest.strip():
        return text
    return rest[stamp.end() if (stamp := _TIME_STAMP.match(rest)) else 0 :].strip()
