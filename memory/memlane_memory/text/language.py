"""Word lists by language, and a guess at which list applies. The lists are the TOML files in languages/."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Literal, TypeAlias

from memlane_memory.text.patterns import Pattern

Cue: TypeAlias = Literal[
    "first_person", "looks_back", "advice", "asks_when", "task", "figurative", "asks_assistant", "question",
    "pleasantry", "answer", "quoting", "hypothetical", "clause", "offer", "together", "third_person",
    "past", "additive", "change", "ending", "negation",
    "medical", "money", "religion", "politics", "sexuality",
    "rule", "relative", "ailment", "busy", "health", "name", "home", "work", "preference", "skill", "trait",
]  # fmt: skip

_SAMPLE = 600
_SCRIPTS = {
    "ja": Pattern(r"[\p{Hiragana}\p{Katakana}]"),
    "zh": Pattern(r"\p{Han}"),
    "ru": Pattern(r"\p{Cyrillic}{2,}"),
    "other": Pattern(r"[^\P{L}\p{Latin}\p{Common}]{2,}"),
}
_LATIN_LANGUAGES = ("en", "de", "es")
_APOSTROPHE = Pattern("'(?!’)")
_LATIN_WORD = Pattern(r"\p{Latin}+")


@dataclass(frozen=True, eq=False)
class Language:
    code: str
    lists: dict[str, Any]
    common_words: frozenset[str]

    @property
    def listed(self) -> bool:
        return "cues" in self.lists

    def pattern(self, cue: Cue) -> Pattern:
        return _compiled(self, cue)

    def has(self, cue: Cue, text: str) -> bool:
        return self.pattern(cue).search(text) is not None

    def bounded(self, source: str) -> Pattern:
        """The pattern as whole words, where the script has any."""
        source = _APOSTROPHE.sub("['’]?", source)
        return Pattern(rf"(?i)(?<!\w)(?:{source})(?!\w)" if self.lists.get("spaces", True) else f"(?i){source}")


@cache
def _compiled(language: Language, cue: Cue) -> Pattern:
    source = "|".join(language.lists.get("cues", {}).get(cue, ["(?!)"]))
    return Pattern(f"(?i){source}") if cue == "clause" else language.bounded(source)


@cache
def language(code: str) -> Language:
    lists = tomllib.loads(files(__package__).joinpath("languages", f"{code}.toml").read_text(encoding="utf-8"))
    return Language(code, lists, frozenset(lists.get("common", "").split()))


@cache
def common_words() -> frozenset[str]:
    """Words that say nothing of a text's subject, whichever language it is taken for."""
    return language("en").common_words | language("ru").common_words | language("zh").common_words


def language_of(text: str) -> Language:
    """`other` stands for every language that has no lists."""
    sample = (text if len(text) <= _SAMPLE else f"{text[: _SAMPLE // 2]} {text[-_SAMPLE // 2 :]}").lower()
    words = _LATIN_WORD.findall(sample)
    votes = {code: sum(word in language(code).common_words for word in words) for code in _LATIN_LANGUAGES}
    best = max(votes, key=votes.__getitem__)
    if sample.isascii():
        return language(best if votes[best] or len(words) < 5 else "other")
    for code, script in _SCRIPTS.items():
        if len(script.findall(sample)) > votes[best]:
            return language(code)
    return language(best if votes[best] or all(word.isascii() for word in words) else "other")
