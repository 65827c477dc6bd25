"""What users have had hidden in a chat: the copy that is kept of it, and how it is brought back or erased."""

from dataclasses import replace

from memlane_memory.erasure import removal
from memlane_memory.erasure.redaction import GAP
from memlane_memory.erasure.removal import Counts, Rewrite
from memlane_memory.errors import InvalidInput, NotFound
from memlane_memory.store import audit, forgettings, items, messages, schema, scopes
from memlane_memory.store.forgettings import UNDO_FOR, Copy, Forgetting
from memlane_memory.store.items import Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.values.operations import AuditEvent
from memlane_memory.values.views import Forgotten, iso


def copy(forgetting_id: int, tx: ScopeTransaction, rewrite: Rewrite) -> None:
    """Adds to the copy what one transaction of the erasure is about to change."""
    for forgetting in forgettings.find(tx, done=False, only=forgetting_id):
        kept = forgetting.copy
        lost = list(rewrite.lost)
        for message, left in rewrite.contents.items():
            kept.messages.setdefault(message.id, message)
            kept.left[message.id] = left

        requoted = [item_id for item_id, _ in rewrite.quotes]
        for item in items.by_ids(tx, {*lost, *requoted}):
            kept.items.setdefault(item.id, item)
        kept.lost.update(lost)

        for item in items.predecessors(tx, lost):
            if item.status == "superseded" and item.id not in lost:
                kept.successors[item.id] = item.successor_id or 0
        forgettings.keep(tx, forgetting_id, kept)


def listed(tx: ScopeTransaction) -> list[Forgotten]:
    """Returns what is hidden and can still be brought back, newest first."""
    return [_view(forgetting) for forgetting in reversed(forgettings.find(tx, done=True))]


def undo(tx: ScopeTransaction, forgetting_id: int, actor: str, now: float) -> Counts:
    """Brings back the hidden messages and items, the items under new ids. Summaries and topics do not come back."""
    kept = _copy_of(tx, forgetting_id)
    present = {message.id: message for message in messages.by_ids(tx, list(kept.messages), retired_too=True)}
    for message_id, left in kept.left.items():
        content = present[message_id].content if message_id in present else ""
        if content != left:
            raise InvalidInput(
                "More of the same message was forgotten later. Undo that first.", reason="undo_later_first"
            )

    for original in kept.messages.values():
        message = _without_the_request(kept, original)
        if message.id in present:
            messages.rewrite(tx, message)
        else:
            messages.put_back(tx, message)
    removal.index_again(tx, list(kept.messages), now)
    item_count = _put_back_items(tx, kept)

    counts = Counts(messages=len(kept.messages), items=item_count)
    _close(tx, forgetting_id, AuditEvent.of(actor, "restore", scopes.scope_of(tx)), counts, now)
    return counts


def delete_copy(tx: ScopeTransaction, forgetting_id: int, actor: str, now: float) -> Counts:
    """Erases the hidden copy, so that the forgetting can no longer be undone."""
    kept = _copy_of(tx, forgetting_id)
    counts = Counts(messages=len(kept.messages), items=len(kept.lost))
    _close(tx, forgetting_id, AuditEvent.of(actor, "erase", scopes.scope_of(tx)), counts, now)
    return counts


def _view(forgetting: Forgetting) -> Forgotten:
    kept = forgetting.copy
    return Forgotten(
        id=forgetting.id,
        at=iso(forgetting.at),
        until=iso(forgetting.at + UNDO_FOR),
        items=[item.text for item in kept.items.values() if item.id in kept.lost and item.status == "current"],
        messages=[message.content for _, message in sorted(kept.messages.items())],
    )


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
    forgettings.delete_copies(tx, [forgetting_id])
    audit.record(tx.connection, replace(event, target=f"forgotten {forgetting_id}", counts=counts), now)


def _put_back_items(tx: ScopeTransaction, kept: Copy) -> int:
    """Gives the items back their evidence, and stores the lost ones again. Returns how many were stored."""
    cited = [source.message_id for item in kept.items.values() for source in (*item.evidence, *item.borrowed)]
    stored_message_ids = set(tx.ids_where(schema.messages.c.id, cited))
    _put_back_evidence(tx, kept)

    restored = _restorable(kept, stored_message_ids)
    taken_keys = items.by_keys(tx, [item.key for item in restored if item.key])
    restored = [replace(item, key=None) if item.key in taken_keys else item for item in restored]

    # This maps an id in the copy to the item's id now. A successor that was never lost keeps its own.
    successor_ids = tx.ids_where(schema.items.c.id, [item.successor_id for item in restored])
    new_ids = {item_id: item_id for item_id in successor_ids}
    for item in restored:
        new_ids[item.id] = items.add(tx, item)

    for item in restored:
        successor_id = new_ids.get(item.successor_id or 0)
        status = item.status
        if status == "absorbed" and not successor_id:
            status = "current"
        tx.update(schema.items, [new_ids[item.id]], status=status, successor_id=successor_id)

    for item in restored:
        if item.borrowed:
            _absorb_stand_ins(tx, item, new_ids[item.id])

    for item in items.by_ids(tx, kept.successors):
        if item.status == "superseded" and kept.successors[item.id] in new_ids:
            tx.update(schema.items, [item.id], successor_id=new_ids[kept.successors[item.id]])
    return len(restored)


def _put_back_evidence(tx: ScopeTransaction, kept: Copy) -> None:
    """Gives the items that only lost a quote their original quotes from the hidden messages."""
    for item in items.by_ids(tx, kept.items.keys() - kept.lost):
        items.requote(tx, {(item.id, source): "" for source in item.evidence if source.message_id in kept.messages})
        original = [source for source in kept.items[item.id].evidence if source.message_id in kept.messages]
        items.add_evidence(tx, item.id, original)
        # An update with no values gives the item a new revision.
        tx.update(schema.items, [item.id])


def _restorable(kept: Copy, stored_message_ids: set[int]) -> list[Item]:
    """Returns the lost items that can come back, each with the evidence whose messages are still stored.

    A merged item stays away, since its parts have taken its place.
    """
    restorable = []
    for item_id in sorted(kept.lost & kept.items.keys()):
        item = kept.items[item_id]
        if item.origin == "merged" or item.status == "retired":
            continue

        evidence = tuple(source for source in item.evidence if source.message_id in stored_message_ids)
        has_borrowed_words = all(source.message_id in stored_message_ids for source in item.borrowed)
        if evidence and has_borrowed_words:
            restorable.append(replace(item, evidence=evidence))
    return restorable


def _absorb_stand_ins(tx: ScopeTransaction, item: Item, new_id: int) -> None:
    """Has a restored item absorb the items of its own quote, which stood in for it while it was hidden."""
    source = item.evidence[0]
    others = items.by_ids(tx, items.citing(tx, [source.message_id]))
    stand_ins = {other.id for other in others if other.status == "current" and other.text == source.quote}
    tx.update(schema.items, sorted(stand_ins - {new_id}), status="absorbed", successor_id=new_id)
