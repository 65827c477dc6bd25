"""Turns the extractor's findings into items that may enter the persona.

`touches` tells whether a text is on a subject that the user keeps out of their persona. Word lists catch the plain
cases, and the LLM is told too.

`borrowed_words` finds the words that a fact took from other messages than its own, so that erasing those reaches the
fact. "I now take my pill in the evening" gives "Takes Truvada in the evening" only because the extractor was shown the
drug's name.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, cast, get_args

from memlane_memory.memories.persona.entries import date_of, plausible, with_days, with_list
from memlane_memory.memories.persona.extraction import DAYS, Action, Line, number_field, text_field
from memlane_memory.memories.persona.projects import project_of_finding
from memlane_memory.memories.persona.statements import expiry
from memlane_memory.store.items import USER, Evidence, Item
from memlane_memory.text.clues import UNSPACED, clues_of
from memlane_memory.text.language import Cue, language_of
from memlane_memory.text.mentions import Mention, date_note, mentions_of
from memlane_memory.text.particulars import telling_clues
from memlane_memory.text.patterns import Pattern
from memlane_memory.values.views import Category, ItemType

CHARACTER = "character"
"""The subject of a fact about the character whom the user plays in a story."""
_MOST_CUES = 4
_IMPORTANCE_PER_POINT = 0.18
"""The model gives an importance of 1 to 5 points."""
_SENTIMENTS = {"likes": "positive", "dislikes": "negative"}

_CUES_BY_CATEGORY: dict[Category, tuple[Cue, ...]] = {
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
    is_another: bool = False
    """Whether the model says that it is one more like a known entry, and not that entry told again."""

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
    project = project_of_finding(message, quote, fact, subject, kind)
    if subject in ("", USER, "the user", speaker.lower()):
        subject = CHARACTER if message.fiction else USER

    mentions = _dates(entry, fact, quote, line)
    days = DAYS.get(text_field(entry, "lasts").lower())
    points = min(max(number_field(entry, "importance") or 3, 1), 5)
    private = entry.get("private")
    item = Item(
        text=fact,
        type=cast(ItemType, kind if kind in get_args(ItemType) else "attribute"),
        origin="distilled",
        importance=points * _IMPORTANCE_PER_POINT,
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
        cues=_cues(entry),
        private=private if isinstance(private, bool) else None,
        fiction=message.fiction,
        speaker=speaker,
        read_for_lists=True,
        project=project,
    )
    return with_list(with_days(item, entry, mentions, days), entry, line)


def mentions_in(text: str, line: Line) -> list[Mention]:
    return mentions_of(text, language_of(line.words.text), line.message.day)


def _cues(entry: dict[str, Any]) -> tuple[str, ...]:
    listed = entry.get("cues")
    if not isinstance(listed, list):
        return ()
    cues = (text_field({"cue": cue}, "cue", 200) for cue in listed[:_MOST_CUES])
    return tuple(cue for cue in cues if cue)


def _dates(entry: dict[str, Any], fact: str, quote: str, line: Line) -> list[Mention]:
    """Returns the days that a finding refers to.

    The model knows the tense of "on Monday", so where it differs from the date parser, the model's date stands.
    """
    mentions = mentions_in(f"{quote}\n{fact}", line)
    day = plausible(date_of(entry), line.message.day)
    if not day:
        return mentions

    agreeing = [mention for mention in mentions if mention.first <= day <= mention.last]
    # A date that is written out gets no note, so it would be lost if only the quote had it.
    if not any(mention.relative or mention.phrase in fact for mention in agreeing):
        return [Mention("when", day, day, relative=True)]
    # A correction often names the old day beside the new one.
    if text_field(entry, "action").lower() == "update":
        return agreeing
    return mentions


def touches(text: str, categories: Sequence[Category]) -> bool:
    """Whether the word lists find any of these categories in the text."""
    return any(language_of(text).has(cue, text) for category in categories for cue in _CUES_BY_CATEGORY[category])


def borrowed_words(fact: Item, own: Line, known: Sequence[Item], lines: Sequence[Line]) -> tuple[Evidence, ...]:
    """Returns a source for each telling word that the fact's own message lacks.

    Sources are looked for in the `known` items, in order, and then in the `lines`.
    """
    missing = _clues(fact.text) - _clues(own.words.text)
    particulars = missing & _particulars(fact)

    sources: list[Evidence] = []
    for item in known:
        shared = missing & item.clues
        if not shared:
            continue
        taken = shared & (particulars | _details(item))
        words = _sources_in_item(item, taken, particulars)
        if words:
            sources += words
            missing -= taken

    missing &= particulars | _details(fact)
    for line in lines:
        if missing and line.message.role != "assistant":
            words = _words_in(Evidence(line.message.id, line.words.text), missing)
            sources += [word for word in words if word.quote in line.message.content]
            missing -= _clues(line.words.text)
    return tuple(dict.fromkeys(source for source in sources if source.message_id != own.message.id))


def _sources_in_item(item: Item, taken: set[str], particulars: set[str]) -> list[Evidence]:
    """Returns the words of a known item's sources that have the `taken` clues, or failing that its whole quote."""
    first = item.evidence[0]
    words = [word for source in (first, *item.borrowed) for word in _words_in(source, taken)]
    if words or not taken:
        return words
    # The item may have a name from around its quote, or from the question that a "yes" answered.
    if taken & particulars or _clues(first.quote).isdisjoint(item.clues):
        return [first]
    return []


def _particulars(item: Item) -> set[str]:
    return telling_clues(item.text, f"{item.subject.title()} {item.object}")


def _details(item: Item) -> set[str]:
    """Returns the clues of what an item is about. Its verb is left out, since facts share that without borrowing."""
    if not item.object:
        about = _OPENING_WORD.sub("", item.text)
    elif item.subject == USER:
        about = item.object
    else:
        about = f"{item.subject} {item.object}"
    words = [word for word in _WORD.findall(about) if len(word) >= _SHORTEST_DETAIL or _UNSPACED.match(word)]
    return _clues(" ".join(words))


def _words_in(source: Evidence, taken: set[str]) -> list[Evidence]:
    """Returns each word of the source that has one of the `taken` clues, as evidence of its own."""
    if not taken:
        return []
    words = _WORD.findall(source.quote)
    return [Evidence(source.message_id, word) for word in words if not taken.isdisjoint(_clues(word))]


def _clues(text: str) -> set[str]:
    return {clue for clue in clues_of(text).exact if len(clue) > 1}
