"""The jobs that call the LLM: distilling a batch of turns, and merging the attributes that this has added."""

import asyncio
from typing import Any

import numpy as np

from memlane_memory.encode.context import Context, messages_of
from memlane_memory.encode.models import Models
from memlane_memory.encode.worker import Commit
from memlane_memory.index.sheet import best
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.model import Usage
from memlane_memory.persona import extraction, merging
from memlane_memory.persona.answers import number_field, text_field
from memlane_memory.persona.categories import touches
from memlane_memory.persona.changes import Persona
from memlane_memory.persona.extraction import Line
from memlane_memory.persona.support import Known, supported
from memlane_memory.store import jobs, messages, passages, policies, schema, usage
from memlane_memory.store.items import Item
from memlane_memory.store.jobs import Claim
from memlane_memory.store.scopes import Shelf
from memlane_memory.text.clues import gist
from memlane_memory.text.language import language_of

_KNOWN_COMPARED = 2000
_MERGED_AT_ONCE = 24
_ONE_SUBJECT = 0.45


async def distil(context: Context, models: Models, claim: Claim) -> Commit:
    def commit(shelf: Shelf) -> None:
        now = context.clock.now()
        context.record(shelf, Usage(turns=len(claim.message_ids), rejected=findings.count(None)))
        standing = messages.by_ids(shelf, claim.message_ids)
        persona = Persona(shelf, snapshot, context.options.item_limit)
        for finding in sorted(filter(None, findings), key=lambda finding: finding.item.valid_from):
            if any(message.id == finding.item.evidence[0].message_id for message in standing):
                persona.learn(finding.item, repeats=finding.repeats, replaces=finding.replaces)
        on_topic = [message for message in standing if gist(topic) & gist(message.content[:4000])]
        if on_topic and not touches(topic, unwanted):
            whole_turns = messages.ids_of_turns(shelf, [message.turn_id for message in on_topic if message.turn_id])
            passages.file_under(shelf, topic, [*whole_turns, *(message.id for message in on_topic)])
        if context.vectorizer:
            jobs.add_once(shelf, "backfill", now)
            # A merge is paid for by the calls that batching saved, so there is never more than one call a turn.
            spent = usage.total(shelf)
            if len(persona.temporary()) >= merging.WORTH_A_CALL and spent.turns > spent.calls:
                jobs.add_once(shelf, "merge", now, models.key_holder)

    # Index first: distilling refines the verbatim items and files the passages that indexing makes.
    while await context.read(claim, lambda shelf: jobs.indexing_before(shelf, claim)):
        await asyncio.sleep(0.02)
    pairs = await context.read(claim, lambda shelf: messages_of(shelf, claim))
    unwanted = (await context.read(claim, policies.of)).undistilled
    lines = [line for pair in pairs for line in extraction.lines_of(*pair) if not touches(str(line), unwanted)]
    snapshot = await context.persona(claim)
    findings, topic = [], ""
    if lines:
        known = await _nearest_known(context, snapshot, lines)
        entries, answer = await models.ask(
            claim, extraction.prompt(lines, known.items, unwanted), extraction.schema(lines)
        )
        entries = [entry for entry in entries if entry.get("type") != extraction.NOTHING]
        findings, topic = [supported(entry, lines, known) for entry in entries], text_field(answer, "topic", 80)
    return commit


async def merge(context: Context, models: Models, claim: Claim) -> Commit:
    def commit(shelf: Shelf) -> None:
        persona = Persona(shelf, snapshot, context.options.item_limit)
        for entry in entries:
            number, text = number_field(entry, "group") or 0, text_field(entry, "fact")
            members = [persona.get(item.id) for item in groups[number - 1]] if 0 < number <= len(groups) else [None]
            standing = [item for item in members if item and merging.mergeable(item)]
            if len(standing) == len(members) and merging.faithful(text, standing):
                persona.merge(standing, text)
        shelf.update(schema.items, [item.id for item in new], temporary=False)
        jobs.add_once(shelf, "backfill", context.clock.now())

    snapshot = await context.persona(claim)
    new = [item for item in snapshot.all_items if item.temporary and merging.mergeable(item)][:_MERGED_AT_ONCE]
    settled = [item for item in snapshot.all_items if not item.temporary and merging.mergeable(item)]
    groups: list[list[Item]] = []
    entries: list[dict[str, Any]] = []
    if new and context.vectorizer:
        vectors = await context.vectorizer.vectors([item.text for item in new], query=False)
        rows = snapshot.items.rows_of([item.id for item in settled])
        cosines = np.hstack([vectors @ vectors.T, [snapshot.items.cosines(vector, rows) for vector in vectors]])
        scales = [await context.vectorizer.scale(language_of(item.text)) for item in new]
        groups = merging.components(
            new + settled, np.array([s.likeness(row) for s, row in zip(scales, cosines, strict=True)])
        )
    if groups:
        entries, _ = await models.ask(claim, merging.prompt(groups), merging.SCHEMA)
    return commit


async def _nearest_known(context: Context, snapshot: Snapshot, lines: list[Line]) -> Known:
    """The items that these lines might repeat or update."""
    last = max(line.message.id for line in lines)
    first = min(line.message.id for line in lines)
    earlier = [
        item
        for item in snapshot.all_items
        if item.status == "current" and not first <= item.evidence[0].message_id <= last
    ]
    earlier = [item for item in earlier if item.valid_from <= lines[-1].message.created_at][-_KNOWN_COMPARED:]
    words = gist(" ".join(map(str, lines)))
    scores = np.array([len(words & own) / (len(own) + 2) for own in (gist(item.text) for item in earlier)])
    alike = set()
    if context.vectorizer and earlier:
        rows = snapshot.items.rows_of([item.id for item in earlier])
        vectors = await context.vectorizer.vectors([str(line) for line in lines], query=False)
        cosines = np.array([snapshot.items.cosines(vector, rows) for vector in vectors])
        scores += cosines.max(axis=0)
        for line, row in zip(lines, cosines, strict=True):
            scale = await context.vectorizer.scale(language_of(line.quote))
            near = np.flatnonzero(scale.likeness(row) * scale.trust >= _ONE_SUBJECT)
            alike |= {(line.quote, earlier[place].id) for place in near}
    return Known([earlier[place] for place in sorted(best(scores, len(extraction.KNOWN_IDS)))], alike)
