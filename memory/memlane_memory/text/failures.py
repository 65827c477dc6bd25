"""Reads a tool's result: whether the call failed, what the error was, and whether two errors are the same.

Programs word their errors in English, whatever the language of the chat.
"""

from contextlib import suppress
from dataclasses import dataclass

import orjson

from memlane_memory.text.language import language
from memlane_memory.text.lengths import clipped
from memlane_memory.text.patterns import Pattern

_READ = 6000
"""How many characters of a result are read, from its two ends."""
_LONGEST_JSON = 100_000
_SHORT_RESULT = 300
"""A few lines of up to this many characters tell of a failure if their first sentence plainly does."""
_EDGE_LINES = 4
"""A program reports its own failure within this many lines of the end. Further up, a file may be being shown."""
_NEAR_AN_EDGE = 20
_MOST_LINES = 3
_LONGEST_LINE = 200

_COLOURS = Pattern(r"\x1b\[[\d;]{0,20}[A-Za-z]")
_STATUS = Pattern(r"(?i)\b(?:exit(?:ed)?(?: with)?[ _](?:code|status)|return_?code)\\?\"?[:=]? ?(-?\d{1,3})\b")
_REPORT = Pattern(
    r"(?i)^\W{0,3}(?:(?:[\w.]*(?:error|exception)|fatal|panic)(?:\[\w+\])?:|error (?!\S* ?:?=)|npm (?:err!|error))"
    r"|^traceback \(|(?-i:^\W{0,3}(?:BUILD )?FAIL(?:ED|URE)?\b)|(?<![\w.:])[1-9]\d* (?:failed|errors?)\b"
    r"|\bbuild failed\b|\d\)?: (?:fatal )?error\b|: command not found|^<tool_use_error>"
)
"""A line by which a program says that it has failed."""
_PLAINLY = (
    r"\w*(?:error|exception)|errors|fail(?:s|ed|ure)?|fatal|denied|refused|rejected|could ?n[o']t|unable to|timed out"
    r"|not (?:found|set|permitted|supported|installed|recognized)|no such|no module|does not exist"
    r"|already (?:in use|allocated|exists)|unauthorized|forbidden"
)
_PERHAPS = r"panic(?:ked)?|cannot|can't|unable|invalid|missing|undefined|unknown|unsupported"
_NOT_DENIED = r"(?i)(?<!\b(?:0|no|without) )\b"
_PLAIN_FAILURE = Pattern(rf"{_NOT_DENIED}(?:{_PLAINLY}|(?<=^\W*)(?:{_PERHAPS}))\b")
_TROUBLE = Pattern(rf"{_NOT_DENIED}(?:{_PLAINLY}|{_PERHAPS})\b")
_FROM_A_PROGRAM = Pattern(r"^[\w./-]+(?::\d+)*: \S")
_FRAMING = Pattern(
    r"(?i)^(?:(?:process )?exit(?:ed)?(?: with)? (?:code|status)|chunk id:|wall time|original token count|output:$"
    r"|traceback \(|at \S|file \"|(?:npm )?warn|\W*$|g?make\S* \*\*\*|npm \S+ a complete log|\W*(?:try|run with)\b)"
)
"""A line that tells nothing: an agent's wrapping, a frame of a stack, a warning or general advice."""
_VERDICT = Pattern(
    r"\bFAIL(?:ED|URE)?\b(?! \S+ - )|\b\d+ (?:failed|errors?)\b|^\W*What went wrong"
    r"|^Execution failed for|Build failed with an exception"
)
"""A line that says that something has failed, and not why."""
_WORD = Pattern(r"[\p{L}\p{N}_]{2,}")
_INCIDENTAL = Pattern(r"\S*/|file or directory|\b(?=\w*\d)[0-9a-f]{7,}\b|\b\d[\d.:-]*\w?\b")
"""Folders, ids, times and counts, which differ each time that an error comes."""
_NAMED = Pattern(
    r"""(?<!\w)['"`‘]([\w@.-]{2,60})['"`’]"""
    r"""|\b([A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+)\b|(?:port |:)(\d{4,5})\b(?!:\d)"""
)
"""What an error is about: a name in quotes, a variable or a port."""


