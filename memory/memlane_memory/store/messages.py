"""Conversations and their messages, as they were said."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, TypeAlias

from sqlalchemy import Row, bindparam, func, insert, select

from memlane_memory.errors import BadData
from memlane_memory.store.schema import conversations, messages
from memlane_memory.store.scopes import ScopeTransaction, batched, by_weight
from memlane_memory.text.actions import ActionText
from memlane_memory.text.dates import local_day
from memlane_memory.text.pastes import moved
from memlane_memory.text.sentences import Span
from memlane_memory.values.views import StoredRole


@dataclass(frozen=True, kw_only=True)
class StoredMessage:
    role: StoredRole
    content: str
    name: str = ""
    created_at: float
    utc_offset: int
    fingerprint: str = ""
    id: int = 0
    conversation_id: int = 0
    turn_id: int | None = None
    retired_at: float | None = None
    policy: str | None = None
    fiction: bool = False
    quoted: tuple[Span, ...] | None = None
    """Where a user's message holds words that are not their own. None until a capable model has read it."""
    extractor: str = ""
    """The id of the model and key that may distil it. It is empty if there is none."""
    project: str = ""
    """The working directory, if it was said under a coding policy."""

    @property
    def day(self) -> date:
        return local_day(self.created_at, self.utc_offset)

    @property
    def words(self) -> str:
        """The content, without the labels that Memlane has given an action."""
        return ActionText.read(self.content).own_words if self.role == "action" else self.content

    def shortened_to(self, content: str) -> "StoredMessage":
        """Returns the message with some words cut out. What is left of its quoted stretches stays quoted."""
        return replace(self, content=content, quoted=self.quoted and moved(self.quoted, self.content, content))


Pair: TypeAlias = tuple[StoredMessage, StoredMessage | None]
"""A message, and the one before it that is no action."""

_IN_SCOPE = select(messages).where(messages.c.scope_id == bindparam("scope"))
_THESE = (messages.c.scope_id == bindparam("scope"), messages.c.id.in_(bindparam("ids", expanding=True)))
_BY_IDS = select(messages).where(*_THESE).order_by(messages.c.id)
_STANDING = select(messages.c.id).where(*_THESE, messages.c.retired_at.is_(None))
_BEFORE = (
    select(messages)
    .where(messages.c.conversation_id == bindparam("conversation"), messages.c.id < bindparam("id"))
    .where(messages.c.retired_at.is_(None), messages.c.role != "action")
    .order_by(messages.c.id.desc())
    .limit(1)
)
_AFTER = (
    select(messages)
    .where(messages.c.conversation_id == bindparam("conversation"), messages.c.id > bindparam("id"))
    .where(messages.c.retired_at.is_(None), messages.c.role.not_in(("tool", "action")))
    .order_by(messages.c.id)
    .limit(1)
)
_OF_TURN = select(messages).where(messages.c.turn_id == bindparam("turn"))
_SAID_IN_TURN = _OF_TURN.where(messages.c.role != "action").order_by(messages.c.id)
_ACTIONS_OF_TURN = _OF_TURN.where(messages.c.role == "action").order_by(messages.c.id.desc())
_CONVERSATION = select(conversations.c.id).where(
    conversations.c.scope_id == bindparam("scope"), conversations.c.name == bindparam("name")
)
_ADD = insert(messages)


def conversation_id(tx: ScopeTransaction, name: str) -> int | None:
    stored_id: int | None = tx.connection.scalar(_CONVERSATION, {"scope": tx.id, "name": name})
    return stored_id


def conversation_named(tx: ScopeTransaction, name: str | None) -> int:
    """Returns the id of the conversation, which it starts if need be. Without a name it starts one and names it."""
    stored_id = conversation_id(tx, name) if name else None
    if stored_id:
        return stored_id
    return tx.insert(conversations, name=name or _new_name(), compacted_to=0)


def conversation_names(tx: ScopeTransaction, ids: Collection[int]) -> dict[int, str]:
    in_scope = select(conversations).where(conversations.c.scope_id + 0 == tx.id)
    return {
        row.id: row.name
        for batch in batched(list(ids))
        for row in tx.connection.execute(in_scope.where(conversations.c.id.in_(batch)))
    }


def add(
    tx: ScopeTransaction, said: Sequence[StoredMessage], conversation_id: int, turn_id: int | None = None
) -> list[int]:
    return tx.insert_many(messages, [_row(tx, message, conversation_id, turn_id) for message in said])


def add_apart(tx: ScopeTransaction, said: Sequence[StoredMessage]) -> list[int]:
    """Adds each message in a new conversation of its own, and returns the ids of the messages."""
    conversation_ids = tx.insert_many(conversations, [{"name": _new_name(), "compacted_to": 0} for _ in said])
    rows = [
        _row(tx, message, conversation_id, None)
        for message, conversation_id in zip(said, conversation_ids, strict=True)
    ]
    return tx.insert_many(messages, rows)


