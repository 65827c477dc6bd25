"""Stores what the assistant did in a turn: one message for each call to a tool.

A call is stored when the model makes it, and gets its outcome when the next request brings the result. So a step of a
tool loop reads and writes only its own calls, however long the loop is. A regenerated reply does not take a call back,
since the tool has run all the same.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

from memlane_memory.conversation.request import Request, actions_in
from memlane_memory.store import messages
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.actions import ActionText
from memlane_memory.values.chats import Action, digest
from memlane_memory.values.policy import Policy

_MOST_ACTIONS = 300
"""The most actions that one request stores."""
_HOSTED = -1
"""The number of a call that the provider made itself. No history has those."""
_SLACK = 8
"""How many more stored actions are read than a step has, for the calls of replies that the client did not use."""


@dataclass(frozen=True)
class Answer:
    """What the model gave back for one request."""

    text: str = ""
    calls: Sequence[Action] = ()
    """The calls that the client is to answer. If there are any, the turn goes on."""
    hosted: Sequence[Action] = ()


@dataclass(frozen=True)
class Step:
    """An action as it may be stored."""

    number: int
    """Its place among the turn's actions."""
    call_id: str
    written: ActionText
    is_new: bool = False
    """Whether it comes from the reply, and not from the history."""

    @classmethod
    def of(cls, number: int, action: Action, policy: Policy, *, is_new: bool = False) -> "Step":
        kept = policy.kept
        written = ActionText.of(action.name, action.arguments, action.note, kept)
        written = written.answered(action.result, action.failed, kept, with_error=policy.coding)
        return cls(number, digest(action.id)[:12], written, is_new)

    @classmethod
    def stored_as(cls, message: StoredMessage) -> "Step":
        number, _, rest = message.fingerprint.partition(" ")
        is_number = number.removeprefix("-").isdecimal()
        return cls(int(number) if is_number else _HOSTED, rest.partition(" ")[0], ActionText.read(message.content))

    def message(self, like: StoredMessage) -> StoredMessage:
        """Returns the step as a message, with the time, the policy and the project of another."""
        fingerprint = f"{self.number} {self.call_id} {secrets.token_hex(8)}"
        return replace(like, role="action", content=self.written.text, name="", fingerprint=fingerprint, quoted=None)


def steps_of(done: Sequence[Action], newest: int, answer: Answer, policy: Policy) -> list[Step]:
    """Returns the steps to store for one request. `newest` is how many of the actions `done` are its latest step's.

    The request that ends the turn has them all, in case some step was not stored.
    """
    if not policy.keep_actions:
        return []
    count = min(newest if answer.calls else len(done), _MOST_ACTIONS)
    steps = [Step.of(number, done[number], policy) for number in range(len(done) - count, len(done))]
    steps += [Step.of(_HOSTED, action, policy, is_new=True) for action in answer.hosted[:_MOST_ACTIONS]]
    for number, call in enumerate(answer.calls[:_MOST_ACTIONS], len(done)):
        steps.append(Step.of(number, call, policy, is_new=True))
    return steps


def interrupted_steps(request: Request, policy: Policy) -> list[Step]:
    """Returns the last steps of the turn before, if the user has spoken before the model could answer their results."""
    before = request.entries[request.users[-2] if len(request.users) > 1 else 0 : request.at]
    last = next((entry for entry in reversed(before) if entry.role != "system"), None)
    if not last or not last.results or not policy.keep_actions:
        return []
    done = actions_in(before)
    return [Step.of(number, done[number], policy) for number in range(max(len(done) - _SLACK, 0), len(done))]


def new_and_answered(
    tx: ScopeTransaction, turn_id: int, steps: Sequence[Step], like: StoredMessage
) -> tuple[list[Step], list[int]]:
    """Gives the turn's stored actions their outcomes. Returns the steps that it lacks, and the ids that changed."""
    if not steps:
        return [], []
    stored = {message: Step.stored_as(message) for message in messages.actions_of(tx, turn_id, 2 * len(steps) + _SLACK)}

    new = []
    answered_ids = []
    for step in reversed(steps):
        message = _stored_as(step, stored)
        if not message:
            new.append(step)
            continue

        known = stored.pop(message)
        if step.written.outcome and not known.written.outcome:
            messages.rewrite(tx, replace(message, content=f"{message.content}\n{step.written.outcome_line}"))
            answered_ids.append(message.id)
        elif step.is_new and step.call_id != known.call_id:
            messages.set_fingerprint(tx, message.id, step.message(like).fingerprint)
    return [step for step in reversed(new) if step.written.call], sorted(answered_ids)


def _stored_as(step: Step, stored: dict[StoredMessage, Step]) -> StoredMessage | None:
    """Returns the newest message that is this step. Some clients change a call's id, and others its arguments."""
    newest_first = list(reversed(stored.items()))
    if not step.written.call:
        # The provider keeps the history, so the request has only the result.
        return next((message for message, known in newest_first if known.call_id == step.call_id), None)

    for message, known in newest_first:
        if known.number != step.number:
            continue
        has_same_id = known.call_id == step.call_id
        has_same_call = known.written.call == step.written.call
        if step.is_new and has_same_call and (has_same_id or not known.written.outcome):
            return message
        if not step.is_new and (has_same_call or has_same_id):
            return message

    # A client that drops its oldest steps has moved the others up.
    moved = (
        message
        for message, known in newest_first
        if known.call_id == step.call_id and known.written.call == step.written.call
    )
    return None if step.is_new else next(moved, None)
