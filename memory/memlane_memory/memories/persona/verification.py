"""Checks the extractor's findings, in any language: what was said, by whom, and what the model was shown."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from itertools import islice
from typing import Any, cast, get_args

from propcache import cached_property

from memlane_memory.memories.persona.answers import number_field, text_field
from memlane_memory.memories.persona.categories import touches
from memlane_memory.memories.persona.extraction import DAYS, Action
from memlane_memory.memories.persona.findings import Finding
from memlane_memory.memories.persona.statements import expiry
from memlane_memory.memories.persona.transcript import Line, Transcript
from memlane_memory.policy import Policy
from memlane_memory.priority import with_pauses
from memlane_memory.store.items import USER, Evidence, Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.text.language import language_of
from memlane_memory.text.mentions import Mention, date_note, mentions_of
from memlane_memory.text.particulars import Particulars
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.sentences import sentences_of
from memlane_memory.text.speakers import may_be_same
from memlane_memory.views import Category, ItemType

CHARACTER = "character"
_MOST_FINDINGS = 100
_MOST_CUES = 4
_LONGEST_QUOTE = 2000
_LONGEST_FACT = 500
_LONGEST_SUMMARY = 2000
_A_POINT = 0.18
_FARTHEST_DAYS = 100 * 365
_SENTIMENTS = {"likes": "positive", "dislikes": "negative"}
_LABELS = Pattern(r"(?m)^\[F\d+\]")
_OPTIONAL = ("type", "importance", "lasts")


@dataclass(frozen=True)
class Verifier:
    transcript: Transcript
    entries: Sequence[dict[str, Any]]
    """The findings, as the model gave them."""
    policy: Policy
    unwanted: Sequence[Category] = ()

    @cached_property
    def findings(self) -> list[Finding | None]:
        """None for each that fails a check."""
        found: list[Finding | None] = []
        for entry in with_pauses(self.entries[:_MOST_FINDINGS]):
            found.append(self._finding(entry, found))
        return found + [None] * len(self.entries[_MOST_FINDINGS:])

    @property
    def is_confused(self) -> bool:
        """Whether most findings fail although they quote what was shown: a model mixes up speakers, or actions."""
        quotes = (
            text_field(entry, "quote", _LONGEST_QUOTE)
            for entry, each in zip(self.entries, self.findings, strict=True)
            if not each
        )
        shown = (
            any(line.words.find(quote) for line in self.transcript.lines) for quote in islice(quotes, _MOST_FINDINGS)
        )
        return 2 * sum(shown) > len(self.entries)

    def wants(self, item: Item) -> bool:
        """What the operator and the user have chosen is no check of the model."""
        return item.type in self.policy.types and not touches(f"{item.text} {item.evidence[0].quote}", self.unwanted)

    def topic(self, entry: dict[str, Any]) -> str:
        topic = text_field(entry, "topic", 80)
        return "" if touches(topic, self.unwanted) else topic

    def summary(self, entry: dict[str, Any]) -> str:
        text = text_field(entry, "summary", _LONGEST_SUMMARY)
        sentences, language = sentences_of(text), language_of(text)
        return " ".join(
            each for each in sentences if self._shown.cover(each, language) and not touches(each, self.unwanted)
        )

    @cached_property
    def _shown(self) -> Particulars:
        """With the days that its relative dates come to, by the library or by the model."""
        new = (line for line in self.transcript.lines if line.new)
        days = [mention.first for line in new for mention in _mentions(line.words.text, line)]
        days += filter(None, map(_date, self.entries[:_MOST_FINDINGS]))
        dates = [f"{day} {day.day} {day.month} {day:%B %A}" for day in days]
        return Particulars(" ".join([_LABELS.sub("", self.transcript.text), "Assistant", *dates]))

    def _finding(self, entry: dict[str, Any], earlier: Sequence[Finding | None]) -> Finding | None:
        action, fact = text_field(entry, "action").lower(), text_field(entry, "fact", _LONGEST_FACT)
        roles = ["user"] if action == "forget" else self.policy.learn_from
        source = self._source(text_field(entry, "quote", _LONGEST_QUOTE), fact, roles, text_field(entry, "subject"))
        if not source or action not in get_args(Action) or not (fact or action in ("forget", "end", "ignore")):
            return None
        line, quote = source
        names = f"{text_field(entry, 'subject')} {text_field(entry, 'object')}"
        if action not in ("forget", "ignore") and not self._shown.cover(fact, language_of(line.words.text), names):
            return None
        item = self._item(entry, fact or " ".join(quote.split()), quote, line)
        if item.type == "rule" and line.message.role != "user":
            return None
        name = "" if action == "add" else text_field(entry, "id").strip("[]").upper()
        targets: dict[str, Item | Finding | None] = {f"N{n}": each for n, each in enumerate(earlier, 1)}
        target = self.transcript.known.get(name) or targets.get(name)
        if (name and name not in targets and not target) or (action == "end" and not target):
            return None
        if target and not may_be_same((target.item if isinstance(target, Finding) else target).speaker, item.speaker):
            # No one can change or forget what another has said. What they tell is a fact of their own.
            if action in ("end", "forget") or not fact:
                return None
            action, target = "add", None
        unstated = frozenset(each for each in _OPTIONAL if not text_field(entry, each))
        return Finding(cast(Action, action), item, target, unstated)

    def _source(self, quote: str, fact: str, roles: Sequence[str], subject: str) -> tuple[Line, str] | None:
        """Of several messages that hold a quote such as "yes", the one that the fact is most about."""
        lines, words = self.transcript.lines, stem_prefixes(fact)
        quotable = ((place, line) for place, line in enumerate(lines) if line.new and line.message.role in roles)
        found = [(place, line.words.find(quote)) for place, line in quotable]
        if not (found := [(place, said) for place, said in found if said and said in lines[place].message.content]):
            return None

        def bearing(each: tuple[int, str]) -> tuple[bool, int]:
            around, name = lines[max(each[0] - 1, 0) : each[0] + 1], lines[each[0]].message.name.casefold()
            return bool(name) and name in f"{subject} {fact}".casefold(), len(
                words & stem_prefixes(" ".join(line.words.text for line in around))
            )

        place, said = max(found, key=bearing) if len(found) > 1 else found[0]
        return lines[place], said

    def _item(self, entry: dict[str, Any], fact: str, quote: str, line: Line) -> Item:
        message, kind = line.message, text_field(entry, "type").lower()
        mentions = _dated(_mentions(f"{quote}\n{fact}", line), _date(entry), message)
        days, subject = DAYS.get(text_field(entry, "lasts").lower()), text_field(entry, "subject", 60).lower()
        speaker = message.name if message.role == "user" else ""
        subject = USER if subject in ("", "the user", speaker.lower()) else subject
        predicate = text_field(entry, "predicate", 60).lower().replace("_", " ")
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
            subject=CHARACTER if message.fiction and subject == USER else subject,
            predicate=predicate,
            object=text_field(entry, "object"),
            sentiment=_SENTIMENTS.get(predicate, "neutral"),
            date_note=date_note(mentions),
            temporary=kind != "event",
            expires_at=expiry(message, mentions, days) if days else None,
            cues=tuple(cue for cue in cues if cue and not touches(cue, self.unwanted)),
            private=entry["private"] if isinstance(entry.get("private"), bool) else None,
            fiction=message.fiction,
            speaker=speaker,
        )


def _mentions(text: str, line: Line) -> list[Mention]:
    return mentions_of(text, language_of(line.words.text), line.message.day)


def _date(entry: dict[str, Any]) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(text_field(entry, "date"))
    return None


def _dated(mentions: list[Mention], day: date | None, message: StoredMessage) -> list[Mention]:
    """The model knows the tense of "on Monday", so where it differs from the library, its date stands."""
    if not day or abs(day - message.day).days > _FARTHEST_DAYS or any(m.first <= day <= m.last for m in mentions):
        return mentions
    return [Mention("when", day, day, True)]
