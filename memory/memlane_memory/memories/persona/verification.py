"""Checks the extractor's answer, in any language: what was said, by whom, and what the model was shown.

Checks that a request to forget is the user's own, and that in a group it is of their own words.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import pairwise
from typing import Any, cast, get_args

from propcache import cached_property

from memlane_memory.memories.persona.extraction import Action, BatchText, Line, text_field
from memlane_memory.memories.persona.findings import Finding, borrowed_words, date_of, item_of, mentions_in, touches
from memlane_memory.memories.persona.quoted import QuotedStretches
from memlane_memory.store.items import Item
from memlane_memory.text.clues import stem_prefixes, words_of
from memlane_memory.text.language import language_of
from memlane_memory.text.particulars import Particulars, may_be_a_name
from memlane_memory.text.pastes import likely_pasted, overlaps
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.quotes import overlap
from memlane_memory.text.sentences import Span, sentences_of
from memlane_memory.values.policy import Policy
from memlane_memory.values.speakers import may_be_same
from memlane_memory.values.views import Category, Check, DroppedFinding

_MOST_FINDINGS = 100
_LONGEST_QUOTE = 2000
_LONGEST_FACT = 500
_LONGEST_SUMMARY = 2000
_LABELS = Pattern(r"(?m)^\[F\d+\]")
_SHORT_NUMBER = Pattern(r"(?<![\d.,-])\d{1,4}(?![.,-]?\d)")
_OPTIONAL = ("fact", "type", "importance", "lasts")
# The extractor words its predicates in English, whatever the language of the chat.
_TAKES_A_NAME = Pattern(r"\b(?:name[ds]?|called|known as|goes by|lives in|moved to|born in|works (?:at|for))\b")
_SUPPORTED = 0.2
"""The share of a rule's words that its quote must have, unless the rule has a third of the quote's."""
_CHOICES: tuple[Check, ...] = ("policy", "settings", "quoted")
"""What these checks drop is no sign that a model cannot follow the contract."""


class _Failed(Exception):
    def __init__(self, check: Check) -> None:
        self.check = check


@dataclass(frozen=True)
class Verifier:
    transcript: BatchText
    answer: dict[str, Any]
    """As the model gave it."""
    policy: Policy
    unwanted: Sequence[Category] = ()

    @cached_property
    def kept(self) -> list[Finding]:
        return [each for each in self._results if isinstance(each, Finding)]

    @cached_property
    def dropped(self) -> list[DroppedFinding]:
        return [each for each in self._results if isinstance(each, DroppedFinding)]

    @property
    def is_confused(self) -> bool:
        """Whether most findings fail although they quote what was shown: a model mixes up speakers, or actions."""
        failed = (each.quote for each in self.dropped[:_MOST_FINDINGS] if each.check not in _CHOICES)
        shown = sum(any(line.words.find(quote) for line in self.transcript.lines) for quote in failed)
        return 2 * shown > len(self._results)

    @cached_property
    def quoted(self) -> dict[int, tuple[Span, ...]]:
        """The quoted stretches of each of the user's new messages.

        Where the model names none, what the layout shows stands, unless the model took a finding from it.
        """
        found = {}
        for line in self.transcript.lines:
            message = line.message
            if message.id in self._stretches.spans:
                quotes = [each.source.quote for each in self.kept if each.source.message_id == message.id]
                own = [place for quote in quotes for place in self._stretches.places(message.id, quote)]
                guessed = (span for span in likely_pasted(message.content) if not overlaps(span, own))
                found[message.id] = self._stretches.spans[message.id] or tuple(guessed)
        return found

    def topic(self, entry: dict[str, Any]) -> str:
        topic = text_field(entry, "topic", 80)
        return "" if touches(topic, self.unwanted) else topic

    def summary(self, entry: dict[str, Any]) -> str:
        text = text_field(entry, "summary", _LONGEST_SUMMARY)
        language = language_of(text)
        sentences = (each for each in sentences_of(text) if self._shown.cover(each, language))
        return " ".join(each for each in sentences if not touches(each, self.unwanted))

    @cached_property
    def _results(self) -> list[Finding | DroppedFinding]:
        results: list[Finding | DroppedFinding] = []
        for entry in self.answer["findings"]:
            try:
                results.append(self._finding(entry, results))
            except _Failed as failed:
                quote = text_field(entry, "quote", _LONGEST_QUOTE)
                results.append(DroppedFinding(text_field(entry, "fact", _LONGEST_FACT), quote, failed.check))
        found = [each for each in results if isinstance(each, Finding)]
        refused = refused_requests(found, self.transcript, self._stretches, is_group=self._is_group)
        return [refused.get(each, each) if isinstance(each, Finding) else each for each in results]

    @property
    def _is_group(self) -> bool:
        return self.transcript.is_group or self.policy.speaker_prefixes

    @cached_property
    def _stretches(self) -> QuotedStretches:
        return QuotedStretches(self.transcript.lines, self.answer.get("quoted"))

    @cached_property
    def _shown(self) -> Particulars:
        """With the days that its relative dates come to, by the library or by the model."""
        new = (line for line in self.transcript.lines if line.new)
        days = [mention.first for line in new for mention in mentions_in(line.words.text, line)]
        days += filter(None, map(date_of, self.answer["findings"][:_MOST_FINDINGS]))
        dates = [f"{day} {day.day} {day.month} {day:%B %A}" for day in days]
        return Particulars(" ".join([_LABELS.sub("", self.transcript.text), "Assistant", *dates]))

    def _finding(self, entry: dict[str, Any], earlier: Sequence[Finding | DroppedFinding]) -> Finding:
        """Returns the entry as a finding, or raises the first check that it fails."""
        action = cast(Action, text_field(entry, "action").lower())
        fact = text_field(entry, "fact", _LONGEST_FACT)
        if (
            len(earlier) >= _MOST_FINDINGS
            or action not in get_args(Action)
            or (action in ("add", "update") and not fact)
        ):
            raise _Failed("form")
        line, quote = self._source(entry, fact, action)
        item = item_of(entry, fact or " ".join(quote.split()), quote, line)
        target = self._target(entry, action, earlier)
        if action != "forget":
            self._check_own_words(item, line)
        if action not in ("forget", "ignore"):
            self._check_particulars(entry, fact, item, line)
        if item.type == "rule" and action in ("add", "update"):
            self._check_rule(item, line)

        unstated = frozenset(name for name in _OPTIONAL if not text_field(entry, name))
        finding = self._within_its_rights(Finding(action, item, target, unstated), line)
        if finding.action not in ("forget", "end"):
            self._check_wanted(item)
        return self._completed(finding, line, earlier)

    def _source(self, entry: dict[str, Any], fact: str, action: Action) -> tuple[Line, str]:
        """Returns the message that has the quote, and the quote as it stands there.

        Of several that hold a quote such as "yes", it takes the one that the fact is most about.
        """
        lines = self.transcript.lines
        roles = ["user"] if action == "forget" else self.policy.learn_from
        quote = text_field(entry, "quote", _LONGEST_QUOTE)
        found = {}
        for place, line in enumerate(lines):
            said = line.words.find(quote) if line.new and line.message.role in roles else ""
            if said and said in line.message.content:
                found[place] = said
        if not found:
            raise _Failed("quote")

        def relevance(place: int) -> tuple[bool, bool, int]:
            message = lines[place].message
            is_own = not self._stretches.cover(message.id, found[place])
            is_named = bool(message.name) and message.name.casefold() in about
            around = " ".join(line.words.text for line in lines[max(place - 1, 0) : place + 1])
            return is_own, is_named, len(stem_prefixes(fact) & stem_prefixes(around))

        about = f"{text_field(entry, 'subject')} {fact}".casefold()
        place = max(found, key=relevance) if len(found) > 1 else next(iter(found))
        return lines[place], found[place]

    def _target(
        self, entry: dict[str, Any], action: Action, earlier: Sequence[Finding | DroppedFinding]
    ) -> Item | Finding | None:
        name = "" if action == "add" else text_field(entry, "id").strip("[]").upper()
        targets = {**self.transcript.known, **{f"N{n}": each for n, each in enumerate(earlier, 1)}}
        target = targets.get(name)
        if name and not target:
            raise _Failed("id")
        if isinstance(target, Item | Finding):
            return target
        if action == "end":
            raise _Failed("id")
        return None

    def _check_own_words(self, item: Item, line: Line) -> None:
        """Fails a finding whose quote is someone else's, or that takes words from theirs and none from its quote."""
        quote = item.evidence[0].quote
        words = stem_prefixes(item.text)
        is_unsupported = words.isdisjoint(stem_prefixes(f"{quote} {self.transcript.question_before(line)}"))
        if self._stretches.cover(line.message.id, quote) or (is_unsupported and self._stretches.words_taken(item.text)):
            raise _Failed("quoted")

    def _check_particulars(self, entry: dict[str, Any], fact: str, item: Item, line: Line) -> None:
        if not self._shown.cover_numbers(_without_the_date(fact, line.message.day)):
            raise _Failed("number")
        subject = text_field(entry, "subject")
        names = [subject] if may_be_a_name(subject) else []
        if _TAKES_A_NAME.search(item.predicate) and may_be_a_name(item.object):
            names.append(item.object)
        in_fact = [name for name in names if name in fact]
        if not self._shown.cover_names(fact, language_of(line.words.text), f"{subject} {item.object}", in_fact):
            raise _Failed("name")

    def _check_rule(self, item: Item, line: Line) -> None:
        """Fails a rule unless the user gave it in the words of its quote, or agreed to it when asked."""
        generic = language_of(line.words.text).pattern("in_any_rule")
        quote = item.evidence[0].quote
        texts = (item.text, quote, self.transcript.question_before(line))
        words, quoted, asked = (stem_prefixes(generic.sub(" ", text)) for text in texts)
        supported = words & (quoted | asked)
        is_enough = len(supported) >= _SUPPORTED * len(words) or 3 * len(supported) >= len(quoted) > 1
        # Some rules are all in small words, such as a form of address.
        shares_a_phrase = not _word_pairs(item.text).isdisjoint(_word_pairs(quote))
        if line.message.role != "user" or not ((supported and is_enough) or shares_a_phrase):
            raise _Failed("rule")
        if not asked and len(self._stretches.words_taken(generic.sub(" ", item.text))) > max(len(supported), 1):
            raise _Failed("quoted")

    def _check_wanted(self, item: Item) -> None:
        if item.type not in self.policy.types:
            raise _Failed("policy")
        if touches(f"{item.text} {item.evidence[0].quote}", self.unwanted):
            raise _Failed("settings")

    def _within_its_rights(self, finding: Finding, line: Line) -> Finding:
        """Returns the finding without any change to what its speaker may not change. It then stands beside that."""
        if finding.target is None:
            return finding
        target = finding.target.item if isinstance(finding.target, Finding) else finding.target
        if line.message.role != "user":
            is_users = any(source.message_id not in self.transcript.not_by_user for source in target.evidence)
            if not is_users or finding.action == "ignore":
                return finding
            item = replace(finding.item, claim=True)
        elif self._may_change(finding.item.speaker, target):
            return finding
        else:
            item = finding.item
        if finding.action in ("end", "forget") or "fact" in finding.unstated:
            raise _Failed("speaker")
        return Finding("add", item, None, finding.unstated)

    def _may_change(self, speaker: str, target: Item) -> bool:
        """In a group, a message without a name is no one else's either."""
        if target.origin != "manual" and self._is_group:
            return speaker.casefold() == target.speaker.casefold()
        return may_be_same(speaker, target.speaker)

    def _completed(self, finding: Finding, line: Line, earlier: Sequence[Finding | DroppedFinding]) -> Finding:
        """Returns it with the sources that it borrows from, and without cues that the user's settings exclude."""
        item = replace(finding.item, cues=tuple(cue for cue in finding.item.cues if not touches(cue, self.unwanted)))
        if finding.action != "forget":
            target = [finding.target] if isinstance(finding.target, Item) else []
            found = [each.item for each in earlier if isinstance(each, Finding) and each.action != "forget"]
            known = [*target, *self.transcript.known.values(), *found]
            item = replace(item, borrowed=borrowed_words(item, line, known, self.transcript.lines))
        return replace(finding, item=item)


