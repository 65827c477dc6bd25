"""Forgetting in chat: distilling notes the request, and a job of its own erases or hides."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from memlane_memory.erasure import hidden, parts, removal
from memlane_memory.erasure.parts import Target
from memlane_memory.errors import NotFound
from memlane_memory.memories.persona.findings import Finding
from memlane_memory.memories.persona.learner import Learner
from memlane_memory.protocols import Clock
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Claim
from memlane_memory.store import forgettings, messages, scopes
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.language import language_of
from memlane_memory.text.sentences import length_of
from memlane_memory.values.operations import AuditEvent

_LONGEST_REQUEST = 10
"""In words."""


def request(tx: ScopeTransaction, findings: Sequence[Finding], learner: Learner, now: float) -> bool:
    """Whether there is anything to forget. The words that ask for it go too, and so does their reply."""
    telling = {each.item.evidence[0].message_id for each in findings if each.action != "forget"}
    item_ids, whole, answered = [], [], []
    requests = set()
    for finding in (each for each in findings if each.action == "forget"):
        target, message_id = learner.target_of(finding), finding.item.evidence[0].message_id
        if finding.target and (not target or learner.persona.whole_of(target).fixed):
            continue
        item_ids += [target.id] if target else []
        answered.append(message_id)
        if target and message_id in telling:
            # The message tells something else as well. As an item, the request's words can be cut out of it.
            asking = replace(finding.item, text=finding.item.evidence[0].quote, cues=(), temporary=False)
            item_ids.append(learner.persona.add(replace(asking, origin="verbatim", status="retired")).id)
        else:
            whole.append(message_id)
            if target:
                requests.add(message_id)
    if not answered:
        return False

    replies = {}
    for message in messages.by_ids(tx, answered):
        if reply := messages.reply_to(tx, message):
            replies[message.id] = reply.id
        if message.id in whole and _only_asks(message.content):
            requests.add(message.id)
    # If the forgetting is undone, a mere request and its reply come back retired, and are not recalled.
    removal.retire(tx, [*requests, *(replies[each] for each in requests if each in replies)], now)
    forgettings.add(tx, item_ids, sorted({*whole, *replies.values()}), now)
    jobs.add_once(tx, "forget", now)
    return True


def _only_asks(text: str) -> bool:
    """Whether a message is no more than "forget that"."""
    if length_of(text) > _LONGEST_REQUEST:
        return False
    language = language_of(text)
    return language.has("forget", text) and not language.has("off_the_record", text)


@dataclass(frozen=True)
class Forgetter:
    clock: Clock
    hides: bool

    async def run(self, claim: Claim, store: ScopeStore) -> list[int]:
        scope, waiting = await store.read(lambda tx: (scopes.scope_of(tx), forgettings.find(tx, done=False)))
        for each in waiting:
            copy = partial(hidden.copy, each.id) if self.hides else None
            target = Target(items=each.item_ids, messages=each.message_ids, from_chat=True, copy=copy)
            event = AuditEvent.of("chat", "hide" if self.hides else "erase", scope, f"forgotten {each.id}")
            with suppress(NotFound):
                await parts.erase(store.database, scope, target, self.clock.now, event)
        return [each.id for each in waiting]

    def commit(self, tx: ScopeTransaction, claim: Claim, result: list[int]) -> None:
        forgettings.finish(tx, result)
        tx.change()
