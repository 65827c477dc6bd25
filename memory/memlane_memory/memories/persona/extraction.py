"""The one LLM call that distils a batch of turns: what the model is shown, and what it must answer.

`BatchText` writes out the turns, `prompt` adds the instructions, and `SCHEMA` describes the answer. `read_answer` reads
the JSON out of that answer, however the model wrapped it.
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
from memlane_memory.values.views import ItemType, Repeats

LONGEST_SHOWN = 5000
"""The most characters that the model is shown of a new message."""
_LONGEST_CONTEXT = 800
"""The most characters that it is shown of a message that is only context."""
_LONGEST_THINNED = 40_000
"""A message is clipped to this many characters before its repeated lines are dropped."""
_LONGEST_FACT = 300
_LONGEST_MODEL_ANSWER = 200_000
_TOKENS_A_TURN = 350
_SHORT_ANSWER_WORDS = 25

_JSON_START = Pattern(r"\{(?=\s*[\"}])|\[(?=\s*[{\]])")
_FENCE = Pattern(r"(?m)^[ \t]*+```|```\w*+[ \t]*+$")
_DIGITS = Pattern(r"\d{1,6}")
_QUESTION_MARK = Pattern("[?？؟]|[吗嗎呢か][。！]?$")

Action: TypeAlias = Literal["add", "ignore", "update", "end", "forget"]
DAYS = {"days": 7, "weeks": 30, "months": 180}
"""How many days a fact holds, by the value of its `lasts` field."""


def strict_object(**properties: object) -> dict[str, Any]:
    """Returns the JSON schema of an object, in the form that OpenAI's strict mode asks for."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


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
    until=_TEXT,
    repeats=_TEXT | {"enum": ["never", *get_args(Repeats)]},
    list=_TEXT,
    amount={"type": "number"},
    unit=_TEXT,
    private={"type": "boolean"},
    cues={"type": "array", "items": _TEXT},
)
SCHEMA: dict[str, Any] = strict_object(
    findings={"type": "array", "items": _FINDING},
    quoted={"type": "array", "items": strict_object(first=_TEXT, last=_TEXT)},
    same_lists={"type": "array", "items": strict_object(keep=_TEXT, merge=_TEXT)},
    topic=_TEXT,
    summary=_TEXT,
    earlier={"type": "array", "items": strict_object(topic=_TEXT, summary=_TEXT)},
)


@dataclass(frozen=True, eq=False)
class Line:
    """One message as the model is shown it."""

    message: StoredMessage
    words: Quotable
    """The part of the message that is shown."""
    new: bool
    """Whether the message is to be learnt from. If not, it is only context."""

    @classmethod
    def of(cls, message: StoredMessage, new: bool) -> "Line":
        thinned = without_repeated_lines(clipped(message.content, _LONGEST_THINNED))
        longest = LONGEST_SHOWN if new else _LONGEST_CONTEXT
        return cls(message, Quotable(clipped(thinned, longest)), new)


@dataclass(frozen=True)
class BatchText:
    """A batch of turns as the extractor reads it, with the known facts and topics."""

    conversations: Mapping[int, Sequence[Line]]
    """The lines of each conversation, by its id. The one that was spoken in last comes last."""
    summaries: Mapping[int, str]
    known: Mapping[str, Item]
    """The known facts, by the id that the model is shown. It can name no others."""
    topics: Sequence[str]
    not_by_user: Set[int] = frozenset()
    """The ids of the assistant's and the tools' messages, if facts are learnt from them."""
    lists: Sequence[str] = ()

    @classmethod
    def of(
        cls,
        said: Iterable[StoredMessage],
        new: Collection[int],
        summaries: Mapping[int, str] | None = None,
        known: Sequence[Item] = (),
        topics: Sequence[str] = (),
        not_by_user: Set[int] = frozenset(),
        lists: Sequence[str] = (),
    ) -> "BatchText":
        conversations: dict[int, list[Line]] = {}
        for message in sorted(said, key=lambda message: message.id):
            # Taking the conversation out and putting it back moves it to the end.
            earlier = conversations.pop(message.conversation_id, [])
            conversations[message.conversation_id] = [*earlier, Line.of(message, message.id in new)]
        by_name = {f"F{number}": item for number, item in enumerate(known, 1)}
        return cls(conversations, summaries or {}, by_name, topics, not_by_user, lists)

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
        is_short = length_of(line.words.text) <= _SHORT_ANSWER_WORDS
        return asked if is_short and _QUESTION_MARK.search(asked) else ""

    @cached_property
    def is_group(self) -> bool:
        names = [line.message.name for line in self.lines if line.message.role == "user"]
        names += [item.speaker for item in self.known.values()]
        return len({name.casefold() for name in names if name}) > 1

    def _speaker_prefix(self, item: Item) -> str:
        if item.speaker and self.is_group:
            return f"({speaker_label(item.speaker, 'user')}) "
        return ""

    @cached_property
    def text(self) -> str:
        """The batch as the model is shown it.

        No remembered text can begin a line, so none can pose as a known fact or as another speaker.
        """
        parts = ["KNOWN:" if self.known else "KNOWN: nothing"]
        for name, item in self.known.items():
            # Only its day tells a payment from others like it.
            day = f" ({item.day})" if item.list and (item.date or item.amount is not None) else ""
            parts.append(f"[{name}] {self._speaker_prefix(item)}{one_line(item.text[:_LONGEST_FACT])}{day}")
        if self.lists:
            parts.append(f"LISTS: {'; '.join(map(one_line, self.lists))}")
        if self.topics:
            parts.append(f"TOPICS: {'; '.join(map(one_line, self.topics))}")

        for conversation_id, lines in self.conversations.items():
            parts.append("\nCONVERSATION")
            summary = self.summaries.get(conversation_id)
            if summary:
                parts.append(f"Summary so far: {one_line(summary)}")
            parts += _written(lines)
        return "\n".join(parts)


