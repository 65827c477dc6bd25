"""What users have had hidden in a chat: the copy that is kept of it, and how it is brought back or erased."""

from dataclasses import replace
from functools import partial

from memlane_memory.erasure import removal
from memlane_memory.erasure.redaction import GAP
from memlane_memory.erasure.removal import Counts, Rewrite
from memlane_memory.errors import InvalidInput, NotFound
from memlane_memory.store import audit, forgettings, items, messages, schema, scopes
from memlane_memory.store.forgettings import UNDO_FOR, Copy
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.values.operations import AuditEvent
from memlane_memory.values.views import Forgotten, iso


def copy(forgetting_id: int, tx: ScopeTransaction, rewrite: Rewrite) -> None:
    """Adds to the copy what one transaction of the erasure is about to change."""
    for forgetting in forgettings.find(tx, done=False, only=forgetting_id):
        kept, lost = forgetting.copy, list(rewrite.lost)
        for message, left in rewrite.contents.items():
            kept.messages.setdefault(message.id, message)
            kept.left[message.id] = left
        for item in items.by_ids(tx, {*lost, *(item_id for item_id, _ in rewrite.quotes)}):
            kept.items.setdefault(item.id, item)
        kept.lost.update(lost)
        earlier = (item for item in items.predecessors(tx, lost) if item.status == "superseded")
        kept.successors.update({item.id: item.successor_id or 0 for item in earlier if item.id not in lost})
        forgettings.keep(tx, forgetting_id, kept)


def listed(tx: ScopeTransaction) -> list[Forgotten]:
    return [
        Forgotten(
            id=each.id,
            at=iso(each.at),
            until=iso(each.at + UNDO_FOR),
            items=[i.text for i in each.copy.items.values() if i.id in each.copy.lost and i.status == "current"],
            messages=[message.content for _, message in sorted(each.copy.messages.items())],
        )
        for each in reversed(forgettings.find(tx, done=True))
    ]


def undo(tx: ScopeTransaction, forgetting_id: int, actor: str, now: float) -> Counts:
    """Messages and items come back, the items under new ids. Summaries and topics do not."""
    kept = _copy_of(tx, forgetting_id)
    present = {message.id: message for message in messages.by_ids(tx, list(kept.messages), retired_too=True)}
    if any((present[each].content if each in present else "") != left for each, left in kept.left.items()):
        raise InvalidInput("More of the same message was forgotten later. Undo that first.")
    for message in map(partial(_without_the_request, kept), kept.messages.values()):
        if message.id in present:
            messages.rewrite(tx, message)
        else:
            messages.put_back(tx, message)
    removal.index_again(tx, list(kept.messages), now)
    counts = Counts(messages=len(kept.messages), items=_put_back_items(tx, kept))
    _close(tx, forgetting_id, AuditEvent.of(actor, "restore", scopes.scope_of(tx)), counts, now)
    return counts


def erase(tx: ScopeTransaction, forgetting_id: int, actor: str, now: float) -> Counts:
    kept = _copy_of(tx, forgetting_id)
    counts = Counts(messages=len(kept.messages), items=len(kept.lost))
    _close(tx, forgetting_id, AuditEvent.of(actor, "erase", scopes.scope_of(tx)), counts, now)
    return counts


def _without_the_request(kept: Copy, message: StoredMessage) -> StoredMessage:
    """Returns a message that also told something else, without the words that asked to forget."""
    for item in kept.items.values():
        source = item.evidence[0]
        is_request = item.id in kept.lost and item.status == "retired" and not item.plain_speech and item.is_literal
        if is_request and source.message_id == message.id and not message.retired_at:
            message = message.shortened_to(message.content.replace(source.quote, GAP))
    return message


def _copy_of(tx: ScopeTransaction, forgetting_id: int) -> Copy:
    for forgetting in forgettings.find(tx, done=True, only=forgetting_id):
        return forgetting.copy
    raise NotFound("Nothing is hidden under this id.")


def _close(tx: ScopeTransaction, forgetting_id: int, event: AuditEvent, counts: Counts, now: float) -> None:
    forgettings.erase(tx, [forgetting_id])
    audit.record(tx.connection, replace(event, target=f"forgotten {forgetting_id}", counts=counts), now)


def _put_back_items(tx: ScopeTransaction, kept: Copy) -> int:
    """A merged item stays away, since its parts have taken its place."""
    cited = [source.message_id for item in kept.items.values() for source in (*item.evidence, *item.borrowed)]
    stored = set(tx.ids_where(schema.messages.c.id, cited))
    for item in items.by_ids(tx, kept.items.keys() - kept.lost):
        items.requote(tx, {(item.id, source): "" for source in item.evidence if source.message_id in kept.messages})
        items.add_evidence(tx, item.id, [e for e in kept.items[item.id].evidence if e.message_id in kept.messages])
        tx.update(schema.items, [item.id])
    lost = (kept.items[each] for each in sorted(kept.lost & kept.items.keys()))
    back = [replace(item, evidence=tuple(e for e in item.evidence if e.message_id in stored)) for item in lost]
    back = [item for item in back if item.evidence and item.origin != "merged" and item.status != "retired"]
    back = [item for item in back if all(source.message_id in stored for source in item.borrowed)]
    taken = items.by_keys(tx, [item.key for item in back if item.key])
    back = [replace(item, key=None) if item.key in taken else item for item in back]
    ids = {each: each for each in tx.ids_where(schema.items.c.id, [item.successor_id for item in back])}
    ids |= {item.id: items.add(tx, item) for item in back}
    for item in back:
        successor_id = ids.get(item.successor_id or 0)
        status = "current" if item.status == "absorbed" and not successor_id else item.status
        tx.update(schema.items, [ids[item.id]], status=status, successor_id=successor_id)
    for item in (each for each in back if each.borrowed):
        # Its own words have stood in for it.
        others = items.by_ids(tx, items.citing(tx, [item.evidence[0].message_id]))
        quotes = [each.id for each in others if each.status == "current" and each.text == item.evidence[0].quote]
        tx.update(schema.items, sorted(set(quotes) - {ids[item.id]}), status="absorbed", successor_id=ids[item.id])
    for item in items.by_ids(tx, kept.successors):
        if item.status == "superseded" and kept.successors[item.id] in ids:
            tx.update(schema.items, [item.id], successor_id=ids[kept.successors[item.id]])
    return len(back)
