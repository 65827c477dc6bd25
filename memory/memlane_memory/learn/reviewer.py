"""The job that finds the contradictions which a batch has missed.

The extractor's known facts are chosen by the messages' words, and "gone fully veggie" is far from "Is pescatarian". The
new fact is much nearer. So if a new fact has a close neighbour that the model was not shown, or a rival for the same
predicate, the model reads that message once more beside those alone. Only an update or an end counts in its answer.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.index.indexes import Indexes
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.index.tables import best
from memlane_memory.learn.batch import batch_of, known_facts, meanings_of
from memlane_memory.learn.chat_models import ChatModels
from memlane_memory.memories.matcher import Match, Meaning, Texts, Words
from memlane_memory.memories.persona import extraction
from memlane_memory.memories.persona.changes import Persona
from memlane_memory.memories.persona.findings import Finding
from memlane_memory.memories.persona.learner import Learner
from memlane_memory.memories.persona.verification import Verifier
from memlane_memory.priority import HEAD_START, run_in_background
from memlane_memory.protocols import Floats
from memlane_memory.queue.jobs import Claim
from memlane_memory.store.items import Item
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.quotes import overlap
from memlane_memory.values.speakers import may_be_same

_WORDS_ALONE = 1.5
"""Without vectors, the likeness of two facts that have all their words in common. With vectors, a paraphrase has 1."""
_NEIGHBOURS = 2
"""How many of a new fact's nearest older facts are looked at."""
_CLOSE = 0.8
"""The likeness from which an unseen neighbour is worth a call. Three updates in four are so near their target."""
_SAME_PREDICATE = 0.5
"""What a shared predicate adds to the likeness. One that many facts have, such as "likes", adds nothing."""
_FEW = 2
"""The most facts that may share a subject and a predicate and still count as rivals."""
_RIVAL = 1.4
"""The likeness from which a rival is worth a call although the model was shown it."""


@dataclass(frozen=True)
class Contradictions:
    persona: Snapshot
    pairs: Sequence[tuple[int, int]] = ()
    """The ids of two facts that cannot both hold."""


@dataclass(frozen=True)
class Reviewer:
    models: ChatModels
    indexes: Indexes
    vectorizer: Vectorizer | None
    item_limit: int

    async def run(self, claim: Claim, store: ScopeStore) -> Contradictions:
        model = await self.models.ready(claim, store)
        batch = await store.read(partial(batch_of, claim=claim, extractor=model.extractor))
        snapshot = await self.indexes.items_at(claim.scope_id, batch.revision, live=False)
        if not batch.new:
            return Contradictions(snapshot)

        facts = await run_in_background(partial(known_facts, batch, snapshot), HEAD_START)
        message_ids = {message.id for message in batch.new}
        new = [item for item in facts if item.evidence[0].message_id in message_ids and not item.claim]
        older = list(filter(_may_change, facts))
        if not new or not older:
            return Contradictions(snapshot)

        shown = {*claim.item_ids, *(item.id for item in new)}
        meanings = await meanings_of([item.text for item in new], self.vectorizer)
        suspects = await run_in_background(partial(_suspects, new, older, meanings, snapshot, shown), HEAD_START)
        if not suspects:
            return Contradictions(snapshot)

        doubted_ids = {item.evidence[0].message_id for item, _ in suspects}
        doubted = [message for message in batch.new if message.id in doubted_ids]
        neighbours = {old.id: old for _, old in suspects}
        batch_text = replace(batch, new=doubted, context=(), summaries={}).transcript(list(neighbours.values()))
        prompt = await run_in_background(partial(extraction.prompt, batch_text, batch.policy), HEAD_START)
        _, answer = await self.models.ask(model, claim, prompt, extraction.SCHEMA)
        findings = await run_in_background(lambda: Verifier(batch_text, answer, batch.policy).kept, HEAD_START)
        return Contradictions(snapshot, [pair for finding in findings for pair in _contradicted(finding, new)])

    def commit(self, tx: ScopeTransaction, claim: Claim, result: Contradictions) -> None:
        if not result.pairs:
            return

        persona = Persona(tx, result.persona, self.item_limit)
        for pair in result.pairs:
            first, second = map(persona.get, pair)
            if first and second:
                Learner(persona).reconcile(first, second)


def _may_change(item: Item) -> bool:
    """Whether something later could take its place. What has happened stays true, but a plan or a task may not."""
    is_open = bool(item.list) and item.amount is None and (not item.date or item.day > item.day_said)
    return not item.fixed and (item.type != "event" or item.expires_at is not None or is_open)


def _suspects(
    new: Sequence[Item],
    older: Sequence[Item],
    meanings: Sequence[Meaning | None],
    snapshot: Snapshot,
    shown: Collection[int],
) -> list[tuple[Item, Item]]:
    """Returns each new fact with each older one that it may contradict."""
    scores = _likeness(new, older, meanings, snapshot)
    slots = Counter(_slot(item) for item in older)
    suspects = []
    for item, likeness in zip(new, scores, strict=True):
        is_comparable = np.array([_are_comparable(item, old) for old in older])
        is_rare = bool(item.predicate) and slots[_slot(item)] <= _FEW
        is_rival = np.array([is_rare and _slot(old) == _slot(item) for old in older])
        nearness = (likeness + _SAME_PREDICATE * is_rival) * is_comparable

        for place in best(nearness, _NEIGHBOURS):
            old = older[place]
            is_close_rival = is_rival[place] and nearness[place] >= _RIVAL
            if nearness[place] >= _CLOSE and (old.id not in shown or is_close_rival):
                suspects.append((item, old))
    return suspects


def _likeness(
    new: Sequence[Item], older: Sequence[Item], meanings: Sequence[Meaning | None], snapshot: Snapshot
) -> Floats:
    """Returns how alike the facts are, with a row for each new one and a column for each older one."""
    texts = Texts({item.id: item.text for item in older}, snapshot.items)
    matches = [Match(texts, Words.of(item.text), meaning) for item, meaning in zip(new, meanings, strict=True)]
    scores = np.array([match.likeness if match.meaning else _WORDS_ALONE * match.words for match in matches])

    # The new facts are among the older ones too, and may have no stored vectors yet.
    places = {item.id: place for place, item in enumerate(older)}
    embedded = [meaning for meaning in meanings if meaning]
    for item, meaning in zip(new, embedded, strict=False):
        if item.id in places:
            cosines = np.array([other.vector @ meaning.vector for other in embedded])
            scores[:, places[item.id]] = meaning.scale.likeness(cosines)
    return scores


def _slot(item: Item) -> tuple[str, str]:
    return item.subject, item.predicate


def _are_comparable(new: Item, old: Item) -> bool:
    """Whether two facts are about one person, and `old` is from an earlier message."""
    is_earlier = old.evidence[0].message_id < new.evidence[0].message_id
    is_same_subject = old.subject == new.subject and old.project == new.project
    return is_earlier and is_same_subject and may_be_same(old.speaker, new.speaker)


def _contradicted(finding: Finding, new: Sequence[Item]) -> list[tuple[int, int]]:
    """Returns the finding's target with the stored fact from the same words, if it updates or ends that target."""
    if finding.action not in ("update", "end") or not isinstance(finding.target, Item):
        return []

    source = finding.source
    same_message = [item for item in new if item.evidence[0].message_id == source.message_id]
    same_words = [item for item in same_message if overlap(item.evidence[0].quote, source.quote)]
    if not same_words:
        return []
    stored = max(same_words, key=lambda item: len(item.clues & finding.item.clues))
    return [(stored.id, finding.target.id)]