def has_failed(result: str, reported: bool | None) -> bool:
    """Returns whether a result tells of a failure. `reported` is what the client said of that, if anything.

    A pipe hides a command's exit status, so a program's own report counts even where all seems well.
    """
    if reported:
        return True
    fields = _fields(result)
    if (
        fields.get("error")
        or fields.get("isError") is True
        or any(fields.get(name) is False for name in ("success", "ok"))
    ):
        return True

    status = _STATUS.search(clipped(result, _SHORT_RESULT * 2))
    if status and int(status[1]):
        return True
    if fields and "output" not in fields:
        return fields.get("status") in ("error", "failed")

    lines = [line[:_LONGEST_LINE] for line in _lines(result)]
    if any(map(_REPORT.search, [*lines[:1], *lines[-_EDGE_LINES:]])):
        return True
    if reported is not None or status:
        return False

    edges = lines if len(lines) <= 2 * _NEAR_AN_EDGE else [*lines[:_NEAR_AN_EDGE], *lines[-_NEAR_AN_EDGE:]]
    telling = [line for line in edges if not _FRAMING.search(line)]
    is_brief = 0 < len(telling) <= _MOST_LINES and len(result) <= _SHORT_RESULT
    if is_brief and _PLAIN_FAILURE.search(telling[0].partition(". ")[0]):
        return True
    return any(map(_REPORT.search, [*telling[:_MOST_LINES], *telling[-_EDGE_LINES:]]))


def error_in(result: str) -> str:
    """Returns the few lines of a result that best tell its error, joined into one."""
    lines = list(dict.fromkeys(line for line in _lines(result) if not _FRAMING.search(line)))
    verdicts = {line for line in lines if _VERDICT.search(line) and not _TROUBLE.search(_VERDICT.sub("", line))}
    details = [line for line in lines if line not in verdicts]
    causes = [line for line in details if _TROUBLE.search(line)]
    if len(causes) > _MOST_LINES:
        # A compiler gives the cause first, and a traceback last.
        causes = [*causes[: _MOST_LINES - 1], causes[-1]]

    first_verdict = next((place for place, line in enumerate(lines) if line in verdicts), len(lines))
    after_verdict = [line for line in lines[first_verdict:] if line not in verdicts]
    # Any other line may be the program's output, which is not to be stored.
    last_complaint = [line for line in details[-1:] if _FROM_A_PROGRAM.match(line)]
    chosen = causes or after_verdict[:_MOST_LINES] or last_complaint or [line for line in lines if line in verdicts][:1]
    return " … ".join(_shortened(line) for line in chosen)


@dataclass(frozen=True)
class Error:
    """The error in a result, ready to be compared with remembered ones."""

    result: str
    words: set[str]
    names: set[str]

    @classmethod
    def of_result(cls, result: str) -> "Error":
        error = error_in(result)
        return cls(clipped(result, _READ), _words(error), _names(error))

    def likeness(self, remembered: str) -> float:
        """Returns how surely it is the remembered error, from 0 to 1. It is 0 if they are about different things."""
        names = _names(remembered)
        if names and self.names and not any(name in self.result for name in names):
            return 0

        words = _words(remembered)
        if not words or not self.words:
            return 0
        in_common = len(words & self.words)
        return (in_common / min(len(words), len(self.words)) + in_common / len(words | self.words)) / 2


def _fields(result: str) -> dict[str, object]:
    """Returns the fields of a result that is a JSON object."""
    if result.startswith("{") and len(result) <= _LONGEST_JSON:
        with suppress(orjson.JSONDecodeError):
            return dict(orjson.loads(result))
    return {}


def _lines(result: str) -> list[str]:
    fields = _fields(result)
    texts = [fields[name] for name in ("output", "stdout", "stderr", "error") if isinstance(fields.get(name), str)]
    text = clipped("\n".join(map(str, texts)) or result, _READ)
    stripped = (line.strip() for line in _COLOURS.sub("", text).splitlines())
    return [line for line in stripped if line]


def _shortened(line: str) -> str:
    """Returns a line without its middle. It is cut between words, so that no part of a secret goes unrecognised."""
    words = line.split()
    if len(line) <= _LONGEST_LINE:
        return " ".join(words)
    head = line[: _LONGEST_LINE // 2].split()[:-1]
    tail = line[-_LONGEST_LINE // 2 :].split()[1:]
    return " ".join([*head, "…", *tail])


def _names(error: str) -> set[str]:
    return {name for groups in _NAMED.findall(error) for name in groups if name}


def _words(error: str) -> set[str]:
    """Returns the words that tell one error from another, without those that any error has."""
    words = _WORD.findall(_TROUBLE.sub(" ", _INCIDENTAL.sub(" ", error.lower())))
    return {*words, *_names(error)} - language("en").common_words
