"""Reads the turns of one call to the extractor, and chooses the context, known facts and topics shown with them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.errors import EmbedderError
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.index.tables import ColumnTable
from memlane_memory.memories.matcher import Match, Meaning, Texts, Words
from memlane_memory.memories.persona.extraction import LONGEST_SHOWN, BatchText
from memlane_memory.priority import HEAD_START, run_in_background, with_pauses
from memlane_memory.queue.jobs import NAMED, Claim
from memlane_memory.store import messages, policies, schema, summaries, topics, turns, user_settings
from memlane_memory.store.items import Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.actions import ActionText
from memlane_memory.text.amounts import amounts_in, exact
from memlane_memory.text.language import language
from memlane_memory.text.lengths import clipped
from memlane_memory.text.names import name_key
from memlane_memory.text.sentences import answered_question
from memlane_memory.values.policy import Policy
from memlane_memory.values.views import Category

_CHARACTERS = 12_000
"""The most characters of new messages in one call, unless its first turn alone has more."""
_CHARACTERS_OF_ACTIONS = 7000
_AFTER_A_FAILURE = 4

_FACTS = 30
_FACTS_A_MESSAGE = 5
"""A call is shown up to so many known facts for each new message, or up to `_FACTS` if that is more."""
_TOPICS = 12
_LISTS = 20
_OPEN_ENTRIES = 15
"""The most entries that are shown for being on a chosen fact's list, and the most for having a stated amount."""
_OF_ONE_AMOUNT = 2
_COMPARED = 2000
"""Only so many of the newest facts, or topics, are candidates to be shown."""
_READ = 1000
"""How many characters of a message are compared with the candidates."""
_MEANING = 0.6
"""The weight of likeness in meaning, which is added to the share of words in common."""
_NEWEST = 5
"""So many of the newest candidates are always shown, so that "forget that" and "no, I meant" find their target."""


@dataclass(frozen=True, kw_only=True)
class Batch:
    jobs: int
    """How many of the claim's jobs the batch holds: those that are under one policy, and fit in one call."""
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

    @property
    def project(self) -> str:
        return self.new[0].project if self.new else ""

    def may_show(self, item: Item) -> bool:
        """Whether the model may see a known fact. Of what other models were told, it gets only what recall gives."""
        if item.project not in ("", self.project):
            return False
        sources = (*item.evidence[:1], *item.borrowed)
        if item.id in self.recalled or all(source.message_id not in self.sent_elsewhere for source in sources):
            return True
        return not item.is_literal and not item.private

    def transcript(self, known: Sequence[Item], topics: Sequence[str] = (), lists: Sequence[str] = ()) -> BatchText:
        new_ids = {message.id for message in self.new}
        said = [*self.new, *self.context]
        return BatchText.of(said, new_ids, self.summaries, known, topics, self.not_by_user, lists)


def batch_of(tx: ScopeTransaction, claim: Claim, extractor: str) -> Batch:
    new, count = _first_turns(tx, claim)
    policy = policies.named(tx, new[0].policy if new else None)
    elsewhere = sent_elsewhere(tx, extractor) - {message.id for message in new}
    recalled = _recalled_items(tx, new) if elsewhere else set()
    learns_from_others = any(message.role != "user" for message in new)
    other_projects = messages.outside(tx, new[0].project if new else "")

    return Batch(
        jobs=count,
        new=new,
        context=_context(tx, new, elsewhere),
        policy=policy.model_copy(update={"fiction": any(message.fiction for message in new)}),
        unwanted=user_settings.of(tx).undistilled,
        summaries=_summaries(tx, new, elsewhere),
        topics=_topics(tx, elsewhere | other_projects),
        revision=tx.revision,
        sent_elsewhere=elsewhere,
        recalled=recalled,
        not_by_user=messages.ids_in_roles(tx, ("assistant", "tool", "action")) if learns_from_others else set(),
    )


def sent_elsewhere(tx: ScopeTransaction, extractor: str) -> set[int]:
    """Returns the ids of the messages that were sent to another model. A named extractor may read them all."""
    return set() if extractor == NAMED else messages.sent_elsewhere(tx, extractor)


def _first_turns(tx: ScopeTransaction, claim: Claim) -> tuple[list[StoredMessage], int]:
    """Returns the messages of the jobs that go into one call, and the number of those jobs."""
    new: list[StoredMessage] = []
    count = 0
    for message_ids in claim.by_job.values():
        extended = [*new, *_with_few_actions(messages.by_ids(tx, message_ids))]
        is_too_long = sum(min(len(message.content), LONGEST_SHOWN) for message in extended) > _CHARACTERS
        is_mixed = len({(message.policy, message.fiction, message.project) for message in extended}) > 1
        if new and (is_too_long or is_mixed):
            break
        new = extended
        count += 1
    return new, count


