"""The one LLM call that distils a batch of turns: what the model is shown, and what it must answer."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, get_args

from memlane_memory.memories.persona.answers import strict_object
from memlane_memory.memories.persona.statements import own_statements
from memlane_memory.store.items import Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.text.language import Cue, language_of
from memlane_memory.text.markup import inert
from memlane_memory.text.sentences import answered_question
from memlane_memory.text.tokens import count_tokens
from memlane_memory.views import ItemType

KNOWN_IDS = "ABCDEF"
NOTHING = "none"
_MOST_DEMANDED = 6
_TOKENS_A_FINDING = 60
_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}
_FINDING = strict_object(
    line=_NUMBER,
    subject=_TEXT,
    predicate=_TEXT,
    object=_TEXT,
    fact=_TEXT,
    type=_TEXT | {"enum": [*get_args(ItemType), NOTHING]},
    importance=_NUMBER,
    lasts=_TEXT | {"enum": ["always", "weeks", "days"]},
    action=_TEXT | {"enum": ["add", "ignore", "update"]},
    id=_TEXT,
)


@dataclass(frozen=True)
class Statement:
    """A span of the user's own words. The model sees nothing else of a turn, so it can learn nothing else."""

    message: StoredMessage
    quote: str
    question: str = ""
    """What the assistant asked, if the quote is a short answer to it."""

    def __str__(self) -> str:
        return f"(Asked: {self.question}) {self.quote}" if self.question else self.quote


def lines_of(message: StoredMessage, before: StoredMessage | None) -> list[Statement]:
    question = answered_question(message.content, before.content) if before and before.role == "assistant" else ""
    if question:
        return [] if language_of(question).has("offer", question) else [Statement(message, message.content, question)]
    language = language_of(message.content)
    statements = own_statements(message.content)
    orders = [each for each in statements if language.has("task", each) and not language.has("first_person", each)]
    return [Statement(message, statement) for statement in statements if statement not in orders]


def schema(lines: Sequence[Statement]) -> dict[str, Any]:
    """Small models skip lines. So each line that speaks of the user must be answered, if only with `none`."""
    cues: tuple[Cue, ...] = ("first_person", "change")
    least = sum(any(language_of(line.quote).has(cue, line.quote) for cue in cues) for line in lines)
    return strict_object(
        findings={"type": "array", "items": _FINDING, "minItems": min(least, _MOST_DEMANDED)}, topic=_TEXT
    )


def prompt(lines: Sequence[Statement], known: Sequence[Item], unwanted: Sequence[str] = ()) -> list[dict[str, str]]:
    question = _question([item.text for item in known], [str(line) for line in lines])
    if unwanted:
        question["content"] += f"\n\nThis user wants no findings about: {', '.join(unwanted)}."
    return [*_opening(), question]


def estimated_tokens(messages: int, characters: int, batch: int) -> int:
    """If every message tells something."""
    opening = count_tokens("\n".join(part["content"] for part in _opening()))
    return math.ceil(messages / batch) * (opening + _TOKENS_A_FINDING * (batch + 1)) + characters // 4


def prompt_file(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def numbered(texts: Sequence[str]) -> str:
    return "\n".join(f"{number}. {_one_line(text)}" for number, text in enumerate(texts, 1))


def _one_line(text: str) -> str:
    return " ".join(inert(text).split())


@cache
def _opening() -> list[dict[str, str]]:
    """The same in every call, so that providers can cache it. Small models follow examples better than rules."""
    messages = [{"role": "system", "content": prompt_file("extraction.txt")}]
    for example in json.loads(prompt_file("extraction_examples.json")):
        answer = json.dumps(example["answer"], ensure_ascii=False, separators=(",", ":"))
        messages += [_question(example["known"], example["lines"]), {"role": "assistant", "content": answer}]
    return messages


def _question(known: Sequence[str], lines: Sequence[str]) -> dict[str, str]:
    # Known facts have letters and share a line. Listed like the new lines, small models extract them again.
    lettered = " ".join(f"[{letter}] {_one_line(text)}" for letter, text in zip(KNOWN_IDS, known, strict=False))
    return {"role": "user", "content": f"KNOWN: {lettered or 'nothing'}\n\nNEW LINES:\n{numbered(lines)}"}
