"""Shows what a policy would learn from a sample chat. It takes the steps that a real one takes, and stores nothing."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from memlane_memory.errors import ModelUnavailable
from memlane_memory.learn.indexing import statement_types
from memlane_memory.learn.small_models import SmallModels
from memlane_memory.memories.persona import extraction, picking
from memlane_memory.memories.persona.answers import read_answer
from memlane_memory.memories.persona.statements import verbatim_items
from memlane_memory.memories.persona.transcript import Transcript
from memlane_memory.memories.persona.verification import Verifier
from memlane_memory.model import Message
from memlane_memory.policy import Policy
from memlane_memory.ports import Account, ChatModel
from memlane_memory.priority import HEAD_START, run_in_background
from memlane_memory.store.items import Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.text.quotes import overlap
from memlane_memory.text.speakers import by_speaker
from memlane_memory.text.storing import storable
from memlane_memory.views import Learnt, PolicyTrial


async def try_policy(
    policy: Policy, chat: Sequence[Message], model: ChatModel | None, small: SmallModels, now: float, timeout: float
) -> PolicyTrial:
    said = await run_in_background(partial(_as_stored, policy, chat, now), HEAD_START)
    verbatim = await run_in_background(partial(_verbatim, policy, said, distils=bool(model)), HEAD_START)
    try:
        async with asyncio.timeout(timeout):
            found, rejected = await _distilled(policy, said, model, small) if model else ([], 0)
    except TimeoutError:
        raise ModelUnavailable(f"The model did not answer within {timeout:g} seconds.") from None
    kept = [old for old in verbatim if not any(overlap(old.evidence[0].quote, new.evidence[0].quote) for new in found)]
    items = [
        Learnt(item.text, item.type, item.evidence[0].quote, item.speaker or None, item.private)
        for item in (*found, *kept)
    ]
    return PolicyTrial(items, rejected, [message.content for message in said], used_model=bool(model))


def _as_stored(policy: Policy, chat: Sequence[Message], now: float) -> list[StoredMessage]:
    plain = StoredMessage(role="user", content="", created_at=now, utc_offset=0, fiction=policy.fiction)
    said = [part for message in chat for part in (by_speaker(message) if policy.speaker_prefixes else [message])]
    return [
        replace(plain, id=number, role=each.role, content=storable(each.content, policy.kept), name=each.name or "")
        for number, each in enumerate(said, 1)
    ]


def _verbatim(policy: Policy, said: Sequence[StoredMessage], *, distils: bool) -> list[Item]:
    pairs = ((each, before) for each, before in zip(said, [None, *said], strict=False) if each.role == "user")
    types = () if policy.fiction else statement_types(policy, distils=distils)
    return [item for pair in pairs for item in verbatim_items(*pair) if item.type in types]


async def _distilled(
    policy: Policy, said: Sequence[StoredMessage], model: ChatModel, small: SmallModels
) -> tuple[list[Item], int]:
    """With the number of findings that failed a check, or that the policy excludes."""
    if isinstance(account := getattr(model, "account", None), Account) and account.model in small:
        if not (own := [each for each in said if each.role == "user"]) or not picking.suits(policy):
            return [], 0
        entries, _ = read_answer((await model.complete(picking.prompt(own), picking.SCHEMA)).text, "findings")
        return list(picking.picked(entries, own)), 0
    transcript = Transcript.of(said, {each.id for each in said if each.role in ("user", *policy.learn_from)})
    completion = await model.complete(extraction.prompt(transcript, policy), extraction.SCHEMA)

    def checked() -> tuple[list[Item], int]:
        verifier = Verifier(transcript, read_answer(completion.text, "findings")[0], policy)
        kept = [each for each in verifier.findings if each and verifier.wants(each.item)]
        return [each.item for each in kept if each.action in ("add", "update")], len(verifier.findings) - len(kept)

    return await run_in_background(checked, HEAD_START)
