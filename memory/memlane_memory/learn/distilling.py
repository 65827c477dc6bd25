"""The jobs that call the LLM: distilling a batch of turns, and merging the attributes that this has added."""

import asyncio
import time
from typing import Any

import numpy as np

from memlane_memory.index.column_table import best
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.learn.chat_models import ChatModels
from memlane_memory.learn.context import Context, messages_of
from memlane_memory.memories.persona import extraction, merging
from memlane_memory.memories.persona.answers import number_field, text_field
from memlane_memory.memories.persona.categories import touches
from memlane_memory.memories.persona.extraction import Statement
from memlane_memory.memories.persona.verification import Finding, KnownItems, supported
from memlane_memory.memories.persona.writing import Persona, unrelated
from memlane_memory.model import Usage
from memlane_memory.ports import Floats
from memlane_memory.priority import HEAD_START, run_in_background, with_pauses
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Claim
from memlane_memory.queue.worker import Commit, Postponed
from memlane_memory.store import messages, passages, schema, usage, user_settings
from memlane_memory.store.items import Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.text.language import language_of

_KNOWN_COMPARED = 2000
_MERGED_AT_ONCE = 24
_ONE_SUBJECT = 0.45
_WAIT_FOR_INDEXING = 1


async def distil(context: Context, models: ChatModels, claim: Claim) -> Commit:
    def commit(tx: ScopeTransaction) -> None:
        now = context.clock.now()
        context.record(tx, Usage(turns=len(claim.message_ids), rejected=findings.count(None)))
        standing = messages.standing(tx, claim.message_ids)
        persona = Persona(tx, snapshot, context.options.item_limit, strangers)
        for finding in kept:
            if finding.item.evidence[0].message_id in standing:
                persona.learn(finding.item, repeats=finding.repeats, replaces=finding.replaces)
        if filed := [message for message in on_topic if message.id in standing]:
            whole_turns = messages.ids_of_turns(tx, [message.turn_id for message in filed if message.turn_id])
            passages.file_under(tx, {topic: [*whole_turns, *(message.id for message in filed)]})
        if context.vectorizer:
            jobs.add_once(tx, "backfill", now)
            # A merge is paid for by the calls that batching saved, so there is never more than one call a turn.
            spent = usage.total(tx)
            if len(persona.temporary()) >= merging.WORTH_A_CALL and spent.turns > spent.calls:
                jobs.add_once(tx, "merge", now, models.key_holder)

    def read_lines() -> list[Statement]:
        lines = (line for pair in with_pauses(pairs) for line in extraction.lines_of(*pair))
        return [line for line in lines if not touches(str(line), unwanted)]

    def check() -> tuple[list[Finding | None], list[StoredMessage]]:
        subject = set() if touches(topic, unwanted) else stem_prefixes(topic)
        on_topic = [
            message for message, _ in with_pauses(pairs) if subject and subject & stem_prefixes(message.content[:4000])
        ]
        return supported(entries, lines, known), on_topic

    await _until_indexed(context, claim)
    pairs = await context.read(claim, lambda tx: messages_of(tx, claim))
    unwanted = (await context.read(claim, user_settings.of)).undistilled
    lines, snapshot = await run_in_background(read_lines, HEAD_START), await context.persona(claim)
    entries: list[dict[str, Any]] = []
    topic, known = "", KnownItems()
    if lines:
        known = await _nearest_known(context, snapshot, lines)
        prompt = await run_in_background(
            lambda: (extraction.prompt(lines, known.items, unwanted), extraction.schema(lines)), HEAD_START
        )
        entries, answer = await models.ask(claim, *prompt)
        entries = [entry for entry in entries if entry.get("type") != extraction.NOTHING]
        topic = text_field(answer, "topic", 80)
    findings, on_topic = await run_in_background(check, HEAD_START)
    kept = sorted(filter(None, findings), key=lambda finding: finding.item.valid_from)
    named = {each for finding in kept for each in (finding.repeats, finding.replaces)}
    strangers = await run_in_background(lambda: unrelated(snapshot, (each.item for each in kept)) - named, HEAD_START)
    return commit


