"""Reads older messages again, on request, for the lists, amounts and days that earlier releases did not ask for.

The facts stay as they are, and gain the new fields. Nothing that was corrected, ended or erased since then comes back.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from memlane_memory.errors import InvalidInput
from memlane_memory.index.indexes import Indexes
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.learn.batch import batch_of, list_names
from memlane_memory.learn.chat_models import ChatModels
from memlane_memory.memories.persona import extraction
from memlane_memory.memories.persona.changes import Persona, shares_a_quote
from memlane_memory.memories.persona.findings import Finding
from memlane_memory.memories.persona.learner import Learner
from memlane_memory.memories.persona.verification import Verifier
from memlane_memory.priority import HEAD_START, run_in_background, with_pauses
from memlane_memory.protocols import ChatModel, Clock
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Claim
from memlane_memory.store import items, messages
from memlane_memory.store.items import Item
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.amounts import states
from memlane_memory.values.lists import Rereading
from memlane_memory.values.options import Options

_SAME_FACT = 0.4
"""The share of words in common from which two readings are of one fact. A shared quote or amount adds `_FOR_A_SIGN`."""
_FOR_A_SIGN = 0.3
_WITH_CONTEXT = 2
"""The model also reads the reply to each message, which is taken to be as long."""


async def request(
    store: ScopeStore, models: ChatModels, options: Options, now: float, *, dry_run: bool, model: ChatModel | None
) -> Rereading:
    """Estimates what reading again costs. Unless it is a dry run, it queues that, in place of jobs that wait for it."""
    message_ids, estimate = await store.read_long(partial(_unread, batch=options.most_turns_in_a_call))
    if dry_run or not message_ids:
        return estimate
    assignment = models.assignment(model)
    if assignment == jobs.UNASSIGNED:
        raise InvalidInput("Reading again needs extraction on, and a model.")

    def queue(tx: ScopeTransaction) -> int:
        if model:
            models.lend(tx.id, model)
        jobs.drop_unclaimed(tx, "reread")
        for message_id in message_ids[: options.queue_limit]:
            jobs.add(tx, "reread", now, [message_id], assignment)
        return jobs.waiting(tx, "reread")

    return replace(estimate, queued=await store.write(queue))


def _unread(tx: ScopeTransaction, batch: int) -> tuple[list[int], Rereading]:
    """Returns the ids of the messages whose current facts were distilled without the new fields, and their cost."""
    unread_items = filter(_awaits_rereading, with_pauses(items.every(tx)))
    message_ids = sorted({item.evidence[0].message_id for item in unread_items})
    lengths = (min(len(message.content), extraction.LONGEST_SHOWN) for message in messages.by_ids(tx, message_ids))
    tokens = extraction.estimated_tokens(len(message_ids), _WITH_CONTEXT * sum(lengths), batch)
    return message_ids, Rereading(len(message_ids), tokens, jobs.waiting(tx, "reread"))


@dataclass(frozen=True)
class Reread:
    persona: Snapshot
    message_ids: Sequence[int] = ()
    findings: Sequence[Finding] = ()


@dataclass(frozen=True)
class Rereader:
    models: ChatModels
    indexes: Indexes
    clock: Clock
    item_limit: int

    async def run(self, claim: Claim, store: ScopeStore) -> Reread:
        model = await self.models.ready(claim, store)
        batch = await store.read(partial(batch_of, claim=claim, extractor=model.extractor))
        if batch.jobs < len(claim.by_job):
            await store.database.write(partial(jobs.shorten, held=claim, count=batch.jobs, now=self.clock.now()))

        snapshot = await self.indexes.items_at(claim.scope_id, batch.revision, live=False)
        if not batch.new or model.account.model in self.models.small:
            return Reread(snapshot)

        # The known facts are not shown, or the model would only say that it knows them.
        names = await run_in_background(partial(list_names, batch, snapshot, ()), HEAD_START)
        batch_text = replace(batch, summaries={}).transcript((), (), names)
        prompt = await run_in_background(
            partial(extraction.prompt, batch_text, batch.policy, batch.unwanted), HEAD_START
        )
        _, answer = await self.models.ask(model, claim, prompt, extraction.SCHEMA)

        verifier = Verifier(batch_text, answer, batch.policy, batch.unwanted)
        findings = await run_in_background(lambda: verifier.kept, HEAD_START)
        return Reread(snapshot, [message.id for message in batch.new], findings)

    def commit(self, tx: ScopeTransaction, claim: Claim, result: Reread) -> None:
        standing = messages.standing(tx, result.message_ids)
        persona = Persona(tx, result.persona, self.item_limit)
        cited = list(filter(None, map(persona.get, items.citing(tx, sorted(standing)))))
        unmatched = [item for item in cited if item.origin != "verbatim"]
        unread = [item for item in unmatched if _awaits_rereading(item) and item.evidence[0].message_id in standing]

        learner = Learner(persona)
        for finding in result.findings:
            if finding.action not in ("add", "update") or finding.source.message_id not in standing:
                continue
            old = _same_fact(finding.item, unmatched)
            if old:
                unmatched.remove(old)
                if old in unread:
                    persona.fill_in(old, finding.item)
            elif _is_a_missed_payment(finding, cited):
                learner.learn(Finding("add", replace(finding.item, borrowed=())))
                jobs.add_once(tx, "backfill", self.clock.now())

        for item in unread:
            persona.mark_read_for_lists(item)


def _awaits_rereading(item: Item) -> bool:
    return item.origin == "distilled" and item.status == "current" and not item.read_for_lists


def _is_a_missed_payment(finding: Finding, cited: Sequence[Item]) -> bool:
    """Whether a finding is an amount for a list, which its message does not merely mention again of a known fact."""
    amount = finding.item.amount
    if not finding.item.list or amount is None:
        return False
    retold = (item for item in cited if any(each.message_id == finding.source.message_id for each in item.evidence[1:]))
    return not any(states(item.text, amount) for item in retold)


def _same_fact(new: Item, stored: Sequence[Item]) -> Item | None:
    """Returns the stored item that tells the same as the new one, of the same message."""
    message_id = new.evidence[0].message_id
    of_message = [item for item in stored if any(source.message_id == message_id for source in item.evidence)]

    def likeness(old: Item) -> float:
        has_the_amount = new.amount is not None and states(old.text, new.amount)
        words = len(new.clues & old.clues) / max(len(new.clues | old.clues), 1)
        return words + _FOR_A_SIGN * (shares_a_quote(new, old) + has_the_amount)

    best = max(of_message, key=likeness, default=None)
    return best if best and likeness(best) >= _SAME_FACT else None
