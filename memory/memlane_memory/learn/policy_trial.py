"""Shows what a policy would learn from a sample chat. It takes the steps that a real one takes, and stores nothing."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from memlane_memory.errors import ModelUnavailable
from memlane_memory.learn.chat_models import SmallModels, account_of
from memlane_memory.learn.indexer import provisional_items
from memlane_memory.memories.persona import extraction, picked_sentences
from memlane_memory.memories.persona.extraction import BatchText, read_answer
from memlane_memory.memories.persona.verification import Verifier, was_misworded
from memlane_memory.priority import HEAD_START, run_in_background
from memlane_memory.protocols import ChatModel
from memlane_memory.store.items import Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.text.secrets import storable
from memlane_memory.values.chats import Message
from memlane_memory.values.policy import Policy
from memlane_memory.values.speakers import by_speaker
from memlane_memory.values.views import DroppedFinding, Learnt, PolicyTrial


async def try_policy(
    policy: Policy, chat: Sequence[Message], model: ChatModel | None, small: SmallModels, now: float, timeout: float
) -> PolicyTrial:
    said = await run_in_background(partial(_as_stored, policy, chat, now), HEAD_START)
    items = await run_in_background(partial(_provisional, policy, said, awaits_model=bool(model)), HEAD_START)
    dropped: list[DroppedFinding] = []
    try:
        async with asyncio.timeout(timeout):
            if model and account_of(model).model in small:
                items += await _picked(policy, said, model)
            elif model:
                found, dropped = await _distilled(policy, said, model)
                items = found + [item for item in items if was_misworded(item, dropped)]
    except TimeoutError:
        raise ModelUnavailable(f"The model did not answer within {timeout:g} seconds.") from None
    return PolicyTrial(
        items=[
            Learnt(item.text, item.type, item.evidence[0].quote, item.speaker or None, item.private) for item in items
        ],
        rejected=len(dropped),
        dropped=dropped,
        messages=[message.content for message in said],
        used_model=bool(model),
    )


def _as_stored(policy: Policy, chat: Sequence[Message], now: float) -> list[StoredMessage]:
    plain = StoredMessage(role="user", content="", created_at=now, utc_offset=0, fiction=policy.fiction)
    said = [part for message in chat for part in (by_speaker(message) if policy.speaker_prefixes else [message])]
    return [
        replace(plain, id=number, role=each.role, content=storable(each.content, policy.kept), name=each.name or "")
        for number, each in enumerate(said, 1)
    ]


def _provisional(policy: Policy, said: Sequence[StoredMessage], *, awaits_model: bool) -> list[Item]:
    pairs = zip(said, [None, *said], strict=False)
    return [item for pair in pairs for item in provisional_items(pair, policy, awaits_model=awaits_model)]


async def _picked(policy: Policy, said: Sequence[StoredMessage], model: ChatModel) -> list[Item]:
    plain = picked_sentences.to_pick_from(said, policy)
    if not plain:
        return []
    completion = await model.complete(picked_sentences.prompt(plain), picked_sentences.SCHEMA)
    entries, _ = read_answer(completion.text, "findings")
    return [item for item in picked_sentences.picked(entries, plain) if item.type in policy.types]


async def _distilled(
    policy: Policy, said: Sequence[StoredMessage], model: ChatModel
) -> tuple[list[Item], list[DroppedFinding]]:
    new = {each.id for each in said if each.role in ("user", *policy.learn_from)}
    transcript = BatchText.of(said, new, not_by_user={each.id for each in said if each.role != "user"})
    completion = await model.complete(extraction.prompt(transcript, policy), extraction.SCHEMA)

    def checked() -> tuple[list[Item], list[DroppedFinding]]:
        verifier = Verifier(transcript, read_answer(completion.text, "findings")[1], policy)
        return [each.item for each in verifier.kept if each.action in ("add", "update")], verifier.dropped

    return await run_in_background(checked, HEAD_START)
