"""Finds the user's turn among a request's messages."""

from collections.abc import Sequence
from dataclasses import dataclass

from memlane_memory import Message, Turn
from memlane_proxy.identity import Preferences, Skip
from memlane_proxy.wire.base import Entry

_CONTEXT = 400_000
# Calls that a front end makes for itself, such as asking for a title. Every mark of a row must be there.
_BACKGROUND = (
    ("### Task:", "<chat_history>"),
    ("title for the conversation", "Conversation:"),
    ("concise title for this conversation",),
)


@dataclass(frozen=True)
class Position:
    turn: Turn
    place: int
    tool_step: bool
    """Whether the model has already begun to answer, and the request brings it tool results."""
    prefill: str


def locate(entries: Sequence[Entry] | None, preferences: Preferences) -> Position:
    """The turn is the last user message. Tool steps, a prefill or a system nudge may follow it."""
    if entries is None:
        raise Skip("unreadable-request")
    at = max((at for at, entry in enumerate(entries) if entry.role == "user"), default=None)
    if at is None or not entries[at].text.strip():
        raise Skip("no-user-text")
    current, after = entries[at], entries[at + 1 :]
    if any(all(mark in current.text for mark in marks) for marks in _BACKGROUND):
        raise Skip("background-call")
    turn = Turn(
        current.text,
        [
            Message(e.role, e.text)
            for e in entries[:at]
            if (e.role == "user" or e.role == "assistant") and not e.calls_tools
        ],
        conversation=preferences.conversation,
        timezone=preferences.timezone,
        name=current.name,
        context="\n".join(entry.text for entry in entries if entry.role == "system")[:_CONTEXT],
        attachments=current.attachments,
    )
    prefill = after[-1].text if after and after[-1].role == "assistant" and not after[-1].calls_tools else ""
    return Position(turn, current.place, any(entry.role == "tool" for entry in after), prefill)
