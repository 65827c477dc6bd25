"""Finds what worked after a call that failed, with no LLM.

A fix is read from the order of a session's actions each time that it is needed. It is never stored, so it cannot
outlive an erased action, and it may come a turn later than its failure.
"""

from collections.abc import Iterator

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.text.actions import ActionText
from memlane_memory.text.commands import only_looks, words_in
from memlane_memory.text.patterns import Pattern

_LOOK_AHEAD = 30
"""How many passages after a failure are searched."""
_SAME_JOB = 0.5
"""The share of a failed command's words that a later one must have, to be another try at it."""
_MOST_PREPARATIONS = 2
_SOON = 5
"""Without another try, a command counts as the fix only if it is within so many actions of the failure."""

_FILE_ARGUMENT = Pattern(r"\b(?:file_?path|path|pattern): |\*\*\* Begin Patch")


def fix_for(snapshot: Snapshot, failure_row: int) -> list[int]:
    """Returns the rows of the actions that got past a failure, in order. It is empty if there is nothing to learn."""
    return snapshot.passages.derived(("fix", failure_row), lambda: _fix_for(snapshot, failure_row))


def _fix_for(snapshot: Snapshot, failure_row: int) -> list[int]:
    failure = ActionText.read(snapshot.passages["text"][failure_row])
    later = list(_actions_after(snapshot, failure_row))
    worked = [(row, action) for row, action in later if action.outcome == "worked" and action.tool == failure.tool]
    if not failure.command:
        # A file that was not found, or an edit that did not apply, says nothing of the next time.
        if _FILE_ARGUMENT.search(failure.call):
            return []
        return [row for row, action in worked[:1] if action.call != failure.call]
    if only_looks(failure.command):
        return []

    words = words_in(failure.command)
    commands = [(row, action.command) for row, action in worked if not only_looks(action.command)]
    shares = [len(words & words_in(command)) / max(len(words), 1) for _, command in commands]
    if max(shares, default=0) >= _SAME_JOB:
        place = shares.index(max(shares))
        row, command = commands[place]
        preparations = [
            earlier for (earlier, _), share in zip(commands[:place], shares, strict=False) if share < _SAME_JOB
        ]
        # If the same command works after nothing but edits, the fault was in the code.
        is_the_same = not preparations and words_in(command) == words
        return [] if is_the_same else [*preparations[-_MOST_PREPARATIONS:], row]

    soon = {row for row, _ in later[:_SOON]}
    return [row for row, _ in commands[:1] if row in soon]


def _actions_after(snapshot: Snapshot, row: int) -> Iterator[tuple[int, ActionText]]:
    layout = snapshot.layout
    passages = snapshot.passages
    start = layout.place.item(row) + 1
    for later in layout.order[start : start + _LOOK_AHEAD].tolist():
        if layout.session[later] != layout.session[row] or passages["project"][later] != passages["project"][row]:
            return
        if snapshot.is_action[later]:
            yield later, ActionText.read(passages["text"][later])
