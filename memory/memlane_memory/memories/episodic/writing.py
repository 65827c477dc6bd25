"""Cuts messages into passages, each with its clue words, its dates and its traits."""

from collections.abc import Iterable, Iterator, Sequence

from memlane_memory.queue import jobs
from memlane_memory.store import messages, passages
from memlane_memory.store.messages import Pair, StoredMessage
from memlane_memory.store.passages import Passage, Trait
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.clues import clues_of, hashed, stem_prefixes
from memlane_memory.text.language import language_of
from memlane_memory.text.markup import PASTED, noted, speaker_label
from memlane_memory.text.mentions import date_note, mentions_of
from memlane_memory.text.pastes import is_program_note, likely_pasted, stretches
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.sentences import MAX_PASSAGES, Span, answered_question, is_question, passages_of, sentences_of
from memlane_memory.text.tokens import count_tokens

_DIGIT = Pattern(r"\d")


def passages_for(tx: ScopeTransaction, said: Iterable[StoredMessage]) -> list[Passage]:
    return [passage for message in said for passage in split(message, messages.before(tx, message))]


def index_now(tx: ScopeTransaction, found: Sequence[Passage], now: float) -> None:
    """Within the caller's transaction, for a few messages whose items are already there."""
    passages.add(tx, found)
    jobs.add_once(tx, "backfill", now)


def split(message: StoredMessage, before: StoredMessage | None) -> Iterator[Passage]:
    if message.role == "tool":
        return  # It is stored as the source of facts, and is not itself recalled.
    language = language_of(message.content)
    answers = before and before.role != message.role and answered_question(message.content, before.content)
    for text, is_pasted in _texts_of(message):
        if message.role != "note" and language.has("pleasantry", text):
            continue
        asking = [is_question(sentence, language) for sentence in sentences_of(text)]
        mentions = mentions_of(text, language, message.day)
        noticed = {
            Trait.ASKS: any(asking[-2:]),
            Trait.ONLY_ASKS: all(asking),
            Trait.FIRST_PERSON: language.has("first_person", text),
            Trait.PREFERENCE: any(language.has(cue, text) for cue in ("preference", "health", "rule")),
            Trait.DATED: mentions,
            Trait.NUMBERS: _DIGIT.search(text),
            Trait.SHORT_ANSWER: answers,
            Trait.PAST: language.has("past", text),
            Trait.FICTION: message.fiction,
            Trait.PASTED: is_pasted,
        }
        speaker = PASTED if is_pasted else speaker_label(message.name, message.role)
        clues, note = clues_of(text), date_note(mentions)
        yield Passage(
            message_id=message.id,
            text=text,
            date_note=note,
            clues=hashed(clues.exact + clues.loose).tobytes(),
            traits=sum(trait for trait, present in noticed.items() if present),
            tokens=count_tokens(f"{speaker}: {noted(text, note)}\n"),
            first_day=min((mention.first for mention in mentions), default=message.day).toordinal(),
            last_day=max((mention.last for mention in mentions), default=message.day).toordinal(),
        )


def quoted_in(message: StoredMessage) -> Sequence[Span]:
    """Returns the stretches of a message that are not its speaker's own, by the extractor or else by its layout."""
    if message.role != "user":
        return ()
    return likely_pasted(message.content) if message.quoted is None else message.quoted


def _texts_of(message: StoredMessage) -> list[tuple[str, bool]]:
    """Returns the text of each passage, with whether it is pasted. No passage has both kinds of words."""
    # A story is told in quoted words, and is marked as a story.
    parts = stretches(message.content, () if message.fiction else quoted_in(message))
    if len(parts) > MAX_PASSAGES:
        del parts[MAX_PASSAGES // 2 : -MAX_PASSAGES // 2]
    # A client's summary only repeats earlier turns, and would bring back what has been erased from them.
    is_summary = message.role == "user" and is_program_note(message.content)
    texts = [(text, pasted) for part, pasted in parts if not (pasted and is_summary) for text in passages_of(part)]
    if len(texts) > MAX_PASSAGES:
        del texts[MAX_PASSAGES // 2 : -MAX_PASSAGES // 2]
    return texts


def without_echoes(pairs: Iterable[Pair], shown: dict[int, set[str]]) -> list[Passage]:
    """A reply that only repeats the block teaches nothing, and neither does the question that drew it out."""
    found: dict[int, list[Passage]] = {}
    for message, before in pairs:
        found[message.id] = said = list(split(message, before))
        block = shown.get(message.turn_id or 0)
        if message.role == "user" or not block or not before:
            continue
        asked = stem_prefixes(before.content[-2000:])
        found[message.id] = [passage for passage in said if not _echoes(stem_prefixes(passage.text) - asked, block)]
        question = found.get(before.id, [])
        if (
            said
            and not found[message.id]
            and len(asked - block) <= 1
            and all(p.traits & Trait.ONLY_ASKS for p in question)
        ):
            question.clear()
    return [passage for some in found.values() for passage in some]


def _echoes(words: set[str], block: set[str]) -> bool:
    return bool(words & block) and 4 * len(words - block) <= len(words)
