"""Erases a whole tenant, user or space.

One short transaction takes its scopes from their owner, after which nothing can read or write them. Their rows are then
deleted in batches, by whichever process comes to it first.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from sqlalchemy import ColumnElement, Connection, Text, cast, delete, exists, func, literal, select, true, update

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


async def detach(database: Database, event: AuditEvent, now: float) -> tuple[list[int], Counts]:
    """The narrowest that the event names. Returns the ids of its scopes, and how much they hold."""
    whose = event.tenant, event.user, event.space
    own = select(schema.scopes.c.id).where(scopes.within(*whose)).correlate(None)

    def survey(connection: Connection) -> tuple[Counts, list[tuple[int, str]], list[tuple[int, str]]]:
        counts = (connection.scalar(select(func.count()).where(table.c.scope_id.in_(own))) for table in _COUNTED)
        named = Counts(dict(zip((table.name for table in _COUNTED), counts, strict=True)))
        return named, _turns(connection, event, true()), _words(connection, event, 0)

    def finish(connection: Connection) -> tuple[list[int], Counts]:
        number, rows = tombstones.begin(connection), schema.scopes.c
        ids = list(connection.scalars(select(rows.id).where(scopes.within(*whose)).order_by(rows.id).with_for_update()))
        _mark(connection, _turns(connection, event, schema.turns.c.id > marked), now)
        _mark(connection, _words(connection, event, marked_words), now)
        newest = (
            select(func.max(schema.turns.c.id))
            .where(schema.turns.c.scope_id.in_(own))
            .group_by(schema.turns.c.scope_id)
        )
        latest = _turns(connection, event, schema.turns.c.id.in_(newest.correlate(None)))
        tombstones.record(connection, (subject for _, subject in latest), 0, now)
        tombstones.record(connection, [tombstones.of_whole(*whose)], number, now)
        blocks.withdraw_all(connection, ids)
        ownerless = {"tenant": "", "user": cast(rows.id, Text), "space": "", "data_key": None}
        connection.execute(update(schema.scopes).where(scopes.within(*whose)).values(ownerless))
        for scope_id in ids:
            announce_erasure(connection, scope_id)
        if event.user is None:
            user_settings.erase_tenant(connection, event.tenant)
            policies.erase_tenant(connection, event.tenant)
        elif event.space is None:
            # What they have refused stays refused.
            user_settings.change(connection, event.tenant, event.user, timezone=None)
        total = Counts({**counts, "receipts": counts["receipts"] + receipts.erase(connection, *whose)})
        audit.record(connection, replace(event, counts=total), now)
        return ids, total

    counts, turns, words = await database.read_long(survey)
    marked, marked_words = await _mark_most(database, turns, now), await _mark_most(database, words, now)
    while erased := await database.write(lambda connection: receipts.erase(connection, *whose, _ROWS_AT_ONCE)):
        counts["receipts"] += erased
        if erased < _ROWS_AT_ONCE:
            break
        await wait_for_requests()
    return await database.write(finish, durable=True)


async def purge(database: Database) -> bool:
    """Deletes what is left of every erased scope. False if there was none."""
    if not await database.read(lambda connection: connection.scalar(_DETACHED.limit(1))):
        return False
    while await database.write(_purge_some):
        await wait_for_requests()
    return True


def _turns(connection: Connection, event: AuditEvent, which: ColumnElement[bool]) -> list[tuple[int, str]]:
    """The id and the subject of each."""
    rows, named = schema.turns.c, schema.scopes.c
    query = select(rows.id, rows.key, named.user, named.space).join_from(schema.turns, schema.scopes)
    query = query.where(scopes.within(event.tenant, event.user, event.space), which).order_by(rows.id)
    return [
        (row.id, tombstones.of_turn(Scope(tenant=event.tenant, user=row.user, space=row.space), row.key))
        for row in with_pauses(connection.execute(query))
    ]


def _words(connection: Connection, event: AuditEvent, after: int) -> list[tuple[int, str]]:
    """The same for the users' messages. Those that were imported have no turns."""
    rows, said = schema.scopes.c, schema.messages.c
    has_more = exists().where(said.scope_id == rows.id, said.id > after)
    found = []
    for scope_id in connection.scalars(
        select(rows.id).where(scopes.within(event.tenant, event.user, event.space), has_more)
    ).all():
        if tx := scopes.by_id(connection, scope_id):
            scope, texts = scopes.scope_of(tx), messages.texts(tx, ["user"], after)
            found += [(number, tombstones.of_words(scope, words_hash(text))) for number, _, text in texts]
    return sorted(found)


async def _mark_most(database: Database, rows: Sequence[tuple[int, str]], now: float) -> int:
    """All but the last batch. Returns the last id that is marked."""
    marked = 0
    for some in list(scopes.batched(rows, _ROWS_AT_ONCE))[:-1]:
        await wait_for_requests()
        await database.write(partial(_mark, rows=some, now=now))
        marked = some[-1][0]
    return marked


def _mark(connection: Connection, rows: Sequence[tuple[int, str]], now: float) -> None:
    """Dated back, because someone who starts afresh may well open a chat as they did before."""
    tombstones.record(connection, (subject for _, subject in rows), 0, now - 2 * RESEND_WINDOW)


def _purge_some(connection: Connection) -> bool:
    """False once all is gone."""
    hold(connection, "purge")
    scope_ids, room = connection.scalars(_DETACHED.limit(_ROWS_AT_ONCE)).all(), _ROWS_AT_ONCE
    for table in _PURGED:
        size = func.length(table.c.content) if table is schema.messages else literal(0)
        rows = connection.execute(select(table.c.id, size).where(table.c.scope_id.in_(scope_ids)).limit(room)).all()
        if some := next(scopes.by_weight(rows, lambda row: row[1], room, _BYTES_AT_ONCE), None):
            connection.execute(delete(table).where(table.c.id.in_([row.id for row in some])))
            if not (room := room - len(some)) or len(some) < len(rows):
                return True
    connection.execute(delete(schema.scopes).where(schema.scopes.c.id.in_(scope_ids)))
    return len(scope_ids) == _ROWS_AT_ONCE
