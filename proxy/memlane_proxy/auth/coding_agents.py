"""Recognises a coding agent's request, and reads which project it works in."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath, PureWindowsPath

from memlane_config import SettingsError
from memlane_config.front_ends import FrontEnd
from memlane_memory.for_proxy.helpers import MAX_ID_LENGTH, Pattern, digest
from memlane_proxy.http.call import Call

_READ = 200_000
"""How many characters of each text are searched."""
_WINDOWS = Pattern(r"[A-Za-z]:[\\/]|\\\\")


@dataclass(frozen=True)
class Workplace:
    is_coding_agent: bool = False
    project: str = ""
    first_project: str = ""
    """The project in which the conversation began."""
    thread: str | None = None


class CodingAgents:
    def __init__(self, rows: Sequence[FrontEnd]) -> None:
        self._rows = [row for row in rows if row.coding_headers or row.coding_marks]
        try:
            self._patterns = {source: Pattern(source) for row in rows for source in row.directory_patterns}
        except ValueError as error:
            raise SettingsError(f"A front end's directory_patterns has an entry that is {error}.") from None

    def workplace(self, call: Call, system: str, envelopes: Sequence[str], *, names_a_policy: bool) -> Workplace:
        """Returns where a request works. `envelopes` are the texts that a front end put around the user's words.

        The system prompt's directory counts first, and then that of the latest envelope. Another program's is read
        only if the request names a policy, which may be one for coding.
        """
        system = system[:_READ]
        envelopes = [text[:_READ] for text in envelopes]
        agent = self._agent(call, system, envelopes)
        if not agent and not names_a_policy:
            return Workplace()

        # A project's own files may speak of a working directory in another agent's words.
        sources = agent.directory_patterns if agent else self._patterns
        patterns = [self._patterns[source] for source in sources]
        thread = call.single(agent.thread_header) if agent and agent.thread_header else ""
        is_usable = 0 < len(thread) <= MAX_ID_LENGTH and thread.isprintable()
        return Workplace(
            is_coding_agent=bool(agent),
            project=_project_in([system, *reversed(envelopes)], patterns),
            first_project=_project_in([system, *envelopes], patterns),
            thread=thread if is_usable else None,
        )

    def _agent(self, call: Call, system: str, envelopes: Sequence[str]) -> FrontEnd | None:
        """Returns the row of the agent that sent a request: by its headers, its system prompt or its envelopes."""
        for row in self._rows:
            if any(call.headers.get(name, "").startswith(start) for name, start in row.coding_headers.items()):
                return row
        for text in (system, *envelopes):
            for row in self._rows:
                if any(all(mark in text for mark in marks) for marks in row.coding_marks):
                    return row
        return None


def _project_in(texts: Sequence[str], patterns: Sequence[Pattern]) -> str:
    matches = (pattern.search(text) for text in texts for pattern in patterns)
    return project_named(next((match[1] for match in matches if match and match.lastindex), ""))


def project_named(directory: str) -> str:
    """Returns a directory in one spelling, whichever agent reports it. One that is unfit as an id ends in its hash."""
    directory = directory.strip()
    if not directory:
        return ""

    if _WINDOWS.match(directory):
        name = PureWindowsPath(directory.lower()).as_posix()
    else:
        name = PurePosixPath(directory).as_posix()
    if len(name) <= MAX_ID_LENGTH and name.isprintable():
        return name
    printable = "".join(filter(str.isprintable, name))
    return f"{printable[: MAX_ID_LENGTH // 2]}…{digest(name)}"
