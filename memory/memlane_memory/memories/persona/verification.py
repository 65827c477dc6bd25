"""Checks the extractor's answer, in any language, against what was said, who said it, and what the model was shown.

A request to forget must be the user's own. In a group, it must also be about that user's own words.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import pairwise
from typing import Any, cast, get_args

from propcache import cached_property

from memlane_memory.memories.persona.entries import date_of
from memlane_memory.memories.persona.extraction import Action, BatchText, Line, text_field
from memlane_memory.memories.persona.findings import Finding, borrowed_words, item_of, mentions_in, touches
from memlane_memory.memories.persona.quoted import QuotedStretches
from memlane_memory.store.items import USER, Item
from memlane_memory.text.amounts import amounts_in, exact, implies, read_amount, without_amounts
from memlane_memory.text.clues import stem_prefixes, words_of
from memlane_memory.text.language import language_of
from memlane_memory.text.particulars import Particulars, may_be_a_name
from memlane_memory.text.pastes import likely_pasted, overlaps
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.quotes import overlap
from memlane_memory.text.sentences import Span, sentences_of
from memlane_memory.values.entries import LARGEST_AMOUNT
from memlane_memory.values.policy import Policy
from memlane_memory.values.speakers import may_be_same
from memlane_memory.values.views import Category, Check, DroppedFinding

_MOST_FINDINGS = 100
_LONGEST_QUOTE = 2000
_LONGEST_FACT = 500
_LONGEST_SUMMARY = 2000
_LABELS = Pattern(r"(?m)^\[F\d+\]")
_SHORT_NUMBER = Pattern(r"(?<![\d.,-])\d{1,4}(?![.,-]?\d)")
_OPTIONAL_FIELDS = ("fact", "type", "importance", "lasts", "repeats")
# The extractor words its predicates in English, whatever the language of the chat.
_TAKES_A_NAME = Pattern(r"\b(?:name[ds]?|called|known as|goes by|lives in|moved to|born in|works (?:at|for))\b")
_SUPPORTED = 0.2
"""The share of a rule's words that its quote must have, unless the rule has a third of the quote's."""
_BLAMELESS_CHECKS: tuple[Check, ...] = ("policy", "settings", "quoted")
"""What these checks drop is no sign that a model cannot follow the contract."""


class _Failed(Exception):
    def __init__(self, check: Check) -> None:
        self.check = check


@dataclass(frozen=True)
class Verifier:
    transcript: BatchText
    answer: dict[str, Any]
    """The answer as the model gave it."""
    policy: Policy
    unwanted: Sequence[Category] = ()

    @cached_property
    def kept(self) -> list[Finding]:
        return [result for result in self._results if isinstance(result, Finding)]

    @cached_property
    def dropped(self) -> list[DroppedFinding]:
        return [result for result in self._results if isinstance(result, DroppedFinding)]

    @property
    def is_confused(self) -> bool:
        """Whether most findings fail although they quote what was shown: a model mixes up speakers, or actions."""
        mistakes = 0
        for finding in self.dropped[:_MOST_FINDINGS]:
            if finding.check in _BLAMELESS_CHECKS:
                continue
            if any(line.words.find(finding.quote) for line in self.transcript.lines):
                mistakes += 1
        return 2 * mistakes > len(self._results)

    @cached_property
    def quoted(self) -> dict[int, tuple[Span, ...]]:
        """The quoted stretches of each of the user's new messages.

        Where the model names none, what the layout shows stands, unless the model took a finding from it.
        """
        by_message = {}
        for line in self.transcript.lines:
            message = line.message
            if message.id not in self._stretches.spans:
                continue
            quotes = [finding.source.quote for finding in self.kept if finding.source.message_id == message.id]
            cited = [place for quote in quotes for place in self._stretches.places(message.id, quote)]
            guessed = (span for span in likely_pasted(message.content) if not overlaps(span, cited))
            by_message[message.id] = self._stretches.spans[message.id] or tuple(guessed)
        return by_message

    @cached_property
    def same_lists(self) -> list[tuple[str, str]]:
        """The pairs of names, of those shown, that the model takes for one list's. The name to keep comes first."""
        given = self.answer.get("same_lists")
        if not isinstance(given, list):
            return []
        pairs = [(text_field(pair, "keep"), text_field(pair, "merge")) for pair in given if isinstance(pair, dict)]
        return [pair for pair in pairs if set(pair) <= set(self.transcript.lists)]

    def topic(self, entry: dict[str, Any]) -> str:
        topic = text_field(entry, "topic", 80)
        return "" if touches(topic, self.unwanted) else topic

    def summary(self, entry: dict[str, Any]) -> str:
        """Returns the summary without sentences on unwanted subjects, or with names or numbers that were not shown."""
        text = text_field(entry, "summary", _LONGEST_SUMMARY)
        language = language_of(text)
        sentences = (sentence for sentence in sentences_of(text) if self._shown.cover(sentence, language))
        return " ".join(sentence for sentence in sentences if not touches(sentence, self.unwanted))

    @cached_property
    def _results(self) -> list[Finding | DroppedFinding]:
        results: list[Finding | DroppedFinding] = []
        for entry in self.answer["findings"]:
            try:
                results.append(self._finding(entry, results))
            except _Failed as failed:
                quote = text_field(entry, "quote", _LONGEST_QUOTE)
                fact = text_field(entry, "fact", _LONGEST_FACT)
                results.append(DroppedFinding(fact, quote, failed.check))

        findings = [result for result in results if isinstance(result, Finding)]
        refused = refused_requests(findings, self.transcript, self._stretches, is_group=self._is_group)
        return [refused.get(result, result) if isinstance(result, Finding) else result for result in results]

    @property
    def _is_group(self) -> bool:
        return self.transcript.is_group or self.policy.speaker_prefixes

    @cached_property
    def _stretches(self) -> QuotedStretches:
        return QuotedStretches(self.transcript.lines, self.answer.get("quoted"))

    @cached_property
    def _shown(self) -> Particulars:
        """The names and numbers that the model was shown.

        They include the days that relative dates come to, according to the date parser or to the model.
        """
        new_lines = (line for line in self.transcript.lines if line.new)
        days = [mention.first for line in new_lines for mention in mentions_in(line.words.text, line)]
        for entry in self.answer["findings"][:_MOST_FINDINGS]:
            days += filter(None, (date_of(entry), date_of(entry, "until")))
        dates = [f"{day} {day.day} {day.month} {day:%B %A}" for day in days]
        without_labels = _LABELS.sub("", self.transcript.text)
        return Particulars(" ".join([without_labels, "Assistant", *dates]))

    def _finding(self, entry: dict[str, Any], earlier: Sequence[Finding | DroppedFinding]) -> Finding:
        """Returns the entry as a finding, or raises the first check that it fails."""
        action = cast(Action, text_field(entry, "action").lower())
        fact = text_field(entry, "fact", _LONGEST_FACT)
        lacks_a_fact = action in ("add", "update") and not fact
        if len(earlier) >= _MOST_FINDINGS or action not in get_args(Action) or lacks_a_fact:
            raise _Failed("form")

        line, quote = self._source(entry, fact, action)
        item = item_of(entry, fact or " ".join(quote.split()), quote, line)
        target = self._target(entry, action, earlier)
        if action != "forget":
            self._check_own_words(item, line)
        if action not in ("forget", "ignore"):
            self._check_numbers(entry, fact, item, line)
            item = self._with_names_checked(entry, fact, item, line)
        if item.type == "rule" and action in ("add", "update"):
            self._check_rule(item, line)
        if line.message.role == "action" and item.type != "event" and "assistant" not in self.policy.sources:
            raise _Failed("speaker")

        unstated = frozenset(name for name in _OPTIONAL_FIELDS if not text_field(entry, name))
        is_another = action == "add" and self._named(entry, earlier) is not None
        finding = self._within_its_rights(Finding(action, item, target, unstated, is_another), line)
        if finding.action not in ("forget", "end"):
            self._check_wanted(item)
        return self._completed(_within_its_project(finding), line, earlier)

    def _source(self, entry: dict[str, Any], fact: str, action: Action) -> tuple[Line, str]:
        """Returns the message that has the quote, and the quote as it stands there.

        If several hold a quote such as "yes", it takes the one that the fact is most about.
        """
        lines = self.transcript.lines
        roles = ["user"] if action == "forget" else self.policy.sources
        quote = text_field(entry, "quote", _LONGEST_QUOTE)
        quote_by_place = {}
        for place, line in enumerate(lines):
            if not line.new or line.message.role not in roles:
                continue
            as_written = line.words.find(quote)
            if as_written and as_written in line.message.content:
                quote_by_place[place] = as_written
        if not quote_by_place:
            raise _Failed("quote")

        subject_and_fact = f"{text_field(entry, 'subject')} {fact}".casefold()

        def relevance(place: int) -> tuple[bool, bool, bool, int]:
            message = lines[place].message
            is_own = not self._stretches.cover(message.id, quote_by_place[place])
            is_named = bool(message.name) and message.name.casefold() in subject_and_fact
            with_previous = " ".join(line.words.text for line in lines[max(place - 1, 0) : place + 1])
            return message.role != "action", is_own, is_named, len(stem_prefixes(fact) & stem_prefixes(with_previous))

        places = list(quote_by_place)
        place = max(places, key=relevance) if len(places) > 1 else places[0]
        return lines[place], quote_by_place[place]

    def _target(
        self, entry: dict[str, Any], action: Action, earlier: Sequence[Finding | DroppedFinding]
    ) -> Item | Finding | None:
        """Returns what the entry acts on, if anything."""
        if action == "add":
            return None
        target = self._named(entry, earlier)
        if text_field(entry, "id").strip("[]") and not target:
            raise _Failed("id")
        if isinstance(target, Item | Finding):
            return target
        if action == "end":
            raise _Failed("id")
        return None

    def _named(
        self, entry: dict[str, Any], earlier: Sequence[Finding | DroppedFinding]
    ) -> Item | Finding | DroppedFinding | None:
        """Returns the known item (F1, F2…) or the earlier finding (N1, N2…) that the entry's id names, if any."""
        earlier_by_name = {f"N{number}": result for number, result in enumerate(earlier, 1)}
        name = text_field(entry, "id").strip("[]").upper()
        return {**self.transcript.known, **earlier_by_name}.get(name)

    def _check_own_words(self, item: Item, line: Line) -> None:
        """Fails a finding whose quote is someone else's, or that takes words from theirs and none from its quote."""
        quote = item.evidence[0].quote
        words = stem_prefixes(item.text)
        source_words = stem_prefixes(f"{quote} {self.transcript.question_before(line)}")
        if self._stretches.cover(line.message.id, quote):
            raise _Failed("quoted")
        if words.isdisjoint(source_words) and self._stretches.words_taken(item.text):
            raise _Failed("quoted")

    def _check_numbers(self, entry: dict[str, Any], fact: str, item: Item, line: Line) -> None:
        """Fails a fact that has a number that the model was not shown, in any notation.

        An amount may have been told in words. `item_of` has marked it as unchecked if those could not be found.
        """
        if self._shown.cover_numbers(_without_the_date(fact, line.message.day)):
            return

        said = line.words.text
        values = amounts_in(said)
        amount = read_amount(entry.get("amount"), LARGEST_AMOUNT)
        if amount and (not values or implies(item.evidence[0].quote, amount, f"{fact} {said}")):
            values.add(abs(exact(amount)))
        rest = without_amounts(fact, values)
        if not self._shown.cover_numbers(_without_the_date(rest, line.message.day)):
            raise _Failed("number")

    def _with_names_checked(self, entry: dict[str, Any], fact: str, item: Item, line: Line) -> Item:
        """Fails a fact that has a name that the model was not shown.

        A list would then have a wrong count and total, so its entry stays, with the user's own words as its text.
        """
        subject = text_field(entry, "subject")
        names = [subject] if may_be_a_name(subject) else []
        if _TAKES_A_NAME.search(item.predicate) and may_be_a_name(item.object):
            names.append(item.object)
        in_fact = [name for name in names if name in fact]
        language = language_of(line.words.text)
        if self._shown.cover_names(fact, language, fields=f"{subject} {item.object}", named=in_fact):
            return item

        quote = " ".join(item.evidence[0].quote.split())
        if not item.list or len(quote) > _LONGEST_FACT:
            raise _Failed("name")
        is_object_safe = self._shown.cover_names(item.object, language, fields=item.object)
        return replace(
            item, text=quote, subject=USER, predicate="", object=item.object if is_object_safe else "", cues=()
        )

    def _check_rule(self, item: Item, line: Line) -> None:
        """Fails a rule unless the user gave it in the words of its quote, or agreed to it when asked."""
        generic_words = language_of(line.words.text).pattern("in_any_rule")
        quote = item.evidence[0].quote
        rule_text = generic_words.sub(" ", item.text)
        rule_words = stem_prefixes(rule_text)
        quote_words = stem_prefixes(generic_words.sub(" ", quote))
        question_words = stem_prefixes(generic_words.sub(" ", self.transcript.question_before(line)))

        supported = rule_words & (quote_words | question_words)
        covers_the_rule = len(supported) >= _SUPPORTED * len(rule_words)
        covers_the_quote = len(quote_words) > 1 and 3 * len(supported) >= len(quote_words)
        is_supported = bool(supported) and (covers_the_rule or covers_the_quote)
        # Some rules are all in small words, such as a form of address.
        shares_a_phrase = not _word_pairs(item.text).isdisjoint(_word_pairs(quote))
        if line.message.role != "user" or not (is_supported or shares_a_phrase):
            raise _Failed("rule")

        if not question_words and len(self._stretches.words_taken(rule_text)) > max(len(supported), 1):
            raise _Failed("quoted")

    def _check_wanted(self, item: Item) -> None:
        if item.type not in self.policy.types:
            raise _Failed("policy")
        if touches(f"{item.text} {item.evidence[0].quote} {item.list}", self.unwanted):
            raise _Failed("settings")

    def _within_its_rights(self, finding: Finding, line: Line) -> Finding:
        """Returns the finding, turned into a plain addition if it targets an item that its speaker may not change."""
        if finding.target is None:
            return finding

        target = finding.target.item if isinstance(finding.target, Finding) else finding.target
        if line.message.role != "user":
            is_from_user = any(source.message_id not in self.transcript.not_by_user for source in target.evidence)
            if not is_from_user or finding.action == "ignore":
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
        """Whether the speaker may change the item. In a group, a message without a name matches no named speaker."""
        if target.origin != "manual" and self._is_group:
            return speaker.casefold() == target.speaker.casefold()
        return may_be_same(speaker, target.speaker)

    def _completed(self, finding: Finding, line: Line, earlier: Sequence[Finding | DroppedFinding]) -> Finding:
        """Returns the finding with the sources that it borrows from, and without cues on unwanted subjects."""
        cues = tuple(cue for cue in finding.item.cues if not touches(cue, self.unwanted))
        item = replace(finding.item, cues=cues)
        if finding.action != "forget":
            known = [finding.target] if isinstance(finding.target, Item) else []
            known += self.transcript.known.values()
            known += [result.item for result in earlier if isinstance(result, Finding) and result.action != "forget"]
            item = replace(item, borrowed=borrowed_words(item, line, known, self.transcript.lines))
        return replace(finding, item=item)


