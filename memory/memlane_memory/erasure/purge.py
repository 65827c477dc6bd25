"""Erases a whole tenant, user or space.

One short transaction takes its scopes from their owner, after which nothing can read or write them. Their rows are
then deleted in batches, by whichever process comes to it first.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Text,
    cast,
    delete,
    exists,
    func,
    literal,
    select,
    true,
    update,
)

from memlane_memory.erasure.removal import Counts
from memlane_memory.priority import wait_for_requests, with_pauses
from memlane_memory.store import audit, blocks, messages, policies, receipts, schema, scopes, tombstones, user_settings
from memlane_memory.store.backend import announce_erasure, hold
from memlane_memory.store.database import Database
from memlane_memory.store.turns import RESEND_WINDOW
from memlane_memory.values.chats import Scope, words_hash
from memlane_memory.values.operations import AuditEvent

_COUNTED = (
    schema.conversations, schema.messages, schema.passages, schema.items, schema.topics, schema.blocks, schema.jobs,
)  # fmt: skip
# Each table comes before those that it refers to, so that no deletion cascades.
_PURGED = (
    schema.jobs, schema.evidence, schema.passages, schema.items, schema.topics, schema.injections, schema.removals,
    schema.summaries, schema.forgettings, schema.messages, schema.turns, schema.conversations, schema.usage,
    schema.borrowings, schema.cuts,
)  # fmt: skip
_ROWS_AT_ONCE = 500
_BYTES_AT_ONCE = 2**21
_DETACHED = select(schema.scopes.c.id).where(schema.scopes.c.tenant == "")
"""The scopes that have been taken from their owners."""

_Subjects = list[tuple[int, str]]
"""The ids of turns or of messages, in order, each with the subject of the tombstone that marks it as erased."""


async def detach(database: Database, event: AuditEvent, now: float) -> tuple[list[int], Counts]:
    """Takes the scopes from the narrowest owner that the event names. Returns their ids, and how much they hold."""
    counts, turns, words = await database.read_long(partial(_survey, event=event))

    # Most tombstones are written and most receipts erased in batches, so that the last transaction is short.
    marked_turn_id = await _mark_most(database, turns, now)
    marked_message_id = await _mark_most(database, words, now)
    owner = (event.tenant, event.user, event.space)
    while erased := await database.write(lambda connection: receipts.erase(connection, *owner, _ROWS_AT_ONCE)):
        counts["receipts"] += erased
        if erased < _ROWS_AT_ONCE:
            break
        await wait_for_requests()

    def finish(connection: Connection) -> tuple[list[int], Counts]:
        number = tombstones.begin(connection)
        scope_ids = _lock_scopes(connection, event)

        _mark(connection, _turn_subjects(connection, event, schema.turns.c.id > marked_turn_id), now)
        _mark(connection, _word_subjects(connection, event, marked_message_id), now)
        _mark_newest_turns(connection, event, now)
        tombstones.record(connection, [tombstones.of_whole(*owner)], number, now)

        _disown(connection, event, scope_ids)
        _erase_settings(connection, event)

        receipt_count = counts["receipts"] + receipts.erase(connection, *owner)
        total = Counts({**counts, "receipts": receipt_count})
        audit.record(connection, replace(event, counts=total), now)
        return scope_ids, total

    return await database.write(finish, durable=True)


async def purge(database: Database) -> bool:
    """Deletes what is left of every erased scope. Returns False if there was none."""
    if not await database.read(lambda connection: connection.scalar(_DETACHED.limit(1))):
        return False
    while await database.write(_purge_some):
        await wait_for_requests()
    return True


def _is_erased_scope(event: AuditEvent) -> ColumnElement[bool]:
    return scopes.within(event.tenant, event.user, event.space)


def _scope_ids(event: AuditEvent) -> Select[Any]:
    """Returns a subquery for the ids of the scopes that the event erases."""
    return select(schema.scopes.c.id).where(_is_erased_scope(event)).correlate(None)


def _survey(connection: Connection, event: AuditEvent) -> tuple[Counts, _Subjects, _Subjects]:
    """Returns how much the scopes hold, the subjects of their turns, and the subjects of the users' messages."""
    scope_ids = _scope_ids(event)
    counts = Counts()
    for table in _COUNTED:
        query = select(func.count()).where(table.c.scope_id.in_(scope_ids))
        counts[table.name] = connection.scalar(query) or 0
    return counts, _turn_subjects(connection, event, true()), _word_subjects(connection, event, 0)


