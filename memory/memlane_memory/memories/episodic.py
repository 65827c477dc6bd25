"""Finds passages by their clue words.

The rarer a word is in this user's history, the more surely it brings back a scene. All words are weighed, as in BM25.

Cuts messages into passages, each with its clue words, its dates and its traits.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.index.tables import best, distinct
from memlane_memory.memories.matcher import Occurrences
from memlane_memory.memories.terms import SearchTerms
from memlane_memory.protocols import Floats, Ints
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

_OFFERED = 60
_SCENES = 8
_SEEDS = 3
_HOPS = 15
_NEARBY = (-1, 0, 1, 2)
_LINKING_CLUE = 12
"""A word that more passages have says too little to link two of them."""

_DIGIT = Pattern(r"\d")


@dataclass(frozen=True)
class EpisodeMatches:
    """Scores are shares of the request's clues, weighed by rarity, and go by row."""

    rows: Ints
    scenes: Ints
    """The rest of the segments in which the best rows stand."""
    exact: Floats
    loose: Floats
    nearby: Floats
    """Of the passage and its neighbours together."""
    by_session: Floats
    linked: Floats
    hops: Ints
    """The rows that the second hop reaches best."""
    clue_weights: tuple[Floats, Floats]
    """What each of the request's exact clues, and each of its loose ones, is worth."""


def recall(snapshot: Snapshot, terms: SearchTerms) -> EpisodeMatches:
    hits, layout = Occurrences.of(snapshot, terms.exact), snapshot.layout
    loose_hits = Occurrences.of(snapshot, terms.loose)
    exact, loose = hits.bm25(snapshot), loose_hits.bm25(snapshot)
    size = len(snapshot.passages)
    near = np.concatenate([layout.neighbours(hits.rows, step) for step in _NEARBY])
    nearby = _covered(hits.worth, np.tile(hits.which, len(_NEARBY))[near >= 0], near[near >= 0], size)
    by_session = _covered(hits.worth, hits.which, layout.session[hits.rows], int(layout.session.max()) + 1)
    scores = exact + loose + nearby / 2
    rows = np.concatenate(
        [strongest(scores, _OFFERED), strongest(scores * snapshot.passages["by_user"], _OFFERED // 2)]
    )
    scenes = layout.rows_in(distinct(layout.segment[rows[:_SCENES]]))
    linked = _linked(snapshot, terms, rows[:_SEEDS])
    hops = strongest(linked, _HOPS)
    return EpisodeMatches(rows, scenes, exact, loose, nearby, by_session, linked, hops, (hits.worth, loose_hits.worth))


def _linked(snapshot: Snapshot, terms: SearchTerms, seeds: Ints) -> Floats:
    """The second hop: how much each passage shares the seeds' rare words, such as names, that the request lacks."""
    clues = dict.fromkeys(clue for text in snapshot.passages["text"][seeds] for clue in clues_of(text).exact)
    which, rows, _ = snapshot.postings.find(hashed(clue for clue in clues if clue not in terms.exact), _LINKING_CLUE)
    scores = _sums(rows, 1 / np.sqrt(np.bincount(which)[which]), len(snapshot.passages))
    scores[seeds] = 0
    return scores**0.5


def strongest(scores: Floats, count: int) -> Ints:
    rows = np.flatnonzero(scores > max(0.1 * float(scores.max()), 0))
    return rows[best(scores[rows], count)]


def _covered(worth: Floats, which: Ints, groups: Ints, size: int) -> Floats:
    """By group, the worth of the clues that it has. Each counts once."""
    pairs = distinct(which * size + groups)
    return _sums(pairs % size, worth[pairs // size], size)


def _sums(places: Ints, values: Floats, size: int) -> Floats:
    return np.bincount(places, values, minlength=size).astype(np.float32)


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