def _without_the_date(fact: str, today: date) -> str:
    """Returns the fact without the years around today's, and without today's date if it writes that out."""
    known = {today.year - 1, today.year, today.year + 1}
    if str(today.year) in fact:
        known |= {today.month, today.day}
    return _SHORT_NUMBER.sub(lambda number: "" if int(number[0]) in known else number[0], fact)


def _word_pairs(text: str) -> set[tuple[str, str]]:
    return set(pairwise(words_of(text).split()))


def was_misworded(provisional: Item, dropped: Sequence[DroppedFinding]) -> bool:
    """Whether the model also saw a fact in the item's words, and only its own wording of that failed a check."""
    quotes = (each.quote for each in dropped if each.check in ("form", "id", "number", "name"))
    return any(overlap(quote, provisional.evidence[0].quote) for quote in quotes)


def refused_requests(
    findings: Sequence[Finding], transcript: BatchText, quoted: QuotedStretches, *, is_group: bool
) -> dict[Finding, DroppedFinding]:
    """Returns the findings to forget that must be dropped. One without a target names a message by its quote."""
    requests = [finding for finding in findings if finding.action == "forget"]
    own = [each for each in requests if not quoted.cover(each.source.message_id, each.source.quote)]
    # "Off the record" also takes a paste that came with it.
    forgets_messages = any(not each.target for each in own)
    refused = {}
    for request in requests:
        if request not in own and (request.target or not forgets_messages):
            refused[request] = DroppedFinding("", request.source.quote, "quoted")
        elif is_group and not request.target and request.item.speaker.casefold() not in _askers(own, transcript):
            refused[request] = DroppedFinding("", request.source.quote, "speaker")
    return refused


def _askers(requests: Sequence[Finding], transcript: BatchText) -> set[str]:
    """Returns who has asked to forget: by the word lists, or else whoever spoke last of those concerned."""
    said = (line for line in transcript.lines if line.new and line.message.role == "user")
    asking = [line for line in said if language_of(line.words.text).has("forget", line.words.text)]
    if asking:
        return {line.message.name.casefold() for line in asking}
    last = max(requests, key=lambda request: request.source.message_id)
    return {last.item.speaker.casefold()}
