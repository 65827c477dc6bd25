"""A batch of turns as the extractor reads it.

The one LLM call that distils a batch of turns: what the model is told, and what it must answer.

Reads JSON out of what a chat model answered, however it was wrapped.
"""

import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import groupby
from typing import Any, Literal, TypeAlias, get_args

from propcache import cached_property

from memlane_memory.errors import ExtractionError
from memlane_memory.store.items import Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.text.dates import with_weekday
from memlane_memory.text.lengths import clipped
from memlane_memory.text.markup import one_line, speaker_label
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.quotes import Quotable
from memlane_memory.text.reasoning import after_any_reasoning
from memlane_memory.text.sentences import length_of, without_repeated_lines
from memlane_memory.text.tokens import count_tokens
from memlane_memory.values.policy import Policy
from memlane_memory.values.views import ItemType


def strict_object(**properties: object) -> dict[str, Any]:
    """A JSON schema in the form that OpenAI's strict mode asks for."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


LONGEST_SHOWN = 5000
_LONGEST_CONTEXT = 800
_LONGEST_THINNED = 40_000
_LONGEST_FACT = 300
_LONGEST_ANSWER = 25
"""In words."""
_QUESTION_MARK = Pattern("[?？؟]|[吗嗎呢か][。！]?$")

Action: TypeAlias = Literal["add", "ignore", "update", "end", "forget"]
DAYS = {"days": 7, "weeks": 30, "months": 180}
"""By the value of `lasts`."""

_TOKENS_A_TURN = 300
_TEXT = {"type": "string"}
_FINDING = strict_object(
    quote=_TEXT,
    fact=_TEXT,
    action=_TEXT | {"enum": list(get_args(Action))},
    id=_TEXT,
    subject=_TEXT,
    predicate=_TEXT,
    object=_TEXT,
    type=_TEXT | {"enum": list(get_args(ItemType))},
    importance={"type": "integer"},
    lasts=_TEXT | {"enum": ["always", *DAYS]},
    date=_TEXT,
    private={"type": "boolean"},
    cues={"type": "array", "items": _TEXT},
)
SCHEMA: dict[str, Any] = strict_object(
    findings={"type": "array", "items": _FINDING},
    quoted={"type": "array", "items": strict_object(first=_TEXT, last=_TEXT)},
    topic=_TEXT,
    summary=_TEXT,
    earlier={"type": "array", "items": strict_object(topic=_TEXT, summary=_TEXT)},
)

_START = Pattern(r"\{(?=\s*[\"}])|\[(?=\s*[{\]])")
_FENCE = Pattern(r"(?m)^[ \t]*+```|```\w*+[ \t]*+$")
_DIGITS = Pattern(r"\d{1,6}")
_LONGEST = 200_000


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
class BatchText:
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
    ) -> "BatchText":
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


def prompt(transcript: BatchText, policy: Policy, unwanted: Sequence[str] = ()) -> list[dict[str, str]]:
    """Only the operator's words join the instructions. What varies comes last, so that providers can cache the rest."""
    told = [prompt_file("extraction.txt").replace("{speakers}", " or ".join(map(str.title, policy.learn_from)))]
    if transcript.is_group:
        told.append(
            "This is a group. Each message and known fact has its speaker's name in brackets. Give that name as the "
            "subject of what they tell of themselves. One speaker's words never update or repeat another's fact."
        )
    if policy.fiction:
        told.append('This chat is a story. Keep the facts of the story; "user" is the character whom the user plays.')
    if set(policy.types) != set(get_args(ItemType)):
        told.append(f"Only findings of these types are wanted: {', '.join(policy.types)}.")
    if policy.instructions:
        told.append(f"The operator of this assistant decides what is worth keeping, and says:\n{policy.instructions}")
    if unwanted:
        told.append(f"This user wants no finding, topic or summary to tell of: {', '.join(unwanted)}.")
    return [{"role": "system", "content": "\n".join(told)}, {"role": "user", "content": transcript.text}]


def estimated_tokens(messages: int, characters: int, batch: int) -> int:
    """If every message tells something."""
    opening = count_tokens(prompt_file("extraction.txt"))
    return math.ceil(messages / batch) * opening + _TOKENS_A_TURN * messages + characters // 4


@cache
def prompt_file(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def read_answer(text: str, key: str) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The objects listed under `key`, and the whole answer. An unreadable answer is an error, never an empty list."""
    text = after_any_reasoning(text)[:_LONGEST]
    if not text.strip():
        raise ExtractionError("The model's answer is empty.")
    # A fence in the middle of a line may be inside a quote.
    fence = _FENCE.search(text)
    start = _START.search(text, fence.start() if fence else 0) or _START.search(text)
    if not start:
        raise ExtractionError("The model's answer holds no JSON.")
    try:
        value, _ = json.JSONDecoder(strict=False).raw_decode(text, start.start())
    except (ValueError, RecursionError):
        raise ExtractionError("The model's JSON is malformed or cut short.") from None
    answer = {key: value} if isinstance(value, list) else value
    if not isinstance(answer.get(key), list) or not all(isinstance(entry, dict) for entry in answer[key]):
        raise ExtractionError(f'The model\'s JSON has no list of objects under "{key}".')
    return answer[key], answer


def text_field(entry: dict[str, Any], name: str, longest: int = 300) -> str:
    """On one line. Empty if it is missing, too long, or not text."""
    value = entry.get(name)
    text = " ".join(str(value).split()) if isinstance(value, str | int | float) else ""
    return text.encode(errors="replace").decode() if len(text) <= longest else ""


def number_field(entry: dict[str, Any], name: str) -> int | None:
    digits = _DIGITS.search(text_field(entry, name))
    return int(digits[0]) if digits else None