def _with_few_actions(said: Sequence[StoredMessage]) -> list[StoredMessage]:
    """Returns a job's messages with only so many actions that one call reads a loop of any length.

    Failures come first, each with what followed it, and then the latest of the rest.
    """
    actions = [message for message in said if message.role == "action"]
    newest_first = range(len(actions) - 1, -1, -1)
    failures = [index for index in newest_first if ActionText.read(actions[index].content).outcome == "failed"]
    around_failures = [index for failure in failures for index in range(failure, failure + _AFTER_A_FAILURE + 1)]

    room = _CHARACTERS_OF_ACTIONS
    shown_ids = set()
    for index in dict.fromkeys([*around_failures, *newest_first]):
        if index < len(actions) and len(actions[index].content) <= room:
            room -= len(actions[index].content)
            shown_ids.add(actions[index].id)
    return [message for message in said if message.role != "action" or message.id in shown_ids]


def _recalled_items(tx: ScopeTransaction, new: Sequence[StoredMessage]) -> set[int]:
    """Returns the ids of the items in the blocks of these messages' turns."""
    recalled: set[int] = set()
    for turn_id in {message.turn_id for message in new if message.turn_id}:
        _, item_ids = turns.injected(tx, turn_id)
        recalled.update(item_ids)
    return recalled


def _context(tx: ScopeTransaction, new: Sequence[StoredMessage], elsewhere: Set[int]) -> list[StoredMessage]:
    """Returns the replies to the new messages, and what they answer."""
    around = {}
    for message in new:
        before = messages.before(tx, message)
        other_role = "assistant" if message.role == "user" else "user"
        if before and before.role == other_role:
            if before.id in elsewhere:
                # Of another model's reply, a bare "yes" needs only the question.
                before = replace(before, content=answered_question(message.content, before.content))
            if before.content and before.fiction == message.fiction:
                around[before.id] = before

        reply = messages.reply_to(tx, message) if message.role in ("user", "action") else None
        if reply and reply.fiction == message.fiction and reply.id not in elsewhere:
            around[reply.id] = reply
    return [message for message in around.values() if message not in new]


def _summaries(tx: ScopeTransaction, new: Sequence[StoredMessage], elsewhere: Set[int]) -> dict[int, str]:
    """Returns the summaries so far. Another model's is shown only if the client has sent this one the history."""
    by_conversation = summaries.of_conversations(tx, [message.conversation_id for message in new])
    if not elsewhere:
        return by_conversation

    parent_ids = tx.ids_where(schema.turns.c.id, [message.turn_id for message in new], "parent_id")
    continued = set(tx.ids_where(schema.turns.c.id, parent_ids, "conversation_id"))
    for conversation_id in by_conversation.keys() - continued:
        message_ids = tx.ids_where(schema.messages.c.conversation_id, [conversation_id])
        if not elsewhere.isdisjoint(message_ids):
            del by_conversation[conversation_id]
    return by_conversation


def _topics(tx: ScopeTransaction, unseen: Set[int]) -> dict[int, str]:
    """Returns the topics' names by id, except for topics that hold one of the messages that must stay `unseen`."""
    withheld = set(tx.ids_where(schema.passages.c.message_id, sorted(unseen), "topic_id"))
    return {topic_id: name for topic_id, name in topics.names(tx).items() if topic_id not in withheld}


async def meanings_of(texts: Sequence[str], vectorizer: Vectorizer | None) -> list[Meaning | None]:
    """Returns each text's meaning, or None for all if they cannot be embedded."""
    if vectorizer:
        with suppress(EmbedderError):
            scale = await vectorizer.scale(language("en"))
            return [Meaning(vector, scale) for vector in await vectorizer.vectors(texts, query=False)]
    return [None] * len(texts)


