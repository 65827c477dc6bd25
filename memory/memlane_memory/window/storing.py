"""Stores the turns of a history that memory has not seen, a batch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo

from memlane_memory.model import MAX_ID_LENGTH, digest
from memlane_memory.store import messages, schema, turns
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.policies import Named
from memlane_memory.store.scopes import ScopeTransaction, by_weight
from memlane_memory.text.dates import utc_offset
from memlane_memory.window.matching import Match

_TURNS = 24
_CHARACTERS = 24_000
_A_MOMENT = 0.001


@dataclass(frozen=True)
class Unseen:
    match: Match
    said: Sequence[StoredMessage]


def batches_of(matches: Sequence[Match], policy: Named, zone: tzinfo, now: float) -> Iterator[list[Unseen]]:
    """A history has no times, so each turn is dated just before the next."""
    found, moment = [], now
    for match in reversed(matches):
        moment = match.row.seen_at if match.row else moment - _A_MOMENT
        said = [
            StoredMessage(
                role=each.message.role,
                content=each.text,
                name=(each.message.name or "")[:MAX_ID_LENGTH],
                created_at=moment,
                utc_offset=utc_offset(datetime.fromtimestamp(moment, zone)),
                fingerprint=digest(match.turn.key, match.turn.exchange, each.message.role, each.text),
                policy=policy[0],
                fiction=policy[1].fiction,
            )
            for each in match.missing
        ]
        found += [Unseen(match, said)] if said else []
    return by_weight(found[::-1], lambda unseen: sum(len(each.content) for each in unseen.said), _TURNS, _CHARACTERS)


def store(
    tx: ScopeTransaction, batch: Sequence[Unseen], name: str | None, home: int | None
) -> tuple[dict[int, StoredMessage], list[int]]:
    """The new messages by id, and each turn's conversation. `home` is that of a turn that has no name and no parent."""
    known = messages.known_fingerprints(tx, [each.fingerprint for unseen in batch for each in unseen.said])
    added, conversation_ids = dict[int, StoredMessage](), []
    for unseen in batch:
        turn, row = unseen.match.turn, unseen.match.row
        # Another request with the same history may have come first.
        said = [each for each in unseen.said if each.fingerprint not in known]
        if row := row or (None if said else turns.with_key(tx, turn.key)):
            home, turn_id = row.conversation_id, row.id
        else:
            parent = turns.with_key(tx, turn.parent_key) if turn.parent_key else None
            home = parent.conversation_id if parent else (not name and home) or messages.conversation_named(tx, name)
            turn_id = tx.insert(
                schema.turns,
                conversation_id=home,
                parent_id=parent.id if parent else None,
                key=turn.key,
                retired=False,
                exchange=turn.exchange,
                said=turn.said.digest,
                replies=[each.digest for each in turn.replies],
                seen_at=unseen.said[0].created_at,
            )
        added |= zip(messages.add(tx, said, home, turn_id), said, strict=True)
        conversation_ids.append(home)
    return added, conversation_ids
