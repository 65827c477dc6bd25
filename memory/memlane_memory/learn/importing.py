"""Stores past conversations, in pieces small enough that live turns get the database in between."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC
from itertools import chain

from memlane_memory.model import MAX_ID_LENGTH, Conversation, Scope, digest
from memlane_memory.policy import Policy
from memlane_memory.priority import with_pauses
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Assignment
from memlane_memory.store import items, messages, schema
from memlane_memory.store.erasures import not_erased
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.policies import Named
from memlane_memory.store.scopes import ScopeTransaction, by_weight
from memlane_memory.text.dates import utc_offset
from memlane_memory.text.markup import without_citations
from memlane_memory.text.reasoning import without_reasoning
from memlane_memory.text.speakers import by_speaker
from memlane_memory.text.storing import storable

_MESSAGES = 48
_CHARACTERS = 24_000

Piece = tuple[str, list[StoredMessage]]


def pieces_of(conversations: Sequence[Conversation], now: float, policy: Named, extractor: str) -> Iterator[Piece]:
    for conversation in conversations:
        said = _said(conversation, now, *policy, extractor)
        for piece in by_weight(said, lambda message: len(message.content), _MESSAGES, _CHARACTERS):
            yield conversation.id, piece


def store_piece(tx: ScopeTransaction, scope: Scope, piece: Piece, ticket: int, now: float) -> Counter[str]:
    name, said = piece
    wanted = not_erased(tx, scope, [(name, message) for message in said], ticket)
    known = messages.known_fingerprints(tx, [message.fingerprint for message in wanted])
    if new := [message for message in wanted if message.fingerprint not in known]:
        jobs.add(tx, "import", now, messages.add(tx, new, messages.conversation_named(tx, name)))
    return Counter(messages=len(new), already_stored=len(said) - len(new))


def distil_piece(
    tx: ScopeTransaction, piece: Piece, roles: Sequence[str], now: float, to: Assignment, limit: int
) -> int:
    """Queues those of its messages in these roles that no item was distilled from. Returns how many found no room."""
    wanted = [message.fingerprint for message in piece[1] if message.role in roles and not message.retired_at]
    ids = sorted(messages.known_fingerprints(tx, wanted).values())
    cited = [item for item in items.by_ids(tx, items.citing(tx, ids)) if not item.is_literal]
    done = {source.message_id for item in cited for source in item.evidence}
    unread = [each for each in ids if each not in done]
    tx.update(schema.messages, unread, extractor=to.extractor)
    return queue_distils(tx, unread, now, to, limit)


def queue_distils(tx: ScopeTransaction, ids: Sequence[int], now: float, to: Assignment, limit: int) -> int:
    """A job for each message. Returns how many found no room."""
    room = max(limit - jobs.waiting(tx, "distil_import"), 0)
    for message_id in ids[:room]:
        jobs.add(tx, "distil_import", now, [message_id], to)
    return len(ids[room:])


def _said(
    conversation: Conversation, now: float, name: str | None, policy: Policy, extractor: str
) -> Iterator[StoredMessage]:
    """A message without a time takes that of the one before. A time without a zone is in UTC."""
    repeats, kept = Counter[str](), policy.kept
    moment = next((message.created_at for message in conversation.messages if message.created_at), None)
    said = with_pauses(conversation.messages)
    for message in chain.from_iterable(map(by_speaker, said)) if policy.speaker_prefixes else said:
        moment = message.created_at or moment
        created_at = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else now
        content = storable(message.content if message.role == "user" else without_reasoning(message.content), kept)
        if content.strip():
            same = digest(conversation.id, message.role, content, str(created_at) if moment else "")
            repeats[same] += 1
            yield StoredMessage(
                role=message.role,
                content=content if message.role == "user" else without_citations(content) or content,
                name=(message.name or "")[:MAX_ID_LENGTH],
                created_at=created_at,
                utc_offset=utc_offset(moment) if moment else 0,
                fingerprint=digest(same, str(repeats[same])),
                retired_at=created_at if message.abandoned else None,
                policy=name,
                fiction=policy.fiction,
                extractor=extractor,
            )
