"""Applies the table of front ends to a request.

Takes a person's words out of what a program has put around them, by its structure and whatever the program.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import jwt

from memlane_config import Settings, SettingsError
from memlane_config.front_ends import FrontEnd, known_front_ends, tag_words
from memlane_config.values import revealed
from memlane_memory.for_proxy.helpers import Pattern
from memlane_proxy.http.call import Call
from memlane_proxy.http.errors import Skip

_CLOCK_SKEW = 60
_LONGEST_ID = 1000
_HEADING = 500
_FENCE = "```"

_OPENING = Pattern(r"(?m)^[ \t]*+(?:(?P<fence>```|~~~)|<(?P<name>[A-Za-z][\w-]{1,60}+)(?: [^<>\n]{0,1000}+)?>)")
_LINE_END = Pattern(r"\G[ \t]*+(?:\r?\n|$|(?=<))")
_WORD = Pattern(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LABELLED_DATA = Pattern(r"(?s)\s*+[^\n]{0,100}(?:\([^\n()]{1,60}\)|metadata):[ \t]*\r?\n```json\r?\n.*?\n```")
_TIME_STAMP = Pattern(r"\s*+\[[^\]\n]{0,40}\d{4}-\d\d-\d\d[ T]\d\d:\d\d[^\]\n]{0,20}\]")
_MOST_SECTIONS = 500


class FrontEnds:
    def __init__(self, settings: Settings) -> None:
        self._rows = [*settings.front_ends, *known_front_ends()]
        self._secret = revealed(settings.front_end_secret)
        self.headers = frozenset(name for row in self._rows for name in row.headers)
        self.user_headers = [row.user_header for row in self._rows if row.user_header]
        self.conversation_headers = [row.conversation_header for row in self._rows if row.conversation_header]
        self._background = [marks for row in self._rows for marks in row.background]
        self._tagged_background = [marks for marks in self._background if any("<" in mark for mark in marks)]
        self._inserted = [marks for row in self._rows for marks in row.inserted]
        self._results = [marks for row in self._rows for marks in row.results]
        try:
            self._user_patterns = [Pattern(each) for row in self._rows for each in row.user_patterns]
        except ValueError as error:
            raise SettingsError(f"A front end's user_patterns has an entry that is {error}.") from None

    def signed_user(self, call: Call) -> str:
        """A token that cannot be checked names nobody, and no weaker source is asked in its place."""
        tokens = (call.single(row.token_header) for row in self._rows if row.token_header)
        if not (token := next(filter(None, tokens), "")):
            return ""
        if not self._secret:
            raise Skip("unchecked-token")
        try:
            return str(jwt.decode(token, self._secret, ["HS256"], {"require": ["sub"]}, leeway=_CLOCK_SKEW)["sub"])
        except jwt.PyJWTError:
            raise Skip("invalid-token") from None

    def is_temporary(self, conversation: str | None) -> bool:
        return bool(conversation and any(conversation.startswith(tuple(row.temporary_prefixes)) for row in self._rows))

    def user_in(self, named: str) -> str:
        found = (pattern.search(named[:_LONGEST_ID]) for pattern in self._user_patterns)
        return next((each[1] for each in found if each and each.lastindex), named)

    def is_background(self, call: Call, system: str) -> bool:
        return any(
            _has_background_header(call, row) or _any_marked(system, row.background_system) for row in self._rows
        )

    def is_machines(self, own_words: str) -> bool:
        """The text is unwrapped first, since a document may hold anything."""
        return _any_marked(own_words, self._background)

    def is_result(self, part: str) -> bool:
        return _any_marked(part[:_HEADING], self._results)

    def own_words(self, parts: Sequence[str]) -> str:
        kept, follows_result = list[str](), False
        for part in parts:
            is_result = self.is_result(part)
            if is_result or follows_result or _any_marked(part, self._inserted):
                kept += filter(None, [speech_in(part)])
            else:
                kept.append(part)
            follows_result = is_result
        text = self._unwrapped("\n".join(kept))
        # A background call may be known by its tags.
        return text if _any_marked(text, self._tagged_background) else without_envelopes(text)

    def _unwrapped(self, text: str) -> str:
        for row in self._rows:
            # With more fences, the document's end cannot be told. The engine then takes all between them for pasted.
            if text.lstrip().startswith(tuple(row.fenced)) and text.count(_FENCE) == 2:
                text = text.rpartition(_FENCE)[2].strip()
            for opening, closing in row.wrappers:
                # A background call may quote a wrapped message. Then its own tag closes after the wrapper has.
                after = text.rpartition(closing)[2]
                if closing in text and _has(text, opening) and not _quoted_in_background(text, after, row.background):
                    text = after.strip()
            for opening, closing in row.additions:
                first, *rest = text.split(opening)
                if rest:
                    kept = (part.partition(closing)[2] if closing in part else opening + part for part in rest)
                    text = (first + "".join(kept)).strip()
        return text


def _has_background_header(call: Call, row: FrontEnd) -> bool:
    task = call.headers.get(row.task_header or "", "").strip()
    kind = call.headers.get(row.class_header or "", "").strip()
    return task[:2] not in ("", "{{") or kind not in ("", *row.own_classes)


def _quoted_in_background(text: str, after: str, background: Sequence[Sequence[str]]) -> bool:
    closings = (f"</{mark[1:]}" for marks in background for mark in marks if mark.startswith("<"))
    return _any_marked(text, background) and any(closing in after for closing in closings)


def _any_marked(text: str, lists: Iterable[Sequence[str]]) -> bool:
    return any(all(_has(text, mark) for mark in marks) for marks in lists)


def _has(text: str, mark: str) -> bool:
    return text.lstrip().startswith(mark[1:]) if mark.startswith("^") else mark in text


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
