"""Checks each of the model's findings against the user's words. What they do not support is not kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast, get_args

from memlane_memory.persona.answers import number_field, text_field
from memlane_memory.persona.extraction import Line
from memlane_memory.persona.statements import expiry, relative_in
from memlane_memory.store.items import USER, Evidence, Item, ItemType
from memlane_memory.text.clues import gist
from memlane_memory.text.dates import date_note, mentions_of
from memlane_memory.text.language import language_of

_DAYS = {"days": 7, "weeks": 30}
_SENTIMENTS = {"likes": "positive", "dislikes": "negative"}
_THE_USER = {USER, "the user", "i", "me", "我", "用户", ""}


@dataclass(frozen=True)
class Finding:
    item: Item
    repeats: int | None = None
    replaces: int | None = None


def supported(entry: dict[str, Any], lines: Sequence[Line], known: Sequence[Item]) -> Finding | None:
    fact, thing = text_field(entry, "fact"), text_field(entry, "object")
    line = _source(gist(thing), number_field(entry, "line"), lines)
    if line is None or not fact:
        return None
    language = language_of(line.quote)
    subject = text_field(entry, "subject", 60).lower()
    subject = relative_in(line.quote, language) or (USER if subject in _THE_USER else subject)
    if not _says_the_same(fact, line, subject):
        fact = str(line)
    kind = text_field(entry, "type") if text_field(entry, "type") in get_args(ItemType) else "attribute"
    mentions = mentions_of(line.quote, language, line.message.day)
    days = _DAYS.get(text_field(entry, "lasts"))
    predicate = text_field(entry, "predicate", 60).lower().replace("_", " ")
    item = Item(
        text=fact,
        type=cast(ItemType, kind),
        origin="distilled",
        importance=min(max(number_field(entry, "importance") or 2, 1), 5) * 0.18,
        valid_from=line.message.created_at,
        utc_offset=line.message.utc_offset,
        evidence=(Evidence(line.message.id, line.quote),),
        subject=subject,
        predicate=predicate,
        object=thing,
        sentiment=_SENTIMENTS.get(predicate, "neutral"),
        date_note=date_note(mentions),
        temporary=kind != "event",
        expires_at=expiry(line.message, mentions, days) if days else None,
    )
    number = number_field(entry, "id") or 0
    target = known[number - 1] if 0 < number <= len(known) and known[number - 1].subject == subject else None
    action = text_field(entry, "action").lower()
    if target and action == "ignore" and gist(thing) <= gist(target.text):
        return Finding(item, repeats=target.id)
    if target and action == "update" and not language.has("additive", line.quote):
        return Finding(item, replaces=target.id)
    return Finding(item)


def _source(thing: set[str], number: int | None, lines: Sequence[Line]) -> Line | None:
    """The line that holds the finding's object: the one that the model names, if it does."""
    named = [lines[number - 1]] if number and number <= len(lines) else []
    return next(
        (line for line in [*named, *lines] if thing and 3 * len(thing & gist(str(line))) >= 2 * len(thing)), None
    )


def _says_the_same(fact: str, line: Line, subject: str) -> bool:
    words = gist(fact) - gist("user")
    if 2 * len(words & gist(str(line))) < len(words) or (subject != USER and subject not in fact.lower()):
        return False
    return language_of(fact).has("negation", fact) == language_of(line.quote).has("negation", line.quote)
