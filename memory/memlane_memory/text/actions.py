"""The text in which an action is stored: the assistant's note, the call, and its outcome, each on one line.

Note: The port may be taken.
Called Bash(command: docker compose up)
Failed: port 5432 is already allocated
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from memlane_memory.text.commands import only_looks
from memlane_memory.text.failures import error_in, has_failed
from memlane_memory.text.lengths import clipped
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.reasoning import without_reasoning
from memlane_memory.text.secrets import without_credentials, without_secret_fields

_NOTE = "Note: "
_CALL = "Called "
_WORKED = "Worked."
_FAILED = "Failed"
_BETWEEN = " · "
"""It stands between arguments, and is rare in them."""

_READ = 4000
"""How many characters of a text are searched for secrets. That is far more than is kept."""
_LONGEST_RESULT = 30_000
_LONGEST_NOTE = 240
_LONGEST_NAME = 64
_LONGEST_CALL = 480
_LONGEST_VALUE = 320
_LONGEST_BODY = 80
"""The most characters of an argument that has several lines, such as a file's content. A command is exempt."""
_MOST_ARGUMENTS = 20

_COMMAND_NAMES = ("command", "cmd", "commands")
_BYTES = Pattern(r"data:[\w/+.-]{1,80};base64,\S*|(?=[\w+/-]{0,60}\d)[A-Za-z0-9+/_-]{200,}=*")
_ARGUMENT_NAME = Pattern(rf"(?:^|{_BETWEEN})[\w-]+: ")
_COMMAND = Pattern(rf"\b(?:{'|'.join(_COMMAND_NAMES)})\"?: ?\"?(.*?)(?:{_BETWEEN}|\"(?:, ?\"?\w+\"?:| ?\}})|\)$)")


@dataclass(frozen=True)
class ActionText:
    call: str
    """The tool's name, with the arguments in brackets."""
    note: str = ""
    outcome: Literal["worked", "failed", ""] = ""
    """It is empty until the tool has answered."""
    error: str = ""

    @classmethod
    def of(cls, name: str, arguments: str, note: str, kept: Sequence[Pattern]) -> "ActionText":
        """Returns a call without its secrets, and bounded in size."""
        if not name:
            return cls("")
        listed = _BETWEEN.join(_arguments(arguments, kept))
        call = f"{_cleaned(name, _LONGEST_NAME, kept)}({_cut(listed, _LONGEST_CALL)})"
        return cls(call, _cleaned(without_reasoning(note), _LONGEST_NOTE, kept))

    @classmethod
    def read(cls, text: str) -> "ActionText":
        """Reads a stored action. An erasure may have cut any part out of it."""
        call = note = error = ""
        outcome: Literal["worked", "failed", ""] = ""
        for line in text.split("\n"):
            if line.startswith(_CALL):
                call = line.removeprefix(_CALL)
            elif line.startswith(_NOTE):
                note = line.removeprefix(_NOTE)
            elif line.startswith(_FAILED):
                outcome = "failed"
                error = line.removeprefix(_FAILED).lstrip(":. ")
            elif line == _WORKED:
                outcome = "worked"
        return cls(call, note, outcome, error)

    def answered(
        self, result: str | None, reported: bool | None, kept: Sequence[Pattern], *, with_error: bool
    ) -> "ActionText":
        """Returns the action with the outcome that a result tells. `reported` is whether the client says it failed."""
        if result is None and reported is None:
            return self
        result = result or ""
        if not has_failed(result, reported):
            return ActionText(self.call, self.note, "worked")
        error = ""
        # What such a command prints is a file or a listing, even if it exits with an error.
        if with_error and not (self.command and only_looks(self.command)):
            error = error_in(without_credentials(clipped(result, _LONGEST_RESULT), kept))
        return ActionText(self.call, self.note, "failed", error)

    @property
    def tool(self) -> str:
        return self.call.partition("(")[0]

    @property
    def command(self) -> str:
        """The command line, if the call ran one."""
        match = _COMMAND.search(self.call)
        return match[1] if match else ""

    @property
    def own_words(self) -> str:
        """The note, the arguments' values and the error, without the words that every action has."""
        values = _ARGUMENT_NAME.sub(" ", self.call.partition("(")[2])
        return " ".join([self.note, values, self.error])

    @property
    def outcome_line(self) -> str:
        if self.outcome == "failed":
            return f"{_FAILED}: {self.error}" if self.error else f"{_FAILED}."
        return _WORKED if self.outcome else ""

    @property
    def text(self) -> str:
        lines = [self.note and _NOTE + self.note, _CALL + self.call, self.outcome_line]
        return "\n".join(filter(None, lines))


def _arguments(arguments: str, kept: Sequence[Pattern]) -> list[str]:
    """Returns each argument as its name and value. Text that is no JSON object counts as one argument."""
    fields = None
    with suppress(ValueError, RecursionError):
        fields = without_secret_fields(json.loads(arguments))
    if not isinstance(fields, dict):
        return [_cleaned(arguments, _LONGEST_CALL, kept)]

    listed = []
    for name, value in list(fields.items())[:_MOST_ARGUMENTS]:
        is_command = name in _COMMAND_NAMES
        if is_command and isinstance(value, list):
            text = " ".join(map(str, value))
        elif isinstance(value, str):
            text = value
        else:
            text = json.dumps(value, ensure_ascii=False)
        longest = _LONGEST_BODY if "\n" in text and not is_command else _LONGEST_VALUE
        listed.append(_cleaned(f"{name}: {text}", longest, kept))
    return listed


def _cleaned(text: str, longest: int, kept: Sequence[Pattern]) -> str:
    """Returns the start of a text on one line, without secrets or the bytes of a file."""
    safe = without_credentials(_BYTES.sub("[data]", text[:_READ]), kept)
    lines = (" ".join(line.split()) for line in safe.splitlines())
    return _cut(" ⏎ ".join(filter(None, lines)), longest)


def _cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 1]}…"
