"""The extractor's findings, as items that may enter the persona.

Subjects that a user can keep out of their persona. Word lists catch the plain cases, and the LLM is told too.

Finds the words that a fact took from other messages than its own, so that erasing those reaches the fact.

"I now take my pill in the evening" gives "Takes Truvada in the evening" only because the extractor was shown the
drug's name.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Any, cast, get_args

from memlane_memory.memories.persona.extraction import DAYS, Action, Line, number_field, text_field
from memlane_memory.memories.persona.statements import expiry
from memlane_memory.store.items import USER, Evidence, Item
from memlane_memory.text.clues import UNSPACED, clues_of
from memlane_memory.text.language import Cue, language_of
from memlane_memory.text.mentions import Mention, date_note, mentions_of
from memlane_memory.text.particulars import telling_clues
from memlane_memory.text.patterns import Pattern
from memlane_memory.values.views import Category, ItemType

CHARACTER = "character"
_MOST_CUES = 4
_A_POINT = 0.18
_FARTHEST_DAYS = 100 * 365
_SENTIMENTS = {"likes": "positive", "dislikes": "negative"}

_CUES: dict[Category, tuple[Cue, ...]] = {
    "health": ("health", "ailment", "medical"),
    "money": ("money",),
    "religion": ("religion",),
    "politics": ("politics",),
    "sexuality": ("sexuality",),
    "location": ("home",),
}

_WORD = Pattern(r"[\p{L}\p{M}\p{N}]+")
_UNSPACED = Pattern(f"[{UNSPACED}]")
_OPENING_WORD = Pattern(rf"^(?:[{UNSPACED}]{{2}}|\S+)")
_SHORTEST_DETAIL = 5
"""In letters. It keeps out the articles and prepositions of any language."""


@dataclass(frozen=True, eq=False)
class Finding:
    action: Action
    item: Item
    target: "Item | Finding | None" = None
    """A known item, or an earlier finding of the same answer."""
    unstated: Collection[str] = ()
    """The fields that the model left out."""

    @property
    def source(self) -> Evidence:
        return self.item.evidence[0]


def item_of(entry: dict[str, Any], fact: str, quote: str, line: Line) -> Item:
    """Returns the item for one entry of the model's answer. A field that is missing or unreadable gets its default."""
    message = line.message
    kind = text_field(entry, "type").lower()
    predicate = text_field(entry, "predicate", 60).lower().replace("_", " ")
    speaker = message.name if message.role == "user" else ""
    subject = text_field(entry, "subject", 60).lower()
    if subject in ("", USER, "the user", speaker.lower()):
        subject = CHARACTER if message.fiction else USER

    mentions = _dates(entry, fact, quote, line)
    days = DAYS.get(text_field(entry, "lasts").lower())
    listed = entry["cues"] if isinstance(entry.get("cues"), list) else []
    cues = (text_field({"cue": cue}, "cue", 200) for cue in listed[:_MOST_CUES])
    return Item(
        text=fact,
        type=cast(ItemType, kind if kind in get_args(ItemType) else "attribute"),
        origin="distilled",
        importance=min(max(number_field(entry, "importance") or 3, 1), 5) * _A_POINT,
        valid_from=message.created_at,
        utc_offset=message.utc_offset,
        evidence=(Evidence(message.id, quote),),
        subject=subject,
        predicate=predicate,
        object=text_field(entry, "object"),
        sentiment=_SENTIMENTS.get(predicate, "neutral"),
        date_note=date_note(mentions),
        temporary=kind != "event",
        expires_at=expiry(message, mentions, days) if days else None,
        cues=tuple(filter(None, cues)),
        private=entry["private"] if isinstance(entry.get("private"), bool) else None,
        fiction=message.fiction,
        speaker=speaker,
    )


def mentions_in(text: str, line: Line) -> list[Mention]:
    return mentions_of(text, language_of(line.words.text), line.message.day)


def date_of(entry: dict[str, Any]) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(text_field(entry, "date"))
    return None


def _dates(entry: dict[str, Any], fact: str, quote: str, line: Line) -> list[Mention]:
    """The model knows the tense of "on Monday", so where it differs from the library, its date stands."""
    mentions = mentions_in(f"{quote}\n{fact}", line)
    day = date_of(entry)
    if not day or abs(day - line.message.day).days > _FARTHEST_DAYS:
        return mentions
    agreeing = [mention for mention in mentions if mention.first <= day <= mention.last]
    # A date that is written out gets no note, so it would be lost if only the quote had it.
    if not any(mention.relative or mention.phrase in fact for mention in agreeing):
        return [Mention("when", day, day, relative=True)]
    # A correction often names the old day beside the new one.
    return agreeing if text_field(entry, "action").lower() == "update" else mentions


def touches(text: str, categories: Sequence[Category]) -> bool:
    return any(language_of(text).has(cue, text) for category in categories for cue in _CUES[category])


def borrowed_words(fact: Item, own: Line, known: Sequence[Item], lines: Sequence[Line]) -> tuple[Evidence, ...]:
    """Returns a source for each telling word that the fact's own message lacks. Earlier ones of `known` go first."""
    missing = _clues(fact.text) - _clues(own.words.text)
    particulars = missing & _particulars(fact)
    found: list[Evidence] = []
    for item in known:
        taken = missing & item.clues & (particulars | _details(item)) if missing & item.clues else set()
        words = [word for source in (item.evidence[0], *item.borrowed) for word in _words_in(source, taken)]
        # The item may have a name from around its quote, or from the question that a "yes" answered.
        if not words and taken and (taken & particulars or _clues(item.evidence[0].quote).isdisjoint(item.clues)):
            words = [item.evidence[0]]
        if words:
            found += words
            missing -= taken

    missing &= particulars | _details(fact)
    for line in lines:
        if missing and line.message.role != "assistant":
            words = _words_in(Evidence(line.message.id, line.words.text), missing)
            found += [word for word in words if word.quote in line.message.content]
            missing -= _clues(line.words.text)
    return tuple(dict.fromkeys(source for source in found if source.message_id != own.message.id))


def _particulars(item: Item) -> set[str]:
    return telling_clues(item.text, f"{item.subject.title()} {item.object}")


def _details(item: Item) -> set[str]:
    """Returns the clues of what it is about. Its verb is left out, since facts share that without borrowing."""
    about = item.object if item.subject == USER else f"{item.subject} {item.object}"
    if not item.object:
        about = _OPENING_WORD.sub("", item.text)
    words = _WORD.findall(about)
    return _clues(" ".join(word for word in words if len(word) >= _SHORTEST_DETAIL or _UNSPACED.match(word)))


def _words_in(source: Evidence, taken: set[str]) -> list[Evidence]:
    words = _WORD.findall(source.quote) if taken else ()
    return [Evidence(source.message_id, word) for word in words if not taken.isdisjoint(_clues(word))]


def _clues(text: str) -> set[str]:
    return {clue for clue in clues_of(text).exact if len(clue) > 1}
