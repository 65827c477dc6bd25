"""Finds what repeats the words that are being erased.

`Echoes` finds the replies that do. `Traces` finds the summaries, topic names and cues that do: the extractor was shown
the words as a known fact, and may have written them elsewhere.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from memlane_memory.erasure.redaction import GAP
from memlane_memory.store import blocks, forgettings, items, messages, passages, schema, summaries, topics, turns
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.clues import clues_of, hashed
from memlane_memory.text.lengths import slices
from memlane_memory.values.entries import LONGEST_LIST_NAME

_REPEATED_SHARE = 2 / 3
"""The share of an erased text's words that another text must have, if its writer could not see the erased one."""
_LONGEST_WORDING = 20_000
"""How many characters of each erased text are read."""


class Echoes:
    """Recognises the texts that repeat what is being erased.

    An erased word is telling if the user has said it nowhere else. A reply that could see what is erased repeats it if
    it has one telling word. Any other reply must have two, and also most of the words of one erased text.
    """

    def __init__(
        self,
        tx: ScopeTransaction,
        contents: Mapping[StoredMessage, str],
        erased: Sequence[str],
        item_ids: Collection[int],
    ) -> None:
        """`contents` is what will be left of each message that is erased or cut."""
        self._message_ids = {message.id for message in contents}
        self._item_ids = set(item_ids)
        self._conversation_ids = {message.conversation_id for message in contents}
        # A turn's earlier calls often name what a later one does.
        turn_ids = {message.turn_id for message in contents if message.role == "action" and message.turn_id}
        openings = [message for turn_id in turn_ids for message in messages.of_turn(tx, turn_id)[:1]]
        self._since = min(message.created_at for message in (*contents, *openings))
        self._projects = {message.project for message in contents} | {
            item.project for item in items.by_ids(tx, item_ids)
        }
        self._passage_ids = set(passages.of_messages(tx, list(self._message_ids)))

        # Each distinct erased text is known by its index in `_word_counts`.
        self._texts_by_word: dict[str, list[int]] = defaultdict(list)
        self._word_counts: list[int] = []
        for index, text in enumerate(dict.fromkeys(erased)):
            words = set(clues_of(text[:_LONGEST_WORDING]).exact)
            for word in words:
                self._texts_by_word[word].append(index)
            self._word_counts.append(len(words))

        kept_hashes = [passages.clues_by_user(tx, but=self._message_ids)]
        for content in contents.values():
            kept_hashes += [hashed(clues_of(part).exact) for part in slices(content.replace(GAP, " "))]
        is_kept = np.isin(hashed(self._texts_by_word), np.concatenate(kept_hashes))
        self._telling = set(compress(self._texts_by_word, ~is_kept))

        self._words_by_token: dict[str, set[str]] = {}

    def among(self, tx: ScopeTransaction, after: int = 0) -> list[StoredMessage]:
        """Returns the replies and summary messages that repeat what is erased, of those stored after this id."""
        echoes = []
        shown_by_turn = turns.injected_after(tx, after)
        for reply in messages.replies_from(tx, self._since, after):
            if reply.id in self._message_ids:
                continue

            passage_ids, item_ids = shown_by_turn.get(reply.turn_id or 0, (set(), set()))
            in_same_conversation = reply.conversation_id in self._conversation_ids
            saw = in_same_conversation or bool(passage_ids & self._passage_ids or item_ids & self._item_ids)
            summarises_it = in_same_conversation and reply.role == "summary"
            if summarises_it or ((saw or self.reaches(reply.project)) and self.repeats(reply.words, saw)):
                echoes.append(reply)
                # A later reply that was shown this one could see the erased words too.
                self._passage_ids.update(passages.of_messages(tx, [reply.id]))
        return echoes

    def reaches(self, project: str) -> bool:
        """Whether the erased words could have got into a project, or with "" into an ordinary chat."""
        return "" in self._projects or project in self._projects

    def repeats(self, text: str, saw: bool = True) -> bool:
        """Whether the text repeats what is erased. `saw` is whether its writer could see that."""
        words = self._erased_words_in(text)
        telling = len(words & self._telling)
        if saw and telling:
            return True
        if not saw and telling < 2:
            return False

        shared_counts = Counter(index for word in words for index in self._texts_by_word[word])
        return any(count >= _REPEATED_SHARE * self._word_counts[index] for index, count in shared_counts.items())

    def tells(self, text: str) -> bool:
        """Whether the text has an erased word that the user has said nowhere else."""
        return not self._telling.isdisjoint(self._erased_words_in(text))

    def _erased_words_in(self, text: str) -> set[str]:
        """Returns the erased words that the text has. Replies share most of their words, so each is stemmed once."""
        words = set[str]()
        for part in slices(text):
            for token in set(part.split()):
                if token not in self._words_by_token:
                    self._words_by_token[token] = self._texts_by_word.keys() & clues_of(token).exact
                words |= self._words_by_token[token]
        return words


@dataclass(frozen=True)
class Traces:
    """The summaries, topics and items in which the extractor has repeated what is being erased."""

    revision: int = 0
    """The revision up to which the scope was searched."""
    conversations: frozenset[int] = frozenset()
    """The conversations whose summaries repeat it."""
    topics: frozenset[int] = frozenset()
    """The topics whose names repeat it."""
    items: frozenset[int] = frozenset()
    """The items whose cues repeat it, or whose list is named after it."""

    def caught_up(self, tx: ScopeTransaction, echoes: Echoes) -> "Traces":
        """Returns these traces, and those in whatever has changed since the scope was last searched."""
        since = self.revision
        repeating = [summary for summary in summaries.changed(tx, since) if echoes.repeats(summary.text)]
        last_messages = messages.by_ids(tx, [summary.message_id for summary in repeating], retired_too=True)
        out_of_reach = {message.conversation_id for message in last_messages if not echoes.reaches(message.project)}
        conversation_ids = {summary.conversation_id for summary in repeating} - out_of_reach
        topic_ids = (topic_id for topic_id, name in topics.names(tx, since).items() if echoes.repeats(name))
        item_ids = (
            item.id
            for item, _ in items.changed(tx, since)
            if echoes.reaches(item.project)
            if any(map(echoes.repeats, item.cues)) or echoes.tells(item.list)
        )
        return Traces(
            revision=tx.revision,
            conversations=self.conversations.union(conversation_ids),
            topics=self.topics.union(topic_ids),
            items=self.items.union(item_ids),
        )

    def remove(self, tx: ScopeTransaction, echoes: Echoes) -> None:
        """Deletes the summaries and the topics, and takes the echoes out of the items' cues and list names."""
        summaries.remove(tx, sorted(self.conversations))
        tx.remove(schema.topics, tx.ids_where(schema.topics.c.id, sorted(self.topics)))
        for item in items.by_ids(tx, self.items):
            cues = tuple(cue for cue in item.cues if not echoes.repeats(cue))
            name = " ".join(GAP if echoes.tells(word) else word for word in item.list.split())
            items.rewrite_all(tx, [replace(item, cues=cues, list=name[:LONGEST_LIST_NAME])])
            if name != item.list:
                blocks.withdraw_showing(tx, (), [item.id])


def hidden_copies(tx: ScopeTransaction, echoes: Echoes) -> list[int]:
    """Returns the ids of the forgettings whose hidden copies repeat what is being erased."""
    done = forgettings.find(tx, done=True)
    return [forgetting.id for forgetting in done if any(map(echoes.repeats, forgetting.copy.texts))]
