"""Erasure, and everything that it takes along. The caller then empties the caches and the database's log."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
from sqlalchemy import Connection, func, select

from memlane_memory.encode.indexing import index_now
from memlane_memory.errors import NotFound
from memlane_memory.manage import browsing
from memlane_memory.store import blocks, items, jobs, messages, passages, schema, scopes
from memlane_memory.store.company import announce_erasure
from memlane_memory.store.items import Item
from memlane_memory.store.messages import Said
from memlane_memory.store.scopes import Shelf
from memlane_memory.text.clues import clues_of, hashed

Counts = Counter[str]
GAP = "[forgotten]"
_COUNTED = (
    schema.conversations,
    schema.messages,
    schema.passages,
    schema.items,
    schema.topics,
    schema.blocks,
    schema.jobs,
)
_MOST_OF_IT = 2 / 3


def erase_scopes(connection: Connection, scope_ids: Sequence[int]) -> Counts:
    counts = Counts()
    for some in scopes.batched(scope_ids):
        for table in _COUNTED:
            counts[table.name] += connection.scalar(select(func.count()).where(table.c.scope_id.in_(some))) or 0
    blocks.withdraw_all(connection, scope_ids)
    scopes.erase(connection, scope_ids)
    for scope_id in scope_ids:
        announce_erasure(connection, scope_id)
    return counts


def erase_conversation(shelf: Shelf, name: str, now: float) -> Counts:
    conversation_id = browsing.conversation_id(shelf, name)
    counts = _erase(shelf, shelf.ids_where(schema.messages.c.conversation_id, [conversation_id]), [], now)
    shelf.remove(schema.conversations, [conversation_id])
    return counts + Counts(conversations=1)


def erase_message(shelf: Shelf, message_id: int, now: float) -> Counts:
    if not messages.by_ids(shelf, [message_id], retired_too=True):
        raise NotFound("There is no message with this id.")
    return _erase(shelf, [message_id], [], now)


def forget_items(shelf: Shelf, item_ids: Sequence[int], now: float) -> Counts:
    """Their words are cut out of the messages that they came from, and the rest of those messages stays."""
    family, known = [browsing.item(shelf, each) for each in item_ids], items.every(shelf)
    for member in family:
        family += [each for each in known if each.status == "absorbed" and each.successor_id == member.id]
    return _erase(shelf, [], family, now)


def rewrite(shelf: Shelf, contents: Mapping[Said, str], item_ids: Collection[int], now: float) -> Counts:
    """Gives messages these contents, or deletes them for an empty one. All that was derived from them goes."""
    ids = [message.id for message in contents]
    passage_ids = passages.of_messages(shelf, ids)
    topic_ids = shelf.ids_where(schema.passages.c.message_id, ids, "topic_id")
    withdrawn = blocks.withdraw_showing(shelf, set(passage_ids), item_ids)
    shelf.change()
    shelf.remove(schema.passages, passage_ids)
    shelf.update(schema.passages, shelf.ids_where(schema.passages.c.topic_id, topic_ids), topic_id=None)
    shelf.remove(schema.topics, topic_ids)
    shelf.remove(schema.items, list(item_ids))
    touched = items.citing(shelf, ids)
    shelf.remove(schema.messages, [message.id for message, content in contents.items() if not content])
    shelf.update(schema.items, touched)
    left = [replace(message, content=content) for message, content in contents.items() if content]
    for message in left:
        shelf.update(schema.messages, [message.id], content=shelf.codec.seal_text(message.content))
    index_now(shelf, [message for message in left if not message.retired_at], now)
    # Messages whose summary has gone must not be dropped on the strength of it.
    unsummarised = [message.conversation_id for message in contents if message.role == "summary"]
    shelf.update(schema.messages, shelf.ids_where(schema.messages.c.conversation_id, unsummarised), summarised=False)
    shelf.update(schema.conversations, unsummarised, compacted_to=0)
    # A running job has read the old text. Without its claim it cannot commit, and it starts again.
    jobs.take_back(shelf, now)
    announce_erasure(shelf.connection, shelf.id)
    gone = {"messages": len(ids) - len(left), "messages_edited": len(left), "passages": len(passage_ids)}
    return Counts(gone | {"items": len(item_ids), "topics": len(topic_ids), "blocks": withdrawn})


def _erase(shelf: Shelf, message_ids: Sequence[int], forgotten: Sequence[Item], now: float) -> Counts:
    known = items.every(shelf)
    contents = dict.fromkeys(messages.by_ids(shelf, message_ids, retired_too=True), "")
    erased = [message.content for message in contents if message.role != "assistant" or len(contents) == 1]
    cuts = [(source, item) for item in forgotten for source in item.evidence]
    for message in messages.by_ids(shelf, [source.message_id for source, _ in cuts], retired_too=True):
        contents[message] = _cut(
            message.content, [source.quote for source, _ in cuts if source.message_id == message.id]
        )
    # A bare "yes" says nothing: the fact is in the question before it.
    for source, item in cuts:
        erased.append(source.quote if len(clues_of(source.quote).exact) > 1 else item.text)
    lost = {item.id for item in forgotten} | _without_support(known, contents)
    contents |= dict.fromkeys(_repeating(shelf, contents, erased, lost), "")
    left = {message.id: content for message, content in contents.items()}
    stale = [
        (item.id, source.message_id)
        for item in known
        for source in item.evidence
        if source.quote not in left.get(source.message_id, source.quote)
    ]
    items.remove_evidence(shelf, stale)
    items.reopen_predecessors(shelf, list(lost), absorbed_only=True)
    return rewrite(shelf, contents, lost, now)


def _cut(content: str, quotes: Sequence[str]) -> str:
    if not all(quote in content for quote in quotes):
        return ""
    for quote in sorted(quotes, key=len, reverse=True):
        content = content.replace(quote, GAP)
    return content if clues_of(content.replace(GAP, " ")).exact else ""


def _without_support(known: Sequence[Item], contents: Mapping[Said, str]) -> set[int]:
    """An item's text follows its first source, and a merged item's follows them all."""
    left = {message.id: content for message, content in contents.items()}
    lost = set()
    for item in known:
        gone = [source.quote not in left.get(source.message_id, source.quote) for source in item.evidence]
        if gone[0] or (item.origin == "merged" and any(gone)):
            lost.add(item.id)
    return lost


def _repeating(shelf: Shelf, contents: Mapping[Said, str], erased: Sequence[str], item_ids: set[int]) -> list[Said]:
    """The replies and summaries that repeat what is erased.

    One that could see it counts if it has a word of it that the user has said nowhere else. Any other must also have
    most of the words.
    """
    if not contents:
        return []
    ids = [message.id for message in contents]
    kept = passages.clues_by_user(shelf, but=ids)
    kept = np.concatenate([kept, hashed(clues_of(" ".join(contents.values()).replace(GAP, " ")).exact)])
    wordings = [words for text in erased if (words := set(clues_of(text[:20_000]).exact))]
    every = list(set().union(*wordings))
    telling = {word for word, known in zip(every, np.isin(hashed(every), kept), strict=True) if not known}
    conversations = {message.conversation_id for message in contents}
    shown, found = set(passages.of_messages(shelf, ids)), []
    links = _links(shelf)
    for reply in messages.replies_from(shelf, min(message.created_at for message in contents)):
        words = set(clues_of(reply.content).exact)
        passage_ids, items_shown = links.get(reply.turn_id or 0, (set(), set()))
        saw = reply.conversation_id in conversations or passage_ids & shown or items_shown & item_ids
        most = (saw or words & telling) and any(len(each & words) >= _MOST_OF_IT * len(each) for each in wordings)
        summarises = reply.role == "summary" and reply.conversation_id in conversations
        if summarises or (most and (saw or len(words & telling) > 1)) or (saw and words & telling):
            found.append(reply)
            shown.update(passages.of_messages(shelf, [reply.id]))
    return found


def _links(shelf: Shelf) -> dict[int, tuple[set[int], set[int]]]:
    links: dict[int, tuple[set[int], set[int]]] = {}
    for row in shelf.connection.execute(select(schema.injections).where(schema.injections.c.scope_id == shelf.id)):
        passage_ids, item_ids = links.setdefault(row.turn_id, (set(), set()))
        passage_ids.update(row.passage_ids)
        item_ids.update(row.item_ids)
    return links