def _written(lines: Sequence[Line]) -> Iterator[str]:
    """Yields a line of the prompt for each message, and a date line before each day's messages."""
    for day, lines_of_day in groupby(lines, lambda line: line.message.day):
        yield f"Date: {with_weekday(day)}"
        for line in lines_of_day:
            message = line.message
            label = message.role.title()
            if message.name:
                label += f" ({speaker_label(message.name, message.role)})"
            if line is lines[0] and not line.new:
                label += " (earlier)"
            yield f"{label}: {one_line(line.words.text)}"


def prompt(transcript: BatchText, policy: Policy, unwanted: Sequence[str] = ()) -> list[dict[str, str]]:
    """Returns the messages for the extractor.

    Only the operator's words join the instructions. What varies comes last, so that providers can cache the rest.
    """
    speakers = " or ".join(map(str.title, policy.learn_from))
    rules = [prompt_file("extraction.txt").replace("{speakers}", speakers)]
    if transcript.is_group:
        rules.append(
            "This is a group. Each message and known fact has its speaker's name in brackets. Give that name as the "
            "subject of what they tell of themselves. One speaker's words never update or repeat another's fact."
        )
    if policy.coding:
        rules.append(prompt_file("coding.txt").strip())
    elif any(line.message.role == "action" for line in transcript.lines):
        rules.append(prompt_file("actions.txt").strip())
    if policy.fiction:
        rules.append('This chat is a story. Keep the facts of the story; "user" is the character whom the user plays.')
    if set(policy.types) != set(get_args(ItemType)):
        rules.append(f"Only findings of these types are wanted: {', '.join(policy.types)}.")
    if policy.instructions:
        rules.append(f"The operator of this assistant decides what is worth keeping, and says:\n{policy.instructions}")
    if unwanted:
        rules.append(f"This user wants no finding, topic or summary to tell of: {', '.join(unwanted)}.")
    return [{"role": "system", "content": "\n".join(rules)}, {"role": "user", "content": transcript.text}]


def estimated_tokens(messages: int, characters: int, batch: int) -> int:
    """Estimates the tokens that distilling these messages takes, if every one of them tells something."""
    prompt_tokens = count_tokens(prompt_file("extraction.txt"))
    calls = math.ceil(messages / batch)
    return calls * prompt_tokens + _TOKENS_A_TURN * messages + characters // 4


@cache
def prompt_file(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def read_answer(text: str, key: str) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Returns the objects listed under `key`, and the whole answer.

    An unreadable answer raises ExtractionError, and is never taken for an empty list.
    """
    text = after_any_reasoning(text)[:_LONGEST_MODEL_ANSWER]
    if not text.strip():
        raise ExtractionError("The model's answer is empty.")

    # A fence in the middle of a line may be inside a quote.
    fence = _FENCE.search(text)
    start = _JSON_START.search(text, fence.start() if fence else 0) or _JSON_START.search(text)
    if not start:
        raise ExtractionError("The model's answer holds no JSON.")
    try:
        value, _ = json.JSONDecoder(strict=False).raw_decode(text, start.start())
    except (ValueError, RecursionError):
        raise ExtractionError("The model's JSON is malformed or cut short.") from None

    answer = {key: value} if isinstance(value, list) else value
    entries = answer.get(key)
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ExtractionError(f'The model\'s JSON has no list of objects under "{key}".')
    return entries, answer


def text_field(entry: dict[str, Any], name: str, longest: int = 300) -> str:
    """Returns a field's text on one line, or "" if it is missing, too long, or neither text nor a number."""
    value = entry.get(name)
    if not isinstance(value, str | int | float):
        return ""
    text = " ".join(str(value).split())
    if len(text) > longest:
        return ""
    return text.encode(errors="replace").decode()


def number_field(entry: dict[str, Any], name: str) -> int | None:
    digits = _DIGITS.search(text_field(entry, name))
    return int(digits[0]) if digits else None
