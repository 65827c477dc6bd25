"""The one LLM call that distils a batch of turns: what the model is told, and what it must answer."""

import math
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any, Literal, TypeAlias, get_args

from memlane_memory.memories.persona.answers import strict_object
from memlane_memory.memories.persona.transcript import Transcript
from memlane_memory.policy import Policy
from memlane_memory.text.tokens import count_tokens
from memlane_memory.views import ItemType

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


def prompt(transcript: Transcript, policy: Policy, unwanted: Sequence[str] = ()) -> list[dict[str, str]]:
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
