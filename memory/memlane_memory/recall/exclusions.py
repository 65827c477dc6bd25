"""Passages that match a request and would still mislead the model, or only repeat what the block has."""

from dataclasses import dataclass, field

import numpy as np
from propcache import cached_property

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.ports import Floats
from memlane_memory.recall.fit import UNREAD, Label
from memlane_memory.recall.matches import Matches
from memlane_memory.store.passages import Trait
from memlane_memory.text.clues import stem_prefixes

_SAME_REQUEST = 0.85
"""The share of words that two requests have in common if one repeats the other."""
_SAME_MEANING = 1.25
_MOST_ALIKE = 2
_PERHAPS = -1.5
"""In log-odds."""
_HAS_PARTICULARS = (Trait.NUMBERS | Trait.DATED).value


@dataclass
class Exclusions:
    snapshot: Snapshot
    matches: Matches
    _shown: list[Floats] = field(default_factory=list)

    def is_stale(self, row: int) -> bool:
        """Whether it is a refusal, a device's command or reading, or the earlier answer to this very request."""
        matches = self.matches
        if matches.asks_assistant or matches.asks_last_time or matches.terms.looks_back:
            return False
        passages = self.snapshot.passages
        if passages["by_user"][row]:
            return self._is_live(row) and not self.snapshot.has_facts[row]
        if passages["speaker"][row]:
            return False
        asked = int(self.snapshot.answered[row])
        return self._odds(row, "refusal") > 0 or (asked >= 0 and (self._is_live(asked) or self._is_repeated(asked)))

    def is_repetition(self, row: int) -> bool:
        """Whether the block says the same in other words already. Days and numbers make two remarks differ."""
        meaning = self.matches.meaning
        if not meaning or len(self._shown) < _MOST_ALIKE or not self._is_comparable(row):
            return False
        cosines = np.array(self._shown) @ self.snapshot.passages.vector(row)
        return bool((cosines >= meaning.scale.cosine_at(_SAME_MEANING)).sum() >= _MOST_ALIKE)

    def note_shown(self, row: int) -> None:
        if self._is_comparable(row):
            self._shown.append(self.snapshot.passages.vector(row))

    def _is_comparable(self, row: int) -> bool:
        passages = self.snapshot.passages
        return passages.scales.item(row) > 0 and not passages["traits"].item(row) & _HAS_PARTICULARS

    def _is_live(self, row: int) -> bool:
        """Whether it is a command or asks for a reading. Less proof is needed when the request is one too."""
        odds = self._odds(row, "live")
        return odds > 0 or min(odds, self.matches.odds("live")) > _PERHAPS

    def _odds(self, row: int, label: Label) -> float:
        if not self.matches.fit.multilingual and not self.snapshot.passages["text"][row].isascii():
            return UNREAD
        return self.matches.fit.label_of_rows(label, self.snapshot.passages).item(row)

    def _is_repeated(self, row: int) -> bool:
        episodes = self.matches.episodes
        if episodes and episodes.loose[row] < _SAME_REQUEST / 2:
            return False
        earlier = stem_prefixes(self.snapshot.passages["text"][row])
        return len(earlier & self._words) >= _SAME_REQUEST * len(earlier | self._words) > 0

    @cached_property
    def _words(self) -> set[str]:
        return stem_prefixes(next(iter(self.matches.terms.texts), ""))