def by_speaker(tx: ScopeTransaction) -> dict[str, list[int]]:
    """Returns the ids of the users' messages that have a speaker's name, by that name."""
    named = select(messages.c.id, messages.c.name).where(messages.c.scope_id == tx.id, messages.c.name.is_not(None))
    ids_by_name = defaultdict(list)
    for row in tx.connection.execute(named.where(messages.c.role == "user").order_by(messages.c.id)):
        ids_by_name[tx.codec.open_text(row.name)].append(row.id)
    return ids_by_name


def of_speaker(tx: ScopeTransaction, name: str) -> list[int]:
    """Returns the ids of a speaker's messages, in order. The case of the name does not matter."""
    message_ids = []
    for speaker, ids in by_speaker(tx).items():
        if speaker.casefold() == name.casefold():
            message_ids += ids
    return sorted(message_ids)


def put_back(tx: ScopeTransaction, message: StoredMessage) -> None:
    """Stores a message again under its old id, which is its place in its conversation."""
    row = _row(tx, message, message.conversation_id, message.turn_id)
    tx.connection.execute(_ADD, row | {"id": message.id})


def rewrite(tx: ScopeTransaction, message: StoredMessage) -> None:
    tx.update(messages, [message.id], content=tx.codec.seal_text(message.content), quoted=message.quoted)


def set_fingerprint(tx: ScopeTransaction, message_id: int, fingerprint: str) -> None:
    tx.update(messages, [message_id], fingerprint=fingerprint)


def ids_in_roles(tx: ScopeTransaction, roles: Sequence[StoredRole]) -> set[int]:
    query = select(messages.c.id).where(messages.c.scope_id == tx.id, messages.c.role.in_(roles))
    return set(tx.connection.scalars(query))


def sent_elsewhere(tx: ScopeTransaction, extractor: str) -> set[int]:
    """Returns the ids of the messages that were sent to another model, or under another key."""
    query = select(messages.c.id).where(messages.c.scope_id == tx.id, messages.c.extractor.not_in(["", extractor]))
    return set(tx.connection.scalars(query))


def by_ids(tx: ScopeTransaction, ids: Sequence[int], *, retired_too: bool = False) -> list[StoredMessage]:
    """Returns the messages that are not erased and, unless `retired_too` is set, not on an abandoned branch."""
    rows = (
        row
        for batch in batched(sorted(set(ids)))
        for row in tx.connection.execute(_BY_IDS, {"scope": tx.id, "ids": batch})
    )
    return [_read(tx, row) for row in rows if retired_too or row.retired_at is None]


def standing(tx: ScopeTransaction, ids: Sequence[int]) -> set[int]:
    """Returns the ids of the messages that are not erased and not on an abandoned branch. It reads no text."""
    return {
        message_id
        for batch in batched(ids)
        for message_id in tx.connection.scalars(_STANDING, {"scope": tx.id, "ids": batch})
    }


def newest_id(tx: ScopeTransaction) -> int:
    return tx.connection.scalar(select(func.max(messages.c.id)).where(messages.c.scope_id == tx.id)) or 0


def replies_from(tx: ScopeTransaction, moment: float, after: int) -> Iterator[StoredMessage]:
    """Yields what the user has not written themselves from `moment` on, among the messages with an id above `after`."""
    query = _IN_SCOPE.where(messages.c.role.not_in(("user", "note")), messages.c.created_at >= moment)
    rows = tx.connection.execute(query.where(messages.c.id > after).order_by(messages.c.id), {"scope": tx.id})
    return (_read(tx, row) for row in rows)


def before(tx: ScopeTransaction, message: StoredMessage) -> StoredMessage | None:
    row = tx.connection.execute(_BEFORE, {"conversation": message.conversation_id, "id": message.id}).first()
    return _read(tx, row) if row else None


def reply_to(tx: ScopeTransaction, message: StoredMessage) -> StoredMessage | None:
    row = tx.connection.execute(_AFTER, {"conversation": message.conversation_id, "id": message.id}).first()
    return _read(tx, row) if row and row.role == "assistant" else None


def of_turn(tx: ScopeTransaction, turn_id: int) -> list[StoredMessage]:
    """Returns a turn's messages without its actions, of which there may be hundreds."""
    return [_read(tx, row) for row in tx.connection.execute(_SAID_IN_TURN, {"turn": turn_id})]


def actions_of(tx: ScopeTransaction, turn_id: int, most: int | None = None) -> list[StoredMessage]:
    """Returns a turn's actions in order, or only so many of the latest."""
    rows = tx.connection.execute(_ACTIONS_OF_TURN.limit(most), {"turn": turn_id}).all()
    return [_read(tx, row) for row in reversed(rows)]


