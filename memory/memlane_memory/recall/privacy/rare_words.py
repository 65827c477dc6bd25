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
_OF_A_NAME = 0.75
_RARE = 8
"""A rare word's letters and tokens come to at least so many."""
_VOWELS = "aeiou"


class Secret(NamedTuple):
    row: int
    sentence: str
    risk: float


@dataclass(frozen=True)
class PrivateWords:
    risks: dict[str, float]
    """By clue, the risk of a text that has it."""
    is_marked: Bools
    """By row, whether it has any."""

    @classmethod
    def of(cls, snapshot: Snapshot, secrets: Iterable[Secret]) -> "PrivateWords":
        passages = snapshot.passages
        said = [(secret, *word) for secret in secrets for word in _rare_words(secret.sentence)]
        which, rows, _ = snapshot.postings.find(hashed(clue for _, clue, _ in said), _MOST_PASSAGES)
        first_said = np.full(len(said), np.inf)
        np.minimum.at(first_said, which, passages["created_at"][rows])

        risks: dict[str, float] = {}
        is_new = first_said >= passages["created_at"][[secret.row for secret, _, _ in said]]
        for (secret, clue, share), counts in zip(said, is_new & np.isfinite(first_said), strict=True):
            if counts:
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
        if share:
            yield from ((clue, share) for clue in set(clues_of(" ".join(_forms_of(word))).exact))


def _forms_of(word: str) -> list[str]:
    """Many languages inflect a word by its last vowel, which the English stemmer does not know."""
    if word.islower() and unicodedata.normalize("NFD", word[-1])[0] in _VOWELS:
        return [word[:-1] + vowel for vowel in _VOWELS]
    return [word]


def _share_of(word: str) -> float:
    is_pair = len(word) == 2
    tokens = count_tokens(word if is_pair else f" {word.lower()}")
    if word.isupper() or (word[0].isupper() and tokens > 1):
        return _OF_A_NAME
    if word.isdigit() or (not is_pair and len(word) + tokens < _RARE):
        return 0
    return _SHARE_BY_TOKENS[min(tokens, len(_SHARE_BY_TOKENS) - 1)]