async def _until_indexed(context: Context, claim: Claim) -> None:
    """Distilling refines the verbatim items, and files the passages, that indexing makes."""
    end = time.monotonic() + _WAIT_FOR_INDEXING
    while await context.read(claim, lambda tx: jobs.indexing_before(tx, claim)):
        if time.monotonic() > end:
            raise Postponed(due_at=context.clock.now() + _WAIT_FOR_INDEXING)
        await asyncio.sleep(0.02)


async def merge(context: Context, models: ChatModels, claim: Claim) -> Commit:
    def commit(tx: ScopeTransaction) -> None:
        persona = Persona(tx, snapshot, context.options.item_limit)
        for entry in entries:
            number, text = number_field(entry, "group") or 0, text_field(entry, "fact")
            members = [persona.get(item.id) for item in groups[number - 1]] if 0 < number <= len(groups) else [None]
            standing = [item for item in members if item and merging.mergeable(item)]
            if len(standing) == len(members) and merging.faithful(text, standing):
                persona.merge(standing, text)
        tx.update(schema.items, [item.id for item in new], temporary=False)
        jobs.add_once(tx, "backfill", context.clock.now())

    def grouped() -> list[list[Item]]:
        settled = [item for item in candidates if not item.temporary]
        rows = snapshot.items.rows_of([item.id for item in settled])
        cosines = np.hstack(
            [vectors @ vectors.T, [snapshot.items.cosines(vector, rows) for vector in with_pauses(vectors)]]
        )
        return merging.components(
            new + settled, np.array([s.likeness(row) for s, row in zip(scales, cosines, strict=True)])
        )

    snapshot = await context.persona(claim)
    candidates = await run_in_background(
        lambda: list(filter(merging.mergeable, with_pauses(snapshot.all_items))), HEAD_START
    )
    new = [item for item in candidates if item.temporary][:_MERGED_AT_ONCE]
    groups: list[list[Item]] = []
    entries: list[dict[str, Any]] = []
    if new and context.vectorizer:
        vectors = await context.vectorizer.vectors([item.text for item in new], query=False)
        scales = [await context.vectorizer.scale(language_of(item.text)) for item in new]
        groups = await run_in_background(grouped, HEAD_START)
    if groups:
        entries, _ = await models.ask(claim, merging.prompt(groups), merging.SCHEMA)
    return commit


async def _nearest_known(context: Context, snapshot: Snapshot, lines: list[Statement]) -> KnownItems:
    """The items that these lines might repeat or update."""

    def by_words() -> tuple[list[Item], Floats]:
        first, last = min(line.message.id for line in lines), max(line.message.id for line in lines)
        earlier = [
            item
            for item in with_pauses(snapshot.all_items)
            if item.status == "current" and not first <= item.evidence[0].message_id <= last
        ]
        earlier = [item for item in earlier if item.valid_from <= lines[-1].message.created_at][-_KNOWN_COMPARED:]
        words, owns = (
            stem_prefixes(" ".join(map(str, lines))),
            (stem_prefixes(item.text) for item in with_pauses(earlier)),
        )
        return earlier, np.array([len(words & own) / (len(own) + 2) for own in owns])

    earlier, scores = await run_in_background(by_words, HEAD_START)
    alike = set()
    if context.vectorizer and earlier:
        rows = snapshot.items.rows_of([item.id for item in earlier])
        vectors = await context.vectorizer.vectors([str(line) for line in lines], query=False)
        cosines = await run_in_background(
            lambda: np.array([snapshot.items.cosines(vector, rows) for vector in vectors])
        )
        scores += cosines.max(axis=0)
        for line, row in zip(lines, cosines, strict=True):
            scale = await context.vectorizer.scale(language_of(line.quote))
            near = np.flatnonzero(scale.likeness(row) * scale.trust >= _ONE_SUBJECT)
            alike |= {(line.quote, earlier[place].id) for place in near}
    return KnownItems([earlier[place] for place in sorted(best(scores, len(extraction.KNOWN_IDS)))], alike)