def action_ids(tx: ScopeTransaction, turn_ids: Sequence[int]) -> list[int]:
    query = select(messages.c.id).where(messages.c.role == "action")
    return [
        message_id
        for batch in batched(turn_ids)
        for message_id in tx.connection.scalars(query.where(messages.c.turn_id.in_(batch)))
    ]


def turns_opened_by(tx: ScopeTransaction, ids: Sequence[int]) -> list[int]:
    """Returns the ids of the turns of those messages that are the user's."""
    query = select(messages.c.turn_id).where(*_THESE, messages.c.role == "user", messages.c.turn_id.is_not(None))
    return [
        turn_id for batch in batched(ids) for turn_id in tx.connection.scalars(query, {"scope": tx.id, "ids": batch})
    ]


def of_project(tx: ScopeTransaction, name: str) -> list[int]:
    query = select(messages.c.id).where(messages.c.scope_id == tx.id, messages.c.project == name)
    return list(tx.connection.scalars(query))


def outside(tx: ScopeTransaction, project: str) -> set[int]:
    """Returns the ids of the messages that belong to some other project."""
    query = select(messages.c.id).where(messages.c.scope_id == tx.id, messages.c.project.not_in(["", project]))
    return set(tx.connection.scalars(query))


def ids_of_turns(tx: ScopeTransaction, turn_ids: Sequence[int]) -> list[int]:
    return tx.ids_where(messages.c.turn_id, turn_ids)


def page(tx: ScopeTransaction, after: int, most: int, most_bytes: int) -> list[StoredMessage]:
    """Returns the messages after an id, retired or not, until there are `most` or they reach `most_bytes`."""
    sizes = select(messages.c.id, func.length(messages.c.content)).where(messages.c.scope_id == tx.id)
    rows = tx.connection.execute(sizes.where(messages.c.id > after).order_by(messages.c.id).limit(most)).all()
    first_batch = next(by_weight(rows, lambda row: row[1], most, most_bytes), [])
    return by_ids(tx, [row.id for row in first_batch], retired_too=True)


def known_fingerprints(tx: ScopeTransaction, among: Sequence[str]) -> dict[str, int]:
    """Returns the message id for each of these fingerprints that is stored."""
    query = select(messages.c.fingerprint, messages.c.id).where(messages.c.scope_id == tx.id)
    return {row.fingerprint: row.id for row in tx.connection.execute(query.where(messages.c.fingerprint.in_(among)))}


def texts(tx: ScopeTransaction, roles: Sequence[StoredRole], after: int = 0) -> Iterator[tuple[int, int, str]]:
    """Yields the id, conversation id and text of each message in these roles, retired or not. It skips damaged ones."""
    query = select(*messages.c["id", "conversation_id", "content"]).where(messages.c.scope_id == tx.id)
    rows = tx.connection.execute(query.where(messages.c.role.in_(roles), messages.c.id > after).order_by(messages.c.id))
    for row in rows:
        with suppress(BadData):
            yield row.id, row.conversation_id, tx.codec.open_text(row.content)


def with_the_one_before(tx: ScopeTransaction, ids: Sequence[int]) -> list[Pair]:
    by_id = {message.id: message for message in by_ids(tx, ids)}
    pairs = []
    for message in by_id.values():
        # If the message before is among those just read, no query is needed.
        earlier = by_id.get(message.id - 1)
        if not earlier or earlier.conversation_id != message.conversation_id or earlier.role == "action":
            earlier = before(tx, message)
        pairs.append((message, earlier))
    return pairs


def _new_name() -> str:
    return f"chat-{secrets.token_hex(6)}"


def _read(tx: ScopeTransaction, row: Row[*tuple[Any, ...]]) -> StoredMessage:
    values = row._asdict()
    del values["scope_id"], values["summarised"]
    values.update(content=tx.codec.open_text(row.content), name=tx.codec.open_text(row.name))
    if row.quoted is not None:
        values["quoted"] = tuple((start, end) for start, end in row.quoted)
    return StoredMessage(**values)


def _row(tx: ScopeTransaction, message: StoredMessage, conversation_id: int, turn_id: int | None) -> dict[str, Any]:
    return {
        "scope_id": tx.id,
        "conversation_id": conversation_id,
        "turn_id": turn_id,
        "role": message.role,
        "name": tx.codec.seal_text(message.name) if message.name else None,
        "content": tx.codec.seal_text(message.content),
        "created_at": message.created_at,
        "utc_offset": message.utc_offset,
        "fingerprint": message.fingerprint or secrets.token_hex(16),
        "retired_at": message.retired_at,
        "summarised": False,
        "policy": message.policy,
        "fiction": message.fiction,
        "quoted": message.quoted,
        "extractor": message.extractor,
        "project": message.project,
    }
