"""Finds the replies and summaries that repeat what is being erased.

What the extractor has written elsewhere that repeats what is being erased. It was shown it, as a known fact.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from memlane_memory.erasure.redaction import GAP
from memlane_memory.store import forgettings, items, messages, passages, schema, summaries, topics, turns
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.clues import clues_of, hashed
from memlane_memory.text.lengths import slices

_MOST_OF_IT = 2 / 3
_LONGEST_WORDING = 20_000


class Echoes:
    """A reply that could see what is erased counts if it has a word of it that the user has said nowhere else.

    Any other must also have most of the words.
    """

    def __init__(
        self,
        tx: ScopeTransaction,
        contents: Mapping[StoredMessage, str],
        erased: Sequence[str],
        item_ids: Collection[int],
    ) -> None:
        """`contents` is what will be left of each message that is erased or cut."""
        self._ids, self._item_ids = {message.id for message in contents}, set(item_ids)
        self._conversations = {message.conversation_id for message in contents}
        self._since = min(message.created_at for message in contents)
        self._shown = set(passages.of_messages(tx, list(self._ids)))
        self._wordings: dict[str, list[int]] = defaultdict(list)
        self._sizes: list[int] = []
        for text in dict.fromkeys(erased):
            for word in (words := set(clues_of(text[:_LONGEST_WORDING]).exact)):
                self._wordings[word].append(len(self._sizes))
            self._sizes.append(len(words))
        left = (hashed(clues_of(part).exact) for each in contents.values() for part in slices(each.replace(GAP, " ")))
        kept = np.concatenate([passages.clues_by_user(tx, but=self._ids), *left])
        self._telling = set(compress(self._wordings, ~np.isin(hashed(self._wordings), kept)))
        self._by_token: dict[str, set[str]] = {}

    def among(self, tx: ScopeTransaction, after: int = 0) -> list[StoredMessage]:
        """Of the messages that were stored after this id."""
        found, shown_in = [], turns.injected_after(tx, after)
        for reply in messages.replies_from(tx, self._since, after):
            passage_ids, item_ids = shown_in.get(reply.turn_id or 0, (set(), set()))
            beside = reply.conversation_id in self._conversations
            saw = beside or bool(passage_ids & self._shown or item_ids & self._item_ids)
            if reply.id not in self._ids and ((beside and reply.role == "summary") or self.repeats(reply.content, saw)):
                found.append(reply)
                self._shown.update(passages.of_messages(tx, [reply.id]))
        return found

    def repeats(self, text: str, saw: bool = True) -> bool:
        words = self._erased_words_in(text)
        telling = len(words & self._telling)
        if saw and telling:
            return True
        if not saw and telling < 2:
            return False
        shared = Counter(wording for word in words for wording in self._wordings[word])
        return any(count >= _MOST_OF_IT * self._sizes[wording] for wording, count in shared.items())

    def _erased_words_in(self, text: str) -> set[str]:
        """Replies have few distinct words between them, so each is stemmed once."""
        found = set[str]()
        for part in slices(text):
            for token in set(part.split()):
                if token not in self._by_token:
                    self._by_token[token] = self._wordings.keys() & clues_of(token).exact
                found |= self._by_token[token]
        return found


@dataclass(frozen=True)
class Traces:
    revision: int = 0
    """Up to which the scope was searched."""
    conversations: frozenset[int] = frozenset()
    """By their summary."""
    topics: frozenset[int] = frozenset()
    items: frozenset[int] = frozenset()
    """By their cues."""

    def caught_up(self, tx: ScopeTransaction, echoes: Echoes) -> "Traces":
        since = self.revision
        told = (each.conversation_id for each in summaries.changed(tx, since) if echoes.repeats(each.text))
        named = (each for each, name in topics.names(tx, since).items() if echoes.repeats(name))
        cued = (item.id for item, _ in items.changed(tx, since) if any(map(echoes.repeats, item.cues)))
        return Traces(tx.revision, self.conversations.union(told), self.topics.union(named), self.items.union(cued))

    def remove(self, tx: ScopeTransaction, echoes: Echoes) -> None:
        summaries.remove(tx, sorted(self.conversations))
        tx.remove(schema.topics, tx.ids_where(schema.topics.c.id, sorted(self.topics)))
        for item in items.by_ids(tx, self.items):
            items.rewrite_all(tx, [replace(item, cues=tuple(cue for cue in item.cues if not echoes.repeats(cue)))])


def hidden_copies(tx: ScopeTransaction, echoes: Echoes) -> list[int]:
    return [each.id for each in forgettings.find(tx, done=True) if any(map(echoes.repeats, each.copy.texts))]
