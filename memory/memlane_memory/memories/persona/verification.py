"""Checks each of the model's findings against the user's words. What they do not support is not kept."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, cast, get_args

from memlane_memory.memories.persona.answers import number_field, text_field
from memlane_memory.memories.persona.extraction import KNOWN_IDS, Statement
from memlane_memory.memories.persona.statements import HOME, classified, expiry, relative_in
from memlane_memory.memories.persona.writing import ONE_AT_A_TIME
from memlane_memory.priority import with_pauses
from memlane_memory.store.items import USER, Evidence, Item
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.text.dates import date_note, mentions_of
from memlane_memory.text.language import Cue, language_of
from memlane_memory.text.patterns import Pattern
from memlane_memory.views import ItemType

_DAYS = {"days": 7, "weeks": 30}
_SENTIMENTS = {"likes": "positive", "dislikes": "negative"}
_HOME = Pattern("(?:is |has )?(?:home|(?:lives?|living|resides|based|settled|moved|relocated) (?:in|to))")
_PHRASE_END = Pattern(r"[,.;，。]| (?:and|to|for|because) ")
_AVERSIONS: tuple[Cue, ...] = ("health", "negation", "ending")
_THE_USER = {USER, "the user", "i", "me", "我", "用户", ""}


@dataclass(frozen=True)
class Finding:
    item: Item
    repeats: int | None = None
    replaces: int | None = None


@dataclass(frozen=True)
class KnownItems:
    """The items that the model is shown. It can name no others."""

    items: Sequence[Item] = ()
    alike: Collection[tuple[str, int]] = ()
    """The pairs of a line's quote and an item's id that the embedder takes to be on one subject."""


def supported(entries: Sequence[dict[str, Any]], lines: Sequence[Statement], known: KnownItems) -> list[Finding | None]:
    sources = [
        _source(stem_prefixes(text_field(each, "object")), number_field(each, "line"), lines)
        for each in with_pauses(entries)
    ]
    from_each = Counter(sources)
    return [
        _finding(entry, line, known, alone=from_each[line] == 1) if line else None
        for entry, line in with_pauses(zip(entries, sources, strict=True))
    ]


def _finding(entry: dict[str, Any], line: Statement, known: KnownItems, *, alone: bool) -> Finding | None:
    fact, thing = text_field(entry, "fact"), text_field(entry, "object")
    if not fact:
        return None
    language = language_of(line.quote)
    subject = relative_in(line.quote, language) or _subject(text_field(entry, "subject", 60).lower(), line)
    if not _says_the_same(fact, line, subject):
        fact = str(line)
    kind = text_field(entry, "type") if text_field(entry, "type") in get_args(ItemType) else "attribute"
    predicate = text_field(entry, "predicate", 60).lower().replace("_", " ")
    predicate = HOME if _HOME.fullmatch(predicate) else predicate
    importance = min(max(number_field(entry, "importance") or 2, 1), 5) * 0.18
    mentions = mentions_of(line.quote, language, line.message.day)
    # Small models let anything lapse, and a job or an allergy must not.
    days = _DAYS.get(text_field(entry, "lasts")) if kind == "event" or mentions else None
    expires_at = expiry(line.message, mentions, days) if days and predicate not in ONE_AT_A_TIME else None
    if (plain := classified(line.quote, line.message, language)) and plain.subject == subject:
        # Where the wording itself tells what kind of statement it is, the model cannot make it much more or less.
        importance = min(max(importance, plain.importance), plain.importance + 0.15)
        predicate = plain.predicate or predicate
        # A cold passes, and an allergy that is told in the same breath does not.
        expires_at = (plain.expires_at if alone or kind == "event" else None) or expires_at
        kind = "rule" if plain.type == "rule" else kind
    item = Item(
        text=fact,
        type=cast(ItemType, kind),
        origin="distilled",
        importance=importance,
        valid_from=line.message.created_at,
        utc_offset=line.message.utc_offset,
        evidence=(Evidence(line.message.id, line.quote),),
        subject=subject,
        predicate=predicate,
        object=thing,
        sentiment=_SENTIMENTS.get(predicate, "neutral"),
        date_note=date_note(mentions),
        temporary=kind != "event",
        expires_at=expires_at,
    )
    target = dict(zip(KNOWN_IDS, known.items, strict=False)).get(text_field(entry, "id").strip("[]").upper())
    action = text_field(entry, "action").lower() if target and target.subject == subject else ""
    if (
        target
        and action == "ignore"
        and stem_prefixes(thing) <= stem_prefixes(target.text)
        and not language.has("change", line.quote)
    ):
        return Finding(item, repeats=target.id)
    if target and action == "update" and _takes_back(line, item, target, (line.quote, target.id) in known.alike):
        return Finding(item, replaces=target.id)
    return Finding(item, replaces=_ended(line, [each for each in known.items if each.subject == subject]))


def _ended(line: Statement, known: Sequence[Item]) -> int | None:
    """The item whose object the user says that they quit, sold or left, whether or not the model noticed."""
    language = language_of(line.quote)
    ending = language.pattern("ending").search(line.quote)
    if not ending or language.has("negation", line.quote[: ending.start()]):
        return None
    named = stem_prefixes(_PHRASE_END.split(line.quote[ending.end() :])[0])
    # Giving up peanuts does not end an allergy to them, or a dislike.
    ongoing = (item for item in known if not any(language.has(cue, item.evidence[0].quote) for cue in _AVERSIONS))
    return next((item.id for item in ongoing if item.type != "event" and named & stem_prefixes(item.object)), None)


def _subject(named: str, line: Statement) -> str:
    """Someone else only if the line speaks of them. The model may name them in English, whatever its language."""
    in_english = language_of(line.quote).code == "en"
    return USER if named in _THE_USER or (in_english and not stem_prefixes(named) & stem_prefixes(str(line))) else named


def _takes_back(line: Statement, new: Item, old: Item, alike: bool) -> bool:
    """Whether the user's words can mean that `old` no longer holds. Small models call almost anything an update."""
    language = language_of(line.quote)
    changed = language.has("change", line.quote)
    if language.has("additive", line.quote) and not changed:
        return False
    shared = (stem_prefixes(line.quote) & stem_prefixes(f"{old.text} {old.evidence[0].quote}")) - stem_prefixes(
        f"{new.predicate} like love"
    )
    if changed or language.has("negation", line.quote) or not language.listed:
        return bool(shared) or alike or new.predicate == old.predicate
    return bool(shared - stem_prefixes(new.object)) and stem_prefixes(old.object) != stem_prefixes(new.object)


def _source(thing: set[str], number: int | None, lines: Sequence[Statement]) -> Statement | None:
    """The line that holds the finding's object: the one that the model names, if it does."""
    named = [lines[number - 1]] if number and number <= len(lines) else []
    return next(
        (line for line in [*named, *lines] if thing and 3 * len(thing & stem_prefixes(str(line))) >= 2 * len(thing)),
        None,
    )


def _says_the_same(fact: str, line: Statement, subject: str) -> bool:
    words = stem_prefixes(fact) - stem_prefixes("user")
    if language_of(line.quote).has("first_person", fact) and not line.question:
        return False  # It is the line again, at best: the user's own words are the better copy.
    if 2 * len(words & stem_prefixes(str(line))) < len(words) or (subject != USER and subject not in fact.lower()):
        return False
    return language_of(fact).has("negation", fact) == language_of(line.quote).has("negation", line.quote)