def _turn_subjects(connection: Connection, event: AuditEvent, which: ColumnElement[bool]) -> _Subjects:
    """Returns the id and the subject of each turn that meets the condition."""
    query = (
        select(schema.turns.c.id, schema.turns.c.key, schema.scopes.c.user, schema.scopes.c.space)
        .join_from(schema.turns, schema.scopes)
        .where(_is_erased_scope(event), which)
        .order_by(schema.turns.c.id)
    )
    subjects = []
    for row in with_pauses(connection.execute(query)):
        scope = Scope(tenant=event.tenant, user=row.user, space=row.space)
        subjects.append((row.id, tombstones.of_turn(scope, row.key)))
    return subjects


def _word_subjects(connection: Connection, event: AuditEvent, after: int) -> _Subjects:
    """Returns the id and the subject of each of the users' messages after this id. Imported ones have no turns."""
    has_more = exists().where(schema.messages.c.scope_id == schema.scopes.c.id, schema.messages.c.id > after)
    query = select(schema.scopes.c.id).where(_is_erased_scope(event), has_more)

    subjects = []
    for scope_id in connection.scalars(query).all():
        tx = scopes.by_id(connection, scope_id)
        if not tx:
            continue
        scope = scopes.scope_of(tx)
        for message_id, _, text in messages.texts(tx, ["user"], after):
            subjects.append((message_id, tombstones.of_words(scope, words_hash(text))))
    return sorted(subjects)


async def _mark_most(database: Database, subjects: _Subjects, now: float) -> int:
    """Writes tombstones for all but the last batch of the subjects. Returns the last id that is marked."""
    marked_id = 0
    batches = list(scopes.batched(subjects, _ROWS_AT_ONCE))
    for batch in batches[:-1]:
        await wait_for_requests()
        await database.write(partial(_mark, subjects=batch, now=now))
        marked_id, _ = batch[-1]
    return marked_id


def _mark(connection: Connection, subjects: Sequence[tuple[int, str]], now: float) -> None:
    """Writes backdated tombstones, because someone who starts afresh may well open a chat as they did before."""
    tombstones.record(connection, (subject for _, subject in subjects), 0, now - 2 * RESEND_WINDOW)


def _mark_newest_turns(connection: Connection, event: AuditEvent, now: float) -> None:
    """Writes a tombstone that is not backdated for the newest turn of each scope."""
    newest_ids = (
        select(func.max(schema.turns.c.id))
        .where(schema.turns.c.scope_id.in_(_scope_ids(event)))
        .group_by(schema.turns.c.scope_id)
        .correlate(None)
    )
    newest = _turn_subjects(connection, event, schema.turns.c.id.in_(newest_ids))
    tombstones.record(connection, (subject for _, subject in newest), 0, now)


def _lock_scopes(connection: Connection, event: AuditEvent) -> list[int]:
    """Locks the rows of the scopes that the event erases, and returns their ids."""
    query = select(schema.scopes.c.id).where(_is_erased_scope(event)).order_by(schema.scopes.c.id).with_for_update()
    return list(connection.scalars(query))


def _disown(connection: Connection, event: AuditEvent, scope_ids: list[int]) -> None:
    """Withdraws the scopes' blocks, takes away their owner and their data key, and announces the erasure."""
    blocks.withdraw_all(connection, scope_ids)
    ownerless = {"tenant": "", "user": cast(schema.scopes.c.id, Text), "space": "", "data_key": None}
    connection.execute(update(schema.scopes).where(_is_erased_scope(event)).values(ownerless))
    for scope_id in scope_ids:
        announce_erasure(connection, scope_id)


def _erase_settings(connection: Connection, event: AuditEvent) -> None:
    if event.user is None:
        user_settings.erase_tenant(connection, event.tenant)
        policies.erase_tenant(connection, event.tenant)
    elif event.space is None:
        # Only the time zone goes, so that what the user has refused stays refused.
        user_settings.change(connection, event.tenant, event.user, timezone=None)


def _purge_some(connection: Connection) -> bool:
    """Deletes one batch of the detached scopes' rows. Returns False once all are gone."""
    hold(connection, "purge")
    scope_ids = connection.scalars(_DETACHED.limit(_ROWS_AT_ONCE)).all()

    room = _ROWS_AT_ONCE
    for table in _PURGED:
        size = func.length(table.c.content) if table is schema.messages else literal(0)
        query = select(table.c.id, size).where(table.c.scope_id.in_(scope_ids)).limit(room)
        rows = connection.execute(query).all()
        batch = next(scopes.by_weight(rows, lambda row: row[1], room, _BYTES_AT_ONCE), None)
        if not batch:
            continue

        connection.execute(delete(table).where(table.c.id.in_([row.id for row in batch])))
        room -= len(batch)
        if not room or len(batch) < len(rows):
            return True

    connection.execute(delete(schema.scopes).where(schema.scopes.c.id.in_(scope_ids)))
    return len(scope_ids) == _ROWS_AT_ONCE
