"""A user's memory as plain records, one for each line of an export."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from dataclasses import asdict
from functools import partial
from typing import Any

from sqlalchemy import Connection

from memlane_memory.erasure import hidden
from memlane_memory.manage import listings
from memlane_memory.manage.listings import item_view
from memlane_memory.priority import wait_for_requests
from memlane_memory.store import items, messages, scopes, summaries, user_settings
from memlane_memory.store.database import Database
from memlane_memory.values.chats import Scope
from memlane_memory.values.records import EXPORT_VERSION
from memlane_memory.values.views import Forgotten, ItemRecord, MessageRecord, UserSettings

_PAGE = 500
_PAGE_BYTES = 2**22
_RECORDS_BETWEEN_PAUSES = 200


async def records(database: Database, scope: Scope, all_spaces: bool) -> AsyncIterator[dict[str, Any]]:
    """Yields the records of an export.

    Each space's messages come before its items. Every record has the version, so a file can be split.
    """
    record_numbers = itertools.count(1)

    async def stamped(kind: str, space: str, value: Any) -> dict[str, Any]:
        await asyncio.sleep(0)  # A reader that never has to wait would keep the event loop to itself.
        if next(record_numbers) % _RECORDS_BETWEEN_PAUSES == 0:
            await wait_for_requests()
        fields = asdict(value)
        fields.pop("taken_for_private", None)  # It is not stored.
        return {"record": kind, "version": EXPORT_VERSION, **fields, "space": space}

    spaces = await database.read(partial(scopes.spaces_of, scope=scope, all_spaces=all_spaces and not scope.is_shared))
    for space, scope_id in spaces.items():
        topics = await database.read_long(partial(_topics, scope_id=scope_id))
        after = 0
        while page := await database.read_long(partial(_messages, scope_id=scope_id, after=after, topics=topics)):
            after = page[-1].id
            for message in page:
                yield await stamped("message", space, message)
        for item in await database.read_long(partial(_items, scope_id=scope_id)):
            yield await stamped("item", space, item)
        for forgotten in await database.read_long(partial(_forgotten, scope_id=scope_id)):
            yield await stamped("forgotten", space, forgotten)

    settings = await database.read(partial(user_settings.find, tenant=scope.tenant, user=scope.user))
    if settings != UserSettings() and not scope.is_shared:
        yield await stamped("settings", "", settings)


def _topics(connection: Connection, scope_id: int) -> dict[int, str]:
    """Returns the name of each message's topic, by message id."""
    tx = scopes.by_id(connection, scope_id)
    if not tx:
        return {}
    return {message_id: topic.name for topic in listings.topics(tx) for message_id in topic.messages}


def _messages(connection: Connection, scope_id: int, after: int, topics: dict[int, str]) -> list[MessageRecord]:
    tx = scopes.by_id(connection, scope_id)
    if not tx:
        return []
    page = messages.page(tx, after, _PAGE, _PAGE_BYTES)
    running_summaries = summaries.up_to(tx, [message.id for message in page])
    return [
        MessageRecord(
            **vars(view),
            fingerprint=message.fingerprint,
            topic=topics.get(message.id),
            summary=running_summaries.get(message.id),
            fiction=message.fiction,
        )
        for message, view in zip(page, listings.message_views(tx, page), strict=True)
    ]


def _items(connection: Connection, scope_id: int) -> list[ItemRecord]:
    tx = scopes.by_id(connection, scope_id)
    if not tx:
        return []
    return [
        ItemRecord(**vars(item_view(item)), cues=item.cues, read_for_lists=item.read_for_lists)
        for item in items.every(tx)
    ]


def _forgotten(connection: Connection, scope_id: int) -> list[Forgotten]:
    tx = scopes.by_id(connection, scope_id)
    return hidden.listed(tx) if tx else []
