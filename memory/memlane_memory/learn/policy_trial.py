"""Shows what a policy would learn from a sample chat. It takes the steps that a real one takes, and stores nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from memlane_memory.errors import ExtractionError, OverCap
from memlane_memory.learn.chat_models import SmallModels, account_of
from memlane_memory.learn.indexer import provisional_items
from memlane_memory.learn.meter import Meter, Payer, Prompt, within
from memlane_memory.memories.persona import extraction, picked_sentences
from memlane_memory.memories.persona.extraction import BatchText, read_answer
from memlane_memory.memories.persona.verification import Verifier, was_misworded
from memlane_memory.priority import HEAD_START, run_in_background
from memlane_memory.protocols import ChatModel, Completion
from memlane_memory.store.items import Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.text.secrets import storable
from memlane_memory.values.chats import Message
from memlane_memory.values.policy import Policy
from memlane_memory.values.speakers import by_speaker
from memlane_memory.values.views import DroppedFinding, Learnt, PolicyTrial


@dataclass(frozen=True)
class TrialModel:
    """A chat model whose calls count toward a tenant's costs and caps, and toward no user's."""

    model: ChatModel
    meter: Meter
    tenant: str
    timeout: float

    async def complete(self, prompt: Prompt, schema: Mapping[str, Any]) -> Completion:
        payer = Payer(self.tenant, account_of(self.model))
        if await self.meter.is_at_a_cap(payer):
            raise OverCap("Today's cap on extraction tokens is reached, so no policy can be tried until midnight UTC.")
        try:
            completion = await within(self.timeout, self.model.complete(prompt, schema))
        except ExtractionError as error:
            await self.meter.count(payer, prompt, None, error)
            raise
        await self.meter.count(payer, prompt, completion)
        return completion


async def try_policy(
    policy: Policy, chat: Sequence[Message], model: TrialModel | None, small: SmallModels, now: float
) -> PolicyTrial:
    messages = await run_in_background(partial(_as_stored, policy, chat, now), HEAD_START)
    items = await run_in_background(partial(_provisional, policy, messages, awaits_model=bool(model)), HEAD_START)

    dropped: list[DroppedFinding] = []
    if model and account_of(model.model).model in small:
        items += await _picked(policy, messages, model)
    elif model:
        distilled, dropped = await _distilled(policy, messages, model)
        items = distilled + [item for item in items if was_misworded(item, dropped)]

    learnt = [
        Learnt(item.text, item.type, item.evidence[0].quote, item.speaker or None, item.private) for item in items
    ]
    return PolicyTrial(
        items=learnt,
        rejected=len(dropped),
        dropped=dropped,
        messages=[message.content for message in messages],
        used_model=bool(model),
    )


def _as_stored(policy: Policy, chat: Sequence[Message], now: float) -> list[StoredMessage]:
    """Returns the chat's messages as they would be stored, with ids from 1."""
    if policy.speaker_prefixes:
        chat = [part for message in chat for part in by_speaker(message)]
    return [
        StoredMessage(
            id=number,
            role=message.role,
            content=storable(message.content, policy.kept),
            name=message.name or "",
            created_at=now,
            utc_offset=0,
            fiction=policy.fiction,
        )
        for number, message in enumerate(chat, 1)
    ]


def _provisional(policy: Policy, messages: Sequence[StoredMessage], *, awaits_model: bool) -> list[Item]:
    """Returns the items that indexing would make."""
    pairs = zip(messages, [None, *messages], strict=False)
    return [item for pair in pairs for item in provisional_items(pair, policy, awaits_model=awaits_model)]


async def _picked(policy: Policy, messages: Sequence[StoredMessage], model: TrialModel) -> list[Item]:
    """Returns the sentences that a small model picks, as items."""
    candidates = picked_sentences.to_pick_from(messages, policy)
    if not candidates or "attribute" not in policy.types:
        return []

    completion = await model.complete(picked_sentences.prompt(candidates), picked_sentences.SCHEMA)
    entries, _ = read_answer(completion.text, "findings")
    return [item for item in picked_sentences.picked(entries, candidates) if item.type in policy.types]


async def _distilled(
    policy: Policy, messages: Sequence[StoredMessage], model: TrialModel
) -> tuple[list[Item], list[DroppedFinding]]:
    """Returns the items that a capable model finds, and its findings that fail a check."""
    new_ids = {message.id for message in messages if message.role in ("user", *policy.sources)}
    not_by_user = {message.id for message in messages if message.role != "user"}
    batch_text = BatchText.of(messages, new_ids, not_by_user=not_by_user)
    completion = await model.complete(extraction.prompt(batch_text, policy), extraction.SCHEMA)

    def checked() -> tuple[list[Item], list[DroppedFinding]]:
        _, answer = read_answer(completion.text, "findings")
        verifier = Verifier(batch_text, answer, policy)
        items = [finding.item for finding in verifier.kept if finding.action in ("add", "update")]
        return items, verifier.dropped

    return await run_in_background(checked, HEAD_START)
