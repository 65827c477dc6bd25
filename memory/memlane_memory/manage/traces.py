"""What the extractor has written elsewhere that repeats what is being erased. It was shown it, as a known fact."""

from dataclasses import dataclass, replace

from memlane_memory.manage.echoes import Echoes
from memlane_memory.store import forgettings, items, schema, summaries, topics
from memlane_memory.store.scopes import ScopeTransaction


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
