"""Forgetting in chat: distilling notes the request, and a job of its own erases or hides."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from memlane_memory.errors import NotFound
from memlane_memory.manage import erasure, hiding
from memlane_memory.manage.erasure import Target
from memlane_memory.memories.persona.findings import Finding
from memlane_memory.memories.persona.learner import Learner
from memlane_memory.operating import AuditEvent
from memlane_memory.ports import Clock
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Claim
from memlane_memory.store import forgettings, messages, scopes
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction


def request(tx: ScopeTransaction, findings: Sequence[Finding], learner: Learner, now: float) -> bool:
    """Whether there is anything to forget. The words that ask for it go too, and so does their reply."""
    telling = {each.item.evidence[0].message_id for each in findings if each.action != "forget"}
    item_ids, whole, answered = [], [], []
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
    replies = filter(None, (messages.reply_to(tx, message) for message in messages.by_ids(tx, answered)))
    if answered:
        forgettings.add(tx, item_ids, sorted({*whole, *(reply.id for reply in replies)}), now)
        jobs.add_once(tx, "forget", now)
    return bool(answered)


@dataclass(frozen=True)
class Forgetter:
    clock: Clock
    hides: bool

    async def run(self, claim: Claim, store: ScopeStore) -> list[int]:
        scope, waiting = await store.read(lambda tx: (scopes.scope_of(tx), forgettings.find(tx, done=False)))
        for each in waiting:
            copy = partial(hiding.copy, each.id) if self.hides else None
            target = Target(items=each.item_ids, messages=each.message_ids, from_chat=True, copy=copy)
            event = AuditEvent.of("chat", "hide" if self.hides else "erase", scope, f"forgotten {each.id}")
            with suppress(NotFound):
                await erasure.erase(store.database, scope, target, self.clock.now, event)
        return [each.id for each in waiting]

    def commit(self, tx: ScopeTransaction, claim: Claim, result: list[int]) -> None:
        forgettings.finish(tx, result)
        tx.change()
