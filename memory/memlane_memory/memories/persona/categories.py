"""Subjects that a user can keep out of their persona. Word lists catch the plain cases, and the LLM is told too."""

from collections.abc import Sequence

from memlane_memory.text.language import Cue, language_of
from memlane_memory.views import Category

_CUES: dict[Category, tuple[Cue, ...]] = {
    "health": ("health", "ailment", "medical"),
    "money": ("money",),
    "religion": ("religion",),
    "politics": ("politics",),
    "sexuality": ("sexuality",),
    "location": ("home",),
}


def touches(text: str, categories: Sequence[Category]) -> bool:
    return any(language_of(text).has(cue, text) for category in categories for cue in _CUES[category])
