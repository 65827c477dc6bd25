"""Forgetting in chat. The distiller calls `request` for a "forget" finding, and the `Forgetter` job carries it out.

The job always deletes the rows, through `erasure/parts.py`. To hide is to keep a copy as well, which
`erasure/hidden.py` can put back until the daily round deletes it. After the job, its lane empties the caches and the
database's log.
"""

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
"""The most words in a message that does nothing but ask to forget."""


def request(tx: ScopeTransaction, findings: Sequence[Finding], learner: Learner, now: float) -> bool:
    """Queues what the findings ask to forget, and returns whether there is anything.

    The words that ask for it go too, and so does their reply.
    """
    with_other_findings = {finding.item.evidence[0].message_id for finding in findings if finding.action != "forget"}
    item_ids = []
    asking_ids = []
    whole_ids = []  # The messages that go whole.
    mere_requests = set()
    for finding in findings:
        if finding.action != "forget":
            continue
        target = learner.target_of(finding)
        source = finding.item.evidence[0]
        if finding.target and (not target or learner.persona.whole_of(target).fixed):
            continue

        asking_ids.append(source.message_id)
        if target:
            item_ids.append(target.id)
        if target and source.message_id in with_other_findings:
            # The message tells something else as well. As an item, the request's words can be cut out of it.
            words = replace(
                finding.item, text=source.quote, cues=(), temporary=False, origin="verbatim", status="retired"
            )
            item_ids.append(learner.persona.add(words).id)
        else:
            whole_ids.append(source.message_id)
            if target:
                mere_requests.add(source.message_id)
    if not asking_ids:
        return False

    reply_ids = {}
    for message in messages.by_ids(tx, asking_ids):
        reply = messages.reply_to(tx, message)
        if reply:
            reply_ids[message.id] = reply.id
        if message.id in whole_ids and _only_asks(message.content):
            mere_requests.add(message.id)

    # If the forgetting is undone, a mere request and its reply come back retired, and are not recalled.
    their_replies = [reply_ids[message_id] for message_id in mere_requests if message_id in reply_ids]
    removal.retire(tx, [*mere_requests, *their_replies], now)
    forgettings.add(tx, item_ids, sorted({*whole_ids, *reply_ids.values()}), now)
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
    """Whether a copy is kept, so that the forgetting can be undone."""

    async def run(self, claim: Claim, store: ScopeStore) -> list[int]:
        scope, waiting = await store.read(lambda tx: (scopes.scope_of(tx), forgettings.find(tx, done=False)))
        action = "hide" if self.hides else "erase"
        for forgetting in waiting:
            copy = partial(hidden.copy, forgetting.id) if self.hides else None
            target = Target(items=forgetting.item_ids, messages=forgetting.message_ids, from_chat=True, copy=copy)
            event = AuditEvent.of("chat", action, scope, f"forgotten {forgetting.id}")
            with suppress(NotFound):
                await parts.erase(store.database, scope, target, self.clock.now, event)
        return [forgetting.id for forgetting in waiting]

    def commit(self, tx: ScopeTransaction, claim: Claim, result: list[int]) -> None:
        forgettings.finish(tx, result)
        tx.change()
