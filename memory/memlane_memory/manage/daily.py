"""The daily round: it drops what has been kept long enough, and queues retention."""

from sqlalchemy import Connection

from memlane_memory.manage import hiding
from memlane_memory.options import Options
from memlane_memory.queue import jobs
from memlane_memory.store import (
    blocks,
    cuts,
    erasures,
    forgettings,
    provider_ids,
    receipts,
    removals,
    scopes,
    store_metadata,
    user_settings,
)
from memlane_memory.store.backend import hold
from memlane_memory.text.dates import DAY

_LAST_ROUND = "last round"
_BLOCKS_KEPT = 30 * DAY
_MARKS_KEPT = 365 * DAY


def round_is_due(connection: Connection, now: float) -> bool:
    return abs(now - float(store_metadata.get(connection, _LAST_ROUND) or 0)) >= DAY


def daily_round(connection: Connection, now: float, options: Options) -> bool:
    """Whether it erased something that had been hidden."""
    hold(connection, _LAST_ROUND)
    if not round_is_due(connection, now):
        return False
    store_metadata.put(connection, _LAST_ROUND, str(now))
    blocks.expire(connection, now - _BLOCKS_KEPT, now - _MARKS_KEPT)
    cuts.expire(connection, now - _BLOCKS_KEPT)
    receipts.expire(connection, now - DAY * options.receipt_days)
    provider_ids.expire(connection, now - _MARKS_KEPT)
    removals.prune(connection)
    erasures.expire(connection, now - _MARKS_KEPT)
    if options.retention_days or options.compact_after_days is not None or user_settings.any_retention(connection):
        jobs.add_for_every_scope(connection, "tend", now)
    lapsed = forgettings.lapsed(connection, now)
    for scope_id, forgetting_id in lapsed:
        if tx := scopes.by_id(connection, scope_id):
            hiding.erase(tx, forgetting_id, "policy", now)
    return bool(lapsed)
