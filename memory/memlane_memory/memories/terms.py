"""Reads a turn into the terms by which the three memories are searched."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, tzinfo
from operator import itemgetter
from string import ascii_letters
from typing import NamedTuple

from memlane_memory.memories.matcher import Words
from memlane_memory.text.clues import clues_of
from memlane_memory.text.language import Cue, Language, language_of
from memlane_memory.text.lengths import MAX_ID_LENGTH
from memlane_memory.text.markup import without_blocks
from memlane_memory.text.mentions import Mention, mentions_of
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.sentences import is_question, sentences_of
from memlane_memory.values.chats import Turn

_LONGEST = 700
_MOST_SPEAKERS = 200
_SHORT_NAME = Pattern(r"(?<=\w )[A-Z][a-z]{2,}")
_FIRST_NAME = Pattern(r"^[^\s_]*")
_LETTERS = frozenset(ascii_letters)
_CUES: tuple[Cue, ...] = ("looks_back", "advice", "asks_when", "task", "asks_assistant", "pleasantry", "last_time")


@dataclass(frozen=True, kw_only=True)
class SearchTerms(Words):
    texts: dict[str, float]
    """What to embed, with weights: the turn and, for a follow-up, the one before."""
    language: Language
    cues: frozenset[Cue]
    speakers: list[int]
    """Those whom the request names."""
    dates: list[Mention]
    first_person: bool
    """Apart from figures of speech such as "tell me"."""
    unmarked: bool
    """Whether its language could hide that it is about the user, or has no word lists."""
    now: float
    today: date
    asker: str = ""
    about_asker: bool = False
    """Whether it says "I", and speaks of no one else in their group."""

    @property
    def looks_back(self) -> bool:
        """If so, states that have passed may be just what it wants."""
        if "advice" in self.cues:
            return False
        return bool(self.cues & {"looks_back", "asks_when"}) or any(each.last < self.today for each in self.dates)


class Wording(NamedTuple):
    """All that the embedder needs, and what else is found on the way."""

    focus: str
    texts: dict[str, float]
    speakers: list[int]


def wording_of(turn: Turn, speakers: Sequence[str]) -> Wording:
    # A speaker is matched as such. Left in the text, the name would favour the passages that greet them.
    named, text = _without_speakers(focus := _focus(turn.text), speakers)
    texts = {text: 1.0}
    earlier = next((message.content for message in reversed(turn.history) if message.role == "user"), "")
    if earlier.strip() and (weight := _context_weight(text)):
        named_earlier, earlier = _without_speakers(_focus(earlier), speakers)
        named = named or named_earlier
        texts.setdefault(earlier, weight)
    return Wording(focus, texts, named)


def terms_of(
    turn: Turn, speakers: Sequence[str], now: float, zone: tzinfo = UTC, wording: Wording | None = None
) -> SearchTerms:
    focus, texts, named = wording or wording_of(turn, speakers)
    language, text = language_of(focus), next(iter(texts))
    today = datetime.fromtimestamp(now, turn.timezone or zone).date()
    dates = mentions_of(focus, language, today)
    exact: dict[str, float] = {}
    loose: dict[str, float] = {}
    for each, weight in reversed(texts.items()):
        clues = clues_of(each)
        exact |= dict.fromkeys(clues.exact, weight)
        loose |= dict.fromkeys(clues.loose, weight)
    cues = frozenset(cue for cue in _CUES if language.has(cue, text))
    literal = [language.pattern("figurative").sub(" ", each) for each in texts]
    may_be = language.lists.get("drops_subject") or "first_person" not in language.lists.get("cues", {})
    return SearchTerms(
        texts=texts,
        exact=exact,
        loose=loose,
        language=language,
        cues=cues,
        speakers=named,
        dates=dates,
        first_person=any(language.has("first_person", each) for each in literal),
        unmarked=bool(may_be),
        now=now,
        today=today,
        asker=(turn.name or "")[:MAX_ID_LENGTH],
        about_asker=bool(turn.name and not named)
        and language.has("first_person", literal[0])
        and not language.has("others", text),
    )


def _focus(text: str) -> str:
    """Of a long message, the questions near its two ends, or else its first and last sentences."""
    text = without_blocks(text).strip()
    if len(text) <= _LONGEST:
        return text
    head, tail = sentences_of(text[:_LONGEST]), sentences_of(text[-_LONGEST:])
    language = language_of(f"{head[0]} {tail[-1]}")
    questions = [sentence for sentence in dict.fromkeys(head + tail) if is_question(sentence, language)]
    if len(text) <= 3 * _LONGEST:
        return " ".join(dict.fromkeys([*head[:3], *questions, tail[-1]]))
    return " ".join(questions or [head[0], tail[-1]])[-_LONGEST:]


def _context_weight(text: str) -> float:
    """The less a turn says, the more it leans on the one before."""
    words = len(set(clues_of(text).loose))
    return 0.8 if words <= 2 else 0.5 if words <= 4 else 0.25 if words <= 10 else 0


def _without_speakers(text: str, speakers: Sequence[str]) -> tuple[list[int], str]:
    """A speaker is named in full, by their first name, or by the start of that, as in "Mel"."""
    lowered, short_names = _lowered(text), _SHORT_NAME.findall(text)
    found: list[tuple[int, int, int]] = []
    for place, name in enumerate(speakers[:_MOST_SPEAKERS]):
        first = _FIRST_NAME.findall(name[:MAX_ID_LENGTH].strip())[0]
        if len(first) > 1 and _lowered(first[:3]) in lowered:
            forms = [(lowered, _lowered(name[:MAX_ID_LENGTH])), (lowered, _lowered(first))]
            forms += [(text, short) for short in dict.fromkeys(short_names) if first.startswith(short)]
            found += [(*span, place) for within, form in forms for span in _as_a_word(form, within)]
    rest = list(text)
    for start, end, _ in found:
        rest[start:end] = [""] * (end - start)
    return list(dict.fromkeys(place for _, _, place in sorted(found, key=itemgetter(0, 2)))), "".join(rest)


def _lowered(text: str) -> str:
    """With every character in its place."""
    return text.replace("İ", "i").lower()


def _as_a_word(name: str, text: str) -> Iterator[tuple[int, int]]:
    """With its possessive. Only a Latin letter continues a word, since other scripts put no space after a name."""
    end = 0
    while (start := text.find(name, end)) >= 0:
        end = start + len(name)
        if text[start - 1 : start] not in _LETTERS and text[end : end + 1] not in _LETTERS:
            possessive = text[end : end + 2] in ("'s", "’s") and text[end + 2 : end + 3] not in _LETTERS
            yield start, end + 2 * possessive
