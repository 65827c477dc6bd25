"""Lists a user's projects, and takes what is about the person out of one before it is erased."""

from collections import Counter
from dataclasses import replace

from sqlalchemy import func, select

from memlane_memory.memories.episodic import index_now, split
from memlane_memory.store import items, messages, schema
from memlane_memory.store.items import Evidence
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.values.views import ProjectView, iso

_MESSAGES = schema.messages.c


def listed(tx: ScopeTransaction, now: float) -> list[ProjectView]:
    """Returns the projects, with the one that was worked in last first."""
    last_at = func.max(_MESSAGES.created_at)
    query = select(_MESSAGES.project, func.count(), last_at).where(_MESSAGES.scope_id == tx.id, _MESSAGES.project != "")
    rows = tx.connection.execute(query.group_by(_MESSAGES.project).order_by(last_at.desc())).all()
    current = Counter(item.project for item in items.every(tx) if item.is_in_profile(now)) if rows else Counter()
    return [ProjectView(name, count, current[name], iso(at)) for name, count, at in rows]


def spare_the_person(tx: ScopeTransaction, project: str, now: float) -> None:
    """Gives each fact about the person that was said in the project a note with its quote, to rest on instead."""
    message_ids = set(messages.of_project(tx, project))
    notes: dict[Evidence, Evidence] = {}
    for item in items.by_ids(tx, items.citing(tx, sorted(message_ids))):
        if item.project or item.status == "retired":
            continue
        for source in item.evidence:
            if source.message_id not in message_ids:
                continue
            if source not in notes:
                note = StoredMessage(
                    role="note", content=source.quote, created_at=item.valid_from, utc_offset=item.utc_offset
                )
                (note_id,) = messages.add_apart(tx, [note])
                index_now(tx, list(split(replace(note, id=note_id), None)), now)
                notes[source] = Evidence(note_id, source.quote)
            items.move_source(tx, item.id, source, notes[source].message_id)
