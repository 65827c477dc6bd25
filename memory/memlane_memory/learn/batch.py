"""Reads the turns of one call to the extractor, and all else that the model may be shown with them."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace

from memlane_memory.memories.persona.transcript import LONGEST_SHOWN, Transcript
from memlane_memory.policy import Policy
from memlane_memory.queue.jobs import NAMED, Claim
from memlane_memory.store import messages, policies, schema, summaries, topics, turns, user_settings
from memlane_memory.store.items import Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.sentences import answered_question
from memlane_memory.views import Category

_CHARACTERS = 12_000


@dataclass(frozen=True, kw_only=True)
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
    sent_elsewhere: Set[int]
    """The messages that were sent to another model."""
    recalled: Set[int]
    """The items that this model has seen in the blocks of these turns, if there are such messages."""
    not_by_user: Set[int]

    def may_show(self, item: Item) -> bool:
        """Whether the model may see a known fact. Of what other models were told, it gets only what recall gives."""
        sources = (*item.evidence[:1], *item.borrowed)
        if item.id in self.recalled or all(source.message_id not in self.sent_elsewhere for source in sources):
            return True
        return not item.is_literal and not item.private

    def transcript(self, known: Sequence[Item], topics: Sequence[str] = ()) -> Transcript:
        new = {message.id for message in self.new}
        return Transcript.of([*self.new, *self.context], new, self.summaries, known, topics, self.not_by_user)


def batch_of(tx: ScopeTransaction, claim: Claim, extractor: str) -> Batch:
    new, count = _first_turns(tx, claim)
    policy = policies.named(tx, new[0].policy if new else None)
    elsewhere = sent_elsewhere(tx, extractor) - {message.id for message in new}
    recalled = set()
    for turn_id in {message.turn_id for message in new if message.turn_id} if elsewhere else ():
        recalled.update(turns.injected(tx, turn_id)[1])
    learns_from_others = set(policy.learn_from) != {"user"}
    return Batch(
        jobs=count,
        new=new,
        context=_context(tx, new, elsewhere),
        policy=policy.model_copy(update={"fiction": any(message.fiction for message in new)}),
        unwanted=user_settings.of(tx).undistilled,
        summaries=_summaries(tx, new, elsewhere),
        topics=_topics(tx, elsewhere),
        revision=tx.revision,
        sent_elsewhere=elsewhere,
        recalled=recalled,
        not_by_user=messages.ids_in_roles(tx, ("assistant", "tool")) if learns_from_others else set(),
    )


def sent_elsewhere(tx: ScopeTransaction, extractor: str) -> set[int]:
    return set() if extractor == NAMED else messages.sent_elsewhere(tx, extractor)


def _first_turns(tx: ScopeTransaction, claim: Claim) -> tuple[list[StoredMessage], int]:
    """Returns the messages of the jobs that go into one call, and the number of those jobs."""
    new: list[StoredMessage] = []
    count = 0
    for ids in claim.by_job.values():
        more = [*new, *messages.by_ids(tx, ids)]
        too_long = sum(min(len(message.content), LONGEST_SHOWN) for message in more) > _CHARACTERS
        if new and (too_long or len({(message.policy, message.fiction) for message in more}) > 1):
            break
        new = more
        count += 1
    return new, count


def _context(tx: ScopeTransaction, new: Sequence[StoredMessage], elsewhere: Set[int]) -> list[StoredMessage]:
    """Returns the replies to the new messages, and what they answer."""
    around = {}
    for message in new:
        before = messages.before(tx, message)
        if before and before.role == ("assistant" if message.role == "user" else "user"):
            if before.id in elsewhere:
                # Of another model's reply, a bare "yes" needs only the question.
                before = replace(before, content=answered_question(message.content, before.content))
            if before.content and before.fiction == message.fiction:
                around[before.id] = before
        reply = messages.reply_to(tx, message) if message.role == "user" else None
        if reply and reply.fiction == message.fiction and reply.id not in elsewhere:
            around[reply.id] = reply
    return [message for message in around.values() if message not in new]


def _summaries(tx: ScopeTransaction, new: Sequence[StoredMessage], elsewhere: Set[int]) -> dict[int, str]:
    """Returns the summaries so far. Another model's is shown only if the client has sent this one the history."""
    found = summaries.of_conversations(tx, [message.conversation_id for message in new])
    if elsewhere:
        with_history = tx.ids_where(schema.turns.c.id, [message.turn_id for message in new], "parent_id")
        continued = set(tx.ids_where(schema.turns.c.id, with_history, "conversation_id"))
        for conversation_id in found.keys() - continued:
            if not elsewhere.isdisjoint(tx.ids_where(schema.messages.c.conversation_id, [conversation_id])):
                del found[conversation_id]
    return found


def _topics(tx: ScopeTransaction, elsewhere: Set[int]) -> dict[int, str]:
    others = set(tx.ids_where(schema.passages.c.message_id, sorted(elsewhere), "topic_id"))
    return {topic_id: name for topic_id, name in topics.names(tx).items() if topic_id not in others}
