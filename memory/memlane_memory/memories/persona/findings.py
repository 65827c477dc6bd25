"""The extractor's findings, as items that may enter the persona."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Any, cast, get_args

from memlane_memory.memories.persona.answers import number_field, text_field
from memlane_memory.memories.persona.extraction import DAYS, Action
from memlane_memory.memories.persona.statements import expiry
from memlane_memory.memories.persona.transcript import Line
from memlane_memory.store.items import USER, Evidence, Item
from memlane_memory.text.language import language_of
from memlane_memory.text.mentions import Mention, date_note, mentions_of
from memlane_memory.views import ItemType

CHARACTER = "character"
_MOST_CUES = 4
_A_POINT = 0.18
_FARTHEST_DAYS = 100 * 365
_SENTIMENTS = {"likes": "positive", "dislikes": "negative"}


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