def _within_its_project(finding: Finding) -> Finding:
    """Returns the finding as its project allows. What holds for one project never changes a fact about the person."""
    target = finding.target.item if isinstance(finding.target, Finding) else finding.target
    if target is None:
        return finding
    if finding.action in ("update", "end") and finding.item.project and not target.project:
        if "fact" in finding.unstated:
            raise _Failed("id")
        return Finding("add", finding.item, None, finding.unstated)
    if finding.action == "update":
        return finding
    return replace(finding, item=replace(finding.item, project=target.project))


def was_misworded(provisional: Item, dropped: Sequence[DroppedFinding]) -> bool:
    """Whether the model also saw a fact in the item's words, and only its own wording of that failed a check."""
    quotes = (finding.quote for finding in dropped if finding.check in ("form", "id", "number", "name"))
    return any(overlap(quote, provisional.evidence[0].quote) for quote in quotes)


def refused_requests(
    findings: Sequence[Finding], transcript: BatchText, quoted: QuotedStretches, *, is_group: bool
) -> dict[Finding, DroppedFinding]:
    """Returns the findings to forget that must be dropped. One without a target names a message by its quote."""
    requests = [finding for finding in findings if finding.action == "forget"]
    by_user = [request for request in requests if not quoted.cover(request.source.message_id, request.source.quote)]
    # "Off the record" also takes a paste that came with it.
    forgets_messages = any(not request.target for request in by_user)

    refused = {}
    for request in requests:
        if request not in by_user and (request.target or not forgets_messages):
            refused[request] = DroppedFinding("", request.source.quote, "quoted")
        elif is_group and not request.target and request.item.speaker.casefold() not in _askers(by_user, transcript):
            refused[request] = DroppedFinding("", request.source.quote, "speaker")
    return refused


def _askers(requests: Sequence[Finding], transcript: BatchText) -> set[str]:
    """Returns who has asked to forget: by the word lists, or else whoever spoke last of those concerned."""
    user_lines = (line for line in transcript.lines if line.new and line.message.role == "user")
    asking = [line for line in user_lines if language_of(line.words.text).has("forget", line.words.text)]
    if asking:
        return {line.message.name.casefold() for line in asking}
    last = max(requests, key=lambda request: request.source.message_id)
    return {last.item.speaker.casefold()}


def _without_the_date(fact: str, today: date) -> str:
    """Returns the fact without the years around today's, and without today's date if it writes that out."""
    known = {today.year - 1, today.year, today.year + 1}
    if str(today.year) in fact:
        known |= {today.month, today.day}
    return _SHORT_NUMBER.sub(lambda number: "" if int(number[0]) in known else number[0], fact)


def _word_pairs(text: str) -> set[tuple[str, str]]:
    return set(pairwise(words_of(text).split()))
