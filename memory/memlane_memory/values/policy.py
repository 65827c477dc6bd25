"""A tenant's policy, which says what it wants learnt."""

import math
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool

from memlane_memory.errors import InvalidInput
from memlane_memory.text.lengths import MAX_ID_LENGTH
from memlane_memory.text.patterns import Pattern
from memlane_memory.values.views import ItemType, StoredRole

DEFAULT = "default"
_UNNAMED_PROJECT = "(no directory)"
_NAME = Pattern(r"[\w.-]{1,64}")
_REPEATS = Pattern(r"\{\s*(\d+)")
"""Finds the count of a repeat in a regular expression, such as the 3 of `{3,5}`."""
_MOST_REPEATS = 100_000


def check_policy_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidInput(
            "A policy's name is 1 to 64 letters, digits, dots, hyphens or underscores.", reason="bad_name"
        )


def _usable(source: str) -> str:
    """Validates a regular expression, and returns it."""
    # Compiling writes out nested repeats, and has no time limit.
    repeats = math.prod(max(int(count), 1) for count in _REPEATS.findall(source))
    if repeats > _MOST_REPEATS:
        raise ValueError(f"its counts of repeats multiply to more than {_MOST_REPEATS:,}")
    Pattern(source)
    return source


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


_Author = Literal["user", "assistant", "tool"]
_KeepPattern = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_usable)]
_Space = Annotated[str, Field(max_length=MAX_ID_LENGTH)]


class Policy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    instructions: Annotated[str, Field(max_length=4000), AfterValidator(_encodable)] = ""
    """For the extractor: what to keep, and what to ignore."""
    types: Annotated[tuple[ItemType, ...], Field(min_length=1, max_length=20)] = get_args(ItemType)
    """The types of item that are kept."""
    learn_from: Annotated[tuple[_Author, ...], Field(min_length=1, max_length=20)] = ("user",)
    """Whose words give facts."""
    keep_actions: StrictBool = True
    """Whether a turn keeps the assistant's tool calls, its notes between them, and whether each failed."""
    coding: StrictBool = False
    """Whether the chat is work on code. Memory is then kept by project, with the errors of calls that failed."""
    fiction: StrictBool = False
    """Whether the chat is a story, to be kept apart from the person."""
    keep_patterns: Annotated[tuple[_KeepPattern, ...], Field(max_length=20)] = ()
    """Regular expressions for what looks like a card number or a labelled secret, and is none."""
    speaker_prefixes: StrictBool = False
    """Whether a message that opens with "Name:" was said by that person."""
    read_spaces: Annotated[tuple[_Space, ...], Field(max_length=20)] = ()
    """The user's other spaces that are recalled from too, and not written to. The main one is ""."""

    @property
    def kept(self) -> list[Pattern]:
        """The compiled `keep_patterns`."""
        return list(map(Pattern, self.keep_patterns))

    @property
    def sources(self) -> tuple[StoredRole, ...]:
        """The roles of the messages that a finding may quote. An action alone can give only an event."""
        roles: list[StoredRole] = [*self.learn_from, "action"]
        if self.coding:
            roles.append("assistant")
        return tuple(dict.fromkeys(roles))

    def project_for(self, directory: str) -> str:
        """Returns the project that a working directory stands for, or "" if memory is not kept by project."""
        if not self.coding:
            return ""
        return directory or _UNNAMED_PROJECT