async def known_to(batch: Batch, snapshot: Snapshot, vectorizer: Vectorizer | None) -> tuple[list[Item], list[str]]:
    """Returns the known facts and the topics to show with a batch: those nearest to its messages."""
    facts = await run_in_background(partial(known_facts, batch, snapshot), HEAD_START)
    most_facts = max(_FACTS, _FACTS_A_MESSAGE * len(batch.new))
    texts = [clipped(message.content, _READ) for message in batch.new]
    must_choose = len(facts) > most_facts or len(batch.topics) > _TOPICS
    meanings = await meanings_of(texts, vectorizer if must_choose else None)

    def choose() -> tuple[list[Item], list[str]]:
        queries = list(zip(map(Words.of, texts), meanings, strict=True))
        item_ids = _nearest(queries, {item.id: item.text for item in facts}, snapshot.items, most_facts)
        topic_ids = _nearest(queries, batch.topics, snapshot.topics, _TOPICS)
        item_ids |= _open_entries(facts, item_ids) | _same_amounts(facts, texts)
        chosen_facts = [item for item in facts if item.id in item_ids]
        chosen_topics = [batch.topics[topic_id] for topic_id in sorted(topic_ids)]
        return chosen_facts, chosen_topics

    return await run_in_background(choose, HEAD_START)


def _open_entries(facts: Sequence[Item], chosen: Set[int]) -> set[int]:
    """Returns the ids of the other tasks or points on the chosen facts' lists. One message often settles several."""
    undated = [item for item in facts if item.list and not item.date and item.amount is None]
    keys = {name_key(item.list) for item in undated if item.id in chosen}
    others = [item.id for item in undated if name_key(item.list) in keys and item.id not in chosen]
    return set(others[-_OPEN_ENTRIES:])


def _same_amounts(facts: Sequence[Item], texts: Sequence[str]) -> set[int]:
    """Returns the ids of the latest entries that have an amount which the messages state. They may be told again."""
    entries = [item for item in facts if item.amount is not None]
    stated = {value for text in texts for value in amounts_in(text)} if entries else set()
    by_amount = defaultdict(list)
    for item in entries:
        amount = abs(exact(item.amount or 0))
        if amount in stated:
            by_amount[amount].append(item.id)
    latest = sorted(item_id for ids in by_amount.values() for item_id in ids[-_OF_ONE_AMOUNT:])
    return set(latest[-_OPEN_ENTRIES:])


def list_names(batch: Batch, snapshot: Snapshot, known: Sequence[Item]) -> list[str]:
    """Returns the names of the lists to show with a batch: those of the known facts, and then the latest in use."""
    entries = (item for item in snapshot.each_item(newest_first=True) if item.list)
    in_use = [item for item in entries if item.status == "current" and item.fiction == batch.policy.fiction]
    names: dict[str, str] = {}
    for item in [*known, *filter(batch.may_show, in_use)]:
        if item.list:
            names.setdefault(name_key(item.list), item.list)
    return sorted(list(names.values())[:_LISTS])


def known_facts(batch: Batch, snapshot: Snapshot) -> list[Item]:
    """Returns the facts that hold and may be shown. A merged item is given as its parts, which change one by one."""
    first_new_id = min(message.id for message in batch.new)
    by_id = {item.id: item for item in snapshot.all_items}

    def holds(item: Item) -> bool:
        whole = by_id.get(item.successor_id or 0)
        if item.status == "absorbed" and whole:
            return item.origin != "verbatim" and whole.origin == "merged" and holds(whole)
        return item.status == "current"

    def is_known(item: Item) -> bool:
        is_unread = item.origin == "verbatim" and not item.fixed and item.evidence[0].message_id >= first_new_id
        return item.origin != "merged" and not is_unread and item.fiction == batch.policy.fiction

    facts = [item for item in with_pauses(by_id.values()) if is_known(item) and holds(item) and batch.may_show(item)]
    return facts[-_COMPARED:]


def _nearest(
    queries: Sequence[tuple[Words, Meaning | None]], candidates: Mapping[int, str], table: ColumnTable, count: int
) -> set[int]:
    """Returns the newest ids, and then each query's best in turn, so that no message crowds out another's."""
    ids = list(candidates)[-_COMPARED:]
    if len(ids) <= count:
        return set(ids)

    texts = Texts({row_id: candidates[row_id] for row_id in ids}, table)
    matches = [Match(texts, words, meaning) for words, meaning in queries]
    scores = np.array([match.words + _MEANING * match.likeness for match in with_pauses(matches)])

    # There is a row for each query, and a column for each candidate.
    ranks = np.argsort(np.argsort(-scores, axis=1), axis=1)
    best_rank = np.where(scores > 0, ranks, len(ids)).min(axis=0)
    best_rank[-_NEWEST:] = -1
    # Sort by the best rank, then by the best score, then newest first.
    order = np.lexsort((-np.arange(len(ids)), -scores.max(axis=0), best_rank))
    return {ids[place] for place in order[:count]}
