"""Reads the turns of one call to the extractor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from memlane_memory.memories.persona.transcript import LONGEST_SHOWN
from memlane_memory.policy import Policy
from memlane_memory.queue.jobs import Claim
from memlane_memory.store import messages, policies, summaries, topics, user_settings
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.views import Category

_CHARACTERS = 12_000


@dataclass(frozen=True)
class Batch:
    jobs: int
    """How many of the claim's it holds: those that are under one policy, and fit in one call."""
    new: Sequence[StoredMessage]
    context: Sequence[StoredMessage]
    policy: Policy
    unwanted: Sequence[Category]
    summaries: Mapping[int, str]
    topics: Mapping[int, str]
    revision: int


def batch_of(tx: ScopeTransaction, claim: Claim) -> Batch:
    new: list[StoredMessage] = []
    count = 0
    for ids in claim.by_job.values():
        more = [*new, *messages.by_ids(tx, ids)]
        too_long = sum(min(len(message.content), LONGEST_SHOWN) for message in more) > _CHARACTERS
        if new and (too_long or len({(message.policy, message.fiction) for message in more}) > 1):
            break
        new, count = more, count + 1
    around: dict[int, StoredMessage] = {}
    for message in new:
        before = messages.before(tx, message)
        asked = before if before and before.role == ("assistant" if message.role == "user" else "user") else None
        reply = messages.reply_to(tx, message) if message.role == "user" else None
        around |= {each.id: each for each in (asked, reply) if each and each.fiction == message.fiction}
    policy = policies.named(tx, new[0].policy if new else None)
    return Batch(
        count,
        new,
        [message for message in around.values() if message not in new],
        policy.model_copy(update={"fiction": any(message.fiction for message in new)}),
        user_settings.of(tx).undistilled,
        summaries.of_conversations(tx, [message.conversation_id for message in new]),
        topics.names(tx),
        tx.revision,
    )
