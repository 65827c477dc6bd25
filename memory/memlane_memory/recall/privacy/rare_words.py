"""Finds later mentions of a secret by its rare words.

"Took a plate over to Colette" looks harmless. It is not, if the name first appeared in a private sentence.
"""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.protocols import Bools
from memlane_memory.text.clues import UNSPACED, clues_of, hashed
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.tokens import count_tokens

_WORD = Pattern(rf"(?V1)[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]{{3,30}}")
_PAIR = Pattern(rf"(?=([{UNSPACED}]{{2}}))")
_MOST_PASSAGES = 14
"""A word that more passages have is taken for part of the user's everyday speech."""
_SHARE_BY_TOKENS = (0, 0, 0.25, 0.55)
"""The part of a secret's risk that passes to a later mention of a word, by the word's number of tokens.

The tokenizer has whole words for what is common in any language, and spells out the rest.
"""
_SHARE_OF_A_NAME = 0.75
"""The part of a secret's risk that passes to a later mention of a name."""
_RARE = 8
"""A rare word's letters and tokens come to at least so many."""
_VOWELS = "aeiou"


class Secret(NamedTuple):
    row: int
    sentence: str
    risk: float


@dataclass(frozen=True)
class PrivateWords:
    """The rare words that first appeared in a user's secrets."""

    risks: dict[str, float]
    """Maps a clue to the risk of a text that has it."""
    is_marked: Bools
    """Whether each passage has any of the words, by row."""

    @classmethod
    def of(cls, snapshot: Snapshot, secrets: Iterable[Secret]) -> "PrivateWords":
        passages = snapshot.passages
        words = [(secret, clue, share) for secret in secrets for clue, share in _rare_words(secret.sentence)]
        which, rows, _ = snapshot.postings.find(hashed(clue for _, clue, _ in words), _MOST_PASSAGES)

        # A word that is too common has no occurrences here, and so its time stays infinite.
        first_said = np.full(len(words), np.inf)
        np.minimum.at(first_said, which, passages["created_at"][rows])
        secret_rows = [secret.row for secret, _, _ in words]
        is_new = first_said >= passages["created_at"][secret_rows]

        risks: dict[str, float] = {}
        for (secret, clue, share), is_telling in zip(words, is_new & np.isfinite(first_said), strict=True):
            if is_telling:
                risks[clue] = max(risks.get(clue, 0), share * secret.risk)

        is_marked = np.zeros(len(passages), bool)
        is_marked[rows[is_new[which]]] = True
        return cls(risks, is_marked)

    def risk_of(self, clues: Iterable[str]) -> float:
        return max((self.risks.get(clue, 0) for clue in clues), default=0)


def _rare_words(sentence: str) -> Iterator[tuple[str, float]]:
    """Yields the clue of each rare word, with the part of the risk that it carries."""
    for word in (*_WORD.findall(sentence), *_PAIR.findall(sentence)):
        share = _share_of(word)
        if not share:
            continue
        forms = " ".join(_forms_of(word))
        for clue in set(clues_of(forms).exact):
            yield clue, share


def _forms_of(word: str) -> list[str]:
    """Returns the forms in which a word may appear again.

    Many languages inflect a word by its last vowel, which the English stemmer does not know.
    """
    if word.islower() and unicodedata.normalize("NFD", word[-1])[0] in _VOWELS:
        return [word[:-1] + vowel for vowel in _VOWELS]
    return [word]


def _share_of(word: str) -> float:
    """Returns the part of a secret's risk that passes to a later mention of the word. It is 0 for a common word."""
    is_pair = len(word) == 2
    tokens = count_tokens(word if is_pair else f" {word.lower()}")
    if word.isupper() or (word[0].isupper() and tokens > 1):
        return _SHARE_OF_A_NAME
    if word.isdigit() or (not is_pair and len(word) + tokens < _RARE):
        return 0
    return _SHARE_BY_TOKENS[min(tokens, len(_SHARE_BY_TOKENS) - 1)]
