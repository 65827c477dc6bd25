"""Finds the user's turn among a request's messages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from memlane_memory import Message, Scope, Turn, support
from memlane_proxy.auth.front_ends import FrontEnds
from memlane_proxy.auth.identity import Preferences
from memlane_proxy.http.call import Call
from memlane_proxy.http.errors import Skip
from memlane_proxy.wire.base import Entry

_CONTEXT = 400_000


@dataclass(frozen=True)
class LocatedTurn:
    turn: Turn
    entries: Sequence[Entry]
    """With the front end's own text taken out of the user's."""
    at: int
    """The turn's message among them."""
    prefill: str = ""
    size: int = 0
    """Of the entries, in characters."""


def locate(call: Call, entries: Sequence[Entry] | None, preferences: Preferences, front_ends: FrontEnds) -> LocatedTurn:
    """The turn is the last user message. Tool steps, a prefill or a system nudge may follow it."""
    if entries is None:
        raise Skip("unreadable-request")
    entries = [
        _unwrapped(entry, front_ends) if entry.role == "user" else entry for entry in support.with_pauses(entries)
    ]
    at = max((at for at, entry in enumerate(entries) if entry.role == "user"), default=None)
    if at is None:
        raise Skip("no-user-text")
    current, last = entries[at], entries[-1]
    system = "\n".join(entry.text for entry in entries if entry.role == "system").strip()[:_CONTEXT]
    if front_ends.is_background(call, current.text, system):
        raise Skip("background-call")
    turn = Turn(
        current.text,
        [
            Message(e.role, e.text)
            for e in support.with_pauses(entries[:at])
            if (e.role == "user" or e.role == "assistant") and not e.calls
        ],
        conversation=preferences.conversation,
        timezone=preferences.timezone,
        name=current.name,
        context=system,
        steered=bool(system),
        attachments=current.attachments,
        policy=preferences.policy,
        tool_results=tool_results(entries[at:]),
    )
    return LocatedTurn(turn, entries, at, last.text if last.role == "assistant" and not last.calls else "")


def tool_results(entries: Sequence[Entry]) -> list[str]:
    return [text for entry in entries if entry.role == "tool" for text in entry.results or [entry.text]]


def is_held_out(scope: Scope, located: LocatedTurn, share: float) -> bool:
    """The same for every turn of a conversation, which is known by its id or else by its opening."""
    if not share:
        return False
    turn = located.turn
    opening = next((message.content for message in turn.history if message.role == "user"), turn.text)
    return (
        int(support.digest(scope.tenant, scope.user, turn.conversation or opening.strip()[:_CONTEXT])[:8], 16)
        < share * 16**8
    )


def _unwrapped(entry: Entry, front_ends: FrontEnds) -> Entry:
    """A message that holds only a front end's own text is no turn."""
    text = front_ends.own_words(entry.text)
    if text == entry.text:
        return entry
    return replace(entry, text=text) if text or entry.attachments else replace(entry, role="system")
