"""Passages that match a request and would still mislead the model, or only repeat what the block has.

Finds the later remark that took a passage back, where no extractor has linked the two.

A user withdraws what they said themselves, and denies what the assistant made up.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from propcache import cached_property

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.memories.working import likeness_within
from memlane_memory.protocols import Floats
from memlane_memory.recall.fit import UNREAD, Label
from memlane_memory.recall.matches import Matches
from memlane_memory.recall.ranker import Candidates
from memlane_memory.store.passages import Trait
from memlane_memory.text.clues import clues_of, hashed, stem_prefixes
from memlane_memory.text.particulars import capitalised
from memlane_memory.text.patterns import Pattern

_SAME_REQUEST = 0.85
"""The share of words that two requests have in common if one repeats the other."""
_SAME_MEANING = 1.25
_MOST_ALIKE = 2
_RELATED = 0.25
_CLOSE = 0.5
"""How closely a request must match a paste, if it speaks of some text and if it does not."""
_SOME_WORDS = 0.1
_NUMBER = Pattern(r"\d{3,}")
_PERHAPS = -1.5
"""In log-odds."""
_HAS_PARTICULARS = (Trait.NUMBERS | Trait.DATED).value

_LATEST = 300
_COMPARED = 4
_SAME_THING = 0.8
_ON_THE_SAME_SUBJECT = 0.3
_RARE_SHARE = 0.006
"""Of the passages. A word that two of them share, and few others have, is most likely what both are about."""
_RARE = {"withdraws": 3, "denial": 8}


@dataclass
class Exclusions:
    snapshot: Snapshot
    matches: Matches
    candidates: Candidates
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

    def asks_about_paste(self, row: int) -> bool:
        """Whether the request is about the pasted text that has this passage, and not about the user themselves."""
        terms = self.matches.terms
        request = next(iter(terms.texts))
        message_id = self.snapshot.passages["message_id"].item(row)
        rows = self.snapshot.layout.rows_of_messages([message_id]).tolist()
        closeness = max(map(self.candidates.closeness_of, rows))
        if closeness < _RELATED:
            return False
        if (
            self.matches.asks_assistant
            or terms.language.has("names_a_text", request)
            or self._has_a_name(request, rows)
        ):
            return True
        # The user's own words around it, such as "my motto is", say what it is.
        own = [self.candidates.places[each] for each in rows if self._is_own_candidate(each)]
        if np.any(self.candidates.column("word_share")[own] >= _SOME_WORDS):
            return True
        # "Where do I live?" is as close to a stranger's "I live in Oslo" as to the user's own words.
        is_about_user = terms.first_person or (terms.unmarked and self.matches.has("personal"))
        return closeness >= _CLOSE and not is_about_user

    def _is_own_candidate(self, row: int) -> bool:
        return row in self.candidates.places and bool(self.snapshot.own_words[row])

    def _has_a_name(self, request: str, rows: list[int]) -> bool:
        """Whether the passages have a name or a long number that the request has."""
        names = _NUMBER.findall(request)
        if not self.matches.terms.language.lists.get("capitalises_nouns"):
            names += capitalised(request)
        text = " ".join(self.snapshot.passages["text"][rows]).casefold()
        return any(name.casefold() in text for name in names)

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


def correction_of(row: int, snapshot: Snapshot, matches: Matches) -> int | None:
    """Returns the row of the user's remark that took this passage back, if there is one."""
    passages = snapshot.passages
    if not matches.meaning or not matches.has_labels or not passages.scales[row]:
        return None
    fit = matches.fit
    scale = matches.meaning.scale
    label: Literal["withdraws", "denial"] = "withdraws" if passages["by_user"][row] else "denial"
    remarks = snapshot.derived(
        (fit, label),
        lambda: np.flatnonzero((fit.label_of_rows(label, passages) > 0) & snapshot.own_words)[-_LATEST:],
    )
    if not len(remarks):
        return None

    def find() -> int | None:
        said = passages["created_at"]
        later = remarks[(said[remarks] > said[row]) | ((said[remarks] == said[row]) & (remarks > row))]
        likeness = likeness_within(passages, scale, row, later)
        for place in np.argsort(-likeness)[:_COMPARED]:
            remark = int(later[place])
            if label == "denial" and _answers(snapshot, remark, row):
                return remark
            if likeness[place] >= _SAME_THING:
                return remark
            is_related = likeness[place] >= _ON_THE_SAME_SUBJECT or label == "denial"
            if is_related and _share_a_rare_word(snapshot, row, remark, _RARE[label]):
                return remark
        return None

    return snapshot.derived((fit, scale, "correction", row), find)


def _answers(snapshot: Snapshot, remark: int, reply: int) -> bool:
    before = snapshot.layout.neighbours(np.array([remark]), -1).item()
    message_ids = snapshot.passages["message_id"]
    return bool(before >= 0 and message_ids[before] == message_ids[reply])


def _share_a_rare_word(snapshot: Snapshot, first: int, second: int, rare: int) -> bool:
    one, other = (set(clues_of(snapshot.passages["text"][row]).exact) for row in (first, second))
    most = max(rare, int(_RARE_SHARE * len(snapshot.passages)))
    return bool(len(snapshot.postings.find(hashed(one & other), most)[0]))
