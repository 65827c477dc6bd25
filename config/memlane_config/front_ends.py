"""How a front end names its users, and which of its text is not theirs. front_ends.toml holds the known ones."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

Header = Annotated[str, StringConstraints(to_lower=True, pattern=r"^[\w-]+$")]
Mark = Annotated[str, Field(min_length=2)]
Regex = Annotated[str, Field(min_length=3)]
Marks = Annotated[list[Mark], Field(min_length=1)]


class FrontEnd(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    name: str
    """For the reader."""
    user_header: Header | None = None
    """Holds the user's id."""
    token_header: Header | None = None
    """Holds an HS256 JWT whose `sub` is the user's id. It is checked with `front_end_secret`."""
    conversation_header: Header | None = None
    """Holds the conversation's id."""
    task_header: Header | None = None
    """Has a value only on background calls."""
    class_header: Header | None = None
    """Says what kind of call this is."""
    own_classes: list[Mark] = []
    """Its values for the user's own turns. Any other marks a background call."""
    user_patterns: list[Regex] = []
    """For a user id in the body that also names a session: the first group of the first that matches is the user."""
    coding_headers: dict[Header, Mark] = {}
    """A request is a coding agent's if one of these headers begins so. Its default policy is then `coding`."""
    coding_marks: list[Marks] = []
    """The same, if the system prompt or the text that the front end adds has every mark of one list."""
    directory_patterns: list[Regex] = []
    """The first group of one that matches such text is the working directory, which names the project."""
    thread_header: Header | None = None
    """Holds the conversation's id in that coding agent's requests. The provider gets it too."""
    temporary_prefixes: list[Mark] = []
    """Conversation ids that begin so get no recall and teach nothing."""
    background: list[Marks] = []
    """A message is a background call if it has every mark of one list. A mark that begins with `^` must open it."""
    background_system: list[Marks] = []
    """The same for the system prompt."""
    inserted: list[Marks] = []
    """A text part of a message that has such marks is the front end's own. A message of one string is one part."""
    results: list[Marks] = []
    """The same, and so is the part after it. They count as a tool's result."""
    wrappers: list[tuple[Mark, Mark]] = []
    """If a message has the first mark, the user's words are what follows the last of the second."""
    fenced: list[Mark] = []
    """If a message opens with such a mark and has one fenced block, the user's words are what follows that."""
    additions: list[tuple[Mark, Mark]] = []
    """Text from the first mark to the second is the front end's own."""

    @property
    def headers(self) -> list[str]:
        """Returns the names of the headers that this front end uses."""
        names = (self.user_header, self.token_header, self.conversation_header, self.task_header, self.class_header)
        return [name for name in names if name]


class TagWords(BaseModel):
    """The words in a tag's name that tell whether the text in it is a program's or a person's."""

    machine: frozenset[str]
    speech: frozenset[str]


@cache
def known_front_ends() -> list[FrontEnd]:
    return [FrontEnd(**row) for row in _table()["front_ends"]]


@cache
def tag_words() -> TagWords:
    return TagWords(**_table()["tag_words"])


def _table() -> dict[str, Any]:
    text = files(__package__).joinpath("front_ends.toml").read_text(encoding="utf-8")
    return tomllib.loads(text)
