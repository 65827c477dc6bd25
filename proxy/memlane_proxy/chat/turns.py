"""Finds the user's turn among a request's messages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, takewhile

from memlane_memory import Message, Scope, Turn, support
from memlane_proxy.auth.front_ends import FrontEnds
from memlane_proxy.auth.identity import Preferences
from memlane_proxy.http.call import Call
from memlane_proxy.http.errors import Skip
from memlane_proxy.wire.base import Entry

_CONTEXT = 400_000
_LONGEST_BURST = 100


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
    is_over: bool = False
    """Whether the turn has had its reply, and this request answers only a program's message."""
    is_under_way: bool = False
    """Whether a program's message has followed it."""
    users: Sequence[int] = ()
    """Which of the entries are the user's own, up to the turn's."""

    @property
    def has_words(self) -> bool:
        burst = self.turn.history[len(self.turn.history) - self.turn.burst :]
        return bool(self.turn.text.strip()) or any(message.content.strip() for message in burst)


def locate(call: Call, entries: Sequence[Entry] | None, preferences: Preferences, front_ends: FrontEnds) -> LocatedTurn:
    """The turn is the last user message, with any right before it. Tool steps, a prefill or a nudge may follow it."""
    if entries is None:
        raise Skip("unreadable-request")
    sent, entries = entries, [_unwrapped(entry, front_ends) for entry in support.with_pauses(entries)]
    users = [at for at, entry in enumerate(entries) if entry.role == "user"]
    if not users:
        raise Skip("no-user-text")
    at = users[-1]
    current, last = entries[at], entries[-1]
    system = "\n".join(entry.text for entry in entries if entry.role == "system").strip()[:_CONTEXT]
    machines = {each for each in support.with_pauses(users) if front_ends.is_machines(entries[each].text)}
    if at in machines or front_ends.is_background(call, system):
        raise Skip("background-call")
    before = (each for each in reversed(range(at)) if entries[each].role != "system")
    burst = list(takewhile(lambda each: entries[each].role == "user" and each not in machines, before))
    turn = Turn(
        current.text,
        [
            Message(e.role, e.text, name=e.name)
            for each, e in support.with_pauses(enumerate(entries[:at]))
            if (e.role == "user" or e.role == "assistant") and not e.calls and each not in machines
        ],
        conversation=preferences.conversation,
        timezone=preferences.timezone,
        name=current.name,
        context=system,
        steered=bool(system),
        attachments=current.attachments,
        policy=preferences.policy,
        tool_results=tool_results(entries[at:]),
        burst=len(burst),
        shared=preferences.shared,
    )
    turn = support.unflattened(turn)
    prefill = last.text if last.role == "assistant" and not last.calls else ""
    added = [each for each in range(at + 1, len(entries)) if sent[each].role == "user"]
    is_over = any(
        entries[each].role == "system" and entries[each - 1].role == "assistant" and not entries[each - 1].calls
        for each in added
    )
    is_step = any(entries[each].role == "tool" for each in added)
    own = [each for each in users if each not in machines and not entries[each].calls]
    return LocatedTurn(turn, entries, at, prefill, is_over=is_over, is_under_way=is_over or is_step, users=own)


def last_words(entries: Sequence[Entry], front_ends: FrontEnds) -> list[str]:
    """What the user has said since the last reply. It reads no more of the history than that."""
    newest_first = dropwhile(lambda entry: entry.role != "user", reversed(entries[-_LONGEST_BURST:]))
    said = (_unwrapped(entry, front_ends) for entry in takewhile(lambda entry: entry.role != "assistant", newest_first))
    return [entry.text for entry in said if entry.role == "user" and not front_ends.is_machines(entry.text)]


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
    if entry.role != "user" or (text := front_ends.own_words(parts := entry.parts)) == entry.text:
        return entry
    if not text and front_ends.is_result(parts[0]):
        return replace(entry, role="tool")
    return replace(entry, text=text, lengths=()) if text or entry.attachments else replace(entry, role="system")
