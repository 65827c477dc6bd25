"""Episodic memory: from clue words to the passages in which they were said.

Writing cuts messages into passages, each with its clue words, its dates and its traits. Recall weighs all of a
request's words, as in BM25: the rarer a word is in this user's history, the more surely it brings back a scene.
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
from memlane_memory.text.actions import ActionText
from memlane_memory.text.clues import clues_of, hashed, stem_prefixes
from memlane_memory.text.language import language_of
from memlane_memory.text.markup import PASTED, noted, speaker_label
from memlane_memory.text.mentions import date_note, mentions_of
from memlane_memory.text.pastes import is_program_note, likely_pasted, stretches
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.sentences import MAX_PASSAGES, Span, answered_question, is_question, passages_of, sentences_of
from memlane_memory.text.tokens import count_tokens

_OFFERED = 60
"""How many of the best passages are offered to the ranker. Half as many of the user's own are added."""
_SCENES = 8
"""How many of the best passages bring their whole segment with them."""
_SEEDS = 3
"""How many of the best passages the second hop starts from."""
_HOPS = 15
"""How many passages the second hop offers."""
_NEARBY = (-1, 0, 1, 2)
"""A clue counts for the passages that are these steps away from the one that has it."""
_LINKING_CLUE = 12
"""A word that is in more passages than this says too little to link two of them."""

_DIGIT = Pattern(r"\d")


@dataclass(frozen=True)
class EpisodeMatches:
    """What episodic memory finds for a request.

    A score is the share of the request's clues that a passage has, weighed by rarity. Scores are indexed by row.
    """

    rows: Ints
    scenes: Ints
    """The rest of the segments in which the best rows stand."""
    exact: Floats
    loose: Floats
    nearby: Floats
    """The score of the passage and its neighbours together."""
    by_session: Floats
    """The score of each whole session, indexed by session."""
    linked: Floats
    hops: Ints
    """The rows that the second hop reaches best."""
    clue_weights: tuple[Floats, Floats]
    """What each of the request's exact clues, and each of its loose ones, is worth."""


def recall(snapshot: Snapshot, terms: SearchTerms) -> EpisodeMatches:
    layout = snapshot.layout
    hits = Occurrences.of(snapshot, terms.exact)
    loose_hits = Occurrences.of(snapshot, terms.loose)
    exact = hits.bm25(snapshot)
    loose = loose_hits.bm25(snapshot)
    nearby = _nearby(snapshot, hits)
    session_count = int(layout.session.max()) + 1
    by_session = _covered(hits.worth, hits.which, layout.session[hits.rows], session_count)

    scores = exact + loose + nearby / 2
    best_rows = strongest(scores, _OFFERED)
    best_user_rows = strongest(scores * snapshot.passages["by_user"], _OFFERED // 2)
    rows = np.concatenate([best_rows, best_user_rows])

    scenes = layout.rows_in(distinct(layout.segment[rows[:_SCENES]]))
    linked = _linked(snapshot, terms, rows[:_SEEDS])
    return EpisodeMatches(
        rows=rows,
        scenes=scenes,
        exact=exact,
        loose=loose,
        nearby=nearby,
        by_session=by_session,
        linked=linked,
        hops=strongest(linked, _HOPS),
        clue_weights=(hits.worth, loose_hits.worth),
    )


def _nearby(snapshot: Snapshot, hits: Occurrences) -> Floats:
    """Returns, by row, the worth of the clues that a passage and its neighbours have between them."""
    neighbours = np.concatenate([snapshot.layout.neighbours(hits.rows, step) for step in _NEARBY])
    which = np.tile(hits.which, len(_NEARBY))
    exists = neighbours >= 0
    return _covered(hits.worth, which[exists], neighbours[exists], len(snapshot.passages))


def _linked(snapshot: Snapshot, terms: SearchTerms, seeds: Ints) -> Floats:
    """Scores the second hop: how far each passage shares the seeds' rare words, such as names, beyond the request's."""
    seed_clues = dict.fromkeys(clue for text in snapshot.passages["text"][seeds] for clue in clues_of(text).exact)
    new_clues = hashed(clue for clue in seed_clues if clue not in terms.exact)
    which, rows, _ = snapshot.postings.find(new_clues, _LINKING_CLUE)

    rarity = 1 / np.sqrt(np.bincount(which)[which])
    scores = _sums(rows, rarity, len(snapshot.passages))
    scores[seeds] = 0
    return scores**0.5


def strongest(scores: Floats, count: int) -> Ints:
    """Returns up to `count` rows, best first, whose scores are positive and above a tenth of the highest."""
    floor = max(0.1 * float(scores.max()), 0)
    rows = np.flatnonzero(scores > floor)
    return rows[best(scores[rows], count)]


def _covered(worth: Floats, which: Ints, groups: Ints, size: int) -> Floats:
    """Returns, for each of `size` groups, the worth of the clues that it has. A clue counts once in a group."""
    # Each pair of a clue and a group is packed into one integer, so that repeats can be dropped.
    pairs = distinct(which * size + groups)
    return _sums(pairs % size, worth[pairs // size], size)


def _sums(places: Ints, values: Floats, size: int) -> Floats:
    return np.bincount(places, values, minlength=size).astype(np.float32)


def passages_for(tx: ScopeTransaction, said: Iterable[StoredMessage]) -> list[Passage]:
    return [passage for message in said for passage in split(message, messages.before(tx, message))]


def index_now(tx: ScopeTransaction, found: Sequence[Passage], now: float) -> None:
    """Stores passages in the caller's transaction. It is for a few messages whose items are already stored."""
    passages.add(tx, found)
    jobs.add_once(tx, "backfill", now)


def split(message: StoredMessage, before: StoredMessage | None) -> Iterator[Passage]:
    """Yields the passages of a message, without its pleasantries. `before` is the message that precedes it."""
    if message.role == "tool":
        return  # It is stored as the source of facts, and is not itself recalled.

    language = language_of(message.content)
    is_action = message.role == "action"
    follows_another = before and before.role not in (message.role, "action") and not is_action
    is_short_answer = before and follows_another and answered_question(message.content, before.content)
    for text, is_pasted in _texts_of(message):
        if message.role != "note" and language.has("pleasantry", text):
            continue

        asks = [is_question(sentence, language) for sentence in sentences_of(text)]
        mentions = mentions_of(text, language, message.day)
        traits = {
            Trait.ASKS: any(asks[-2:]),
            Trait.ONLY_ASKS: all(asks),
            Trait.FIRST_PERSON: language.has("first_person", text),
            Trait.PREFERENCE: any(language.has(cue, text) for cue in ("preference", "health", "rule")),
            Trait.DATED: mentions,
            Trait.NUMBERS: _DIGIT.search(text),
            Trait.SHORT_ANSWER: is_short_answer,
            Trait.PAST: language.has("past", text),
            Trait.FICTION: message.fiction,
            Trait.PASTED: is_pasted,
            Trait.ACTION: is_action,
            Trait.FAILED: is_action and ActionText.read(text).outcome == "failed",
        }

        speaker = PASTED if is_pasted else speaker_label(message.name, message.role)
        clues = clues_of(text)
        note = date_note(mentions)
        yield Passage(
            message_id=message.id,
            text=text,
            date_note=note,
            clues=hashed(clues.exact + clues.loose).tobytes(),
            traits=sum(trait for trait, present in traits.items() if present),
            tokens=count_tokens(f"{speaker}: {noted(text, note)}\n"),
            first_day=min((mention.first for mention in mentions), default=message.day).toordinal(),
            last_day=max((mention.last for mention in mentions), default=message.day).toordinal(),
        )


def quoted_in(message: StoredMessage) -> Sequence[Span]:
    """Returns the stretches of a message that are not its speaker's own, by the extractor or else by its layout."""
    if message.role != "user":
        return ()
    if message.quoted is None:
        return likely_pasted(message.content)
    return message.quoted


def _texts_of(message: StoredMessage) -> list[tuple[str, bool]]:
    """Returns the text of each passage, with whether it is pasted. No passage has both kinds of words."""
    if message.role == "action":
        return [(message.content, False)]

    # A story is told in quoted words, and is marked as a story.
    quoted = () if message.fiction else quoted_in(message)
    parts = _without_middle(stretches(message.content, quoted))

    # A client's summary only repeats earlier turns, and would bring back what has been erased from them.
    is_summary = message.role == "user" and is_program_note(message.content)
    texts = []
    for part, is_pasted in parts:
        if not (is_pasted and is_summary):
            texts += [(text, is_pasted) for text in passages_of(part)]
    return _without_middle(texts)


def _without_middle(texts: list[tuple[str, bool]]) -> list[tuple[str, bool]]:
    """Returns at most `MAX_PASSAGES` of the texts, taken from the start and the end."""
    if len(texts) <= MAX_PASSAGES:
        return texts
    return texts[: MAX_PASSAGES // 2] + texts[-MAX_PASSAGES // 2 :]


def without_echoes(pairs: Iterable[Pair], shown: dict[int, set[str]]) -> list[Passage]:
    """Returns the messages' passages, except those that echo a memory block. `shown` has each block's words, by turn.

    A reply that only repeats the block teaches nothing, and neither does the question that drew it out.
    """
    by_message: dict[int, list[Passage]] = {}
    for message, before in pairs:
        all_passages = list(split(message, before))
        by_message[message.id] = all_passages
        block_words = shown.get(message.turn_id or 0)
        if message.role in ("user", "action") or not block_words or not before:
            continue

        asked = stem_prefixes(before.content[-2000:])
        kept = [passage for passage in all_passages if not _echoes(stem_prefixes(passage.text) - asked, block_words)]
        by_message[message.id] = kept

        only_echoes = bool(all_passages) and not kept
        if only_echoes and len(asked - block_words) <= 1:
            question = by_message.get(before.id, [])
            if all(passage.traits & Trait.ONLY_ASKS for passage in question):
                question.clear()
    return [passage for message_passages in by_message.values() for passage in message_passages]


def _echoes(words: set[str], block_words: set[str]) -> bool:
    """Whether at least three quarters of the words are from the block."""
    return bool(words & block_words) and 4 * len(words - block_words) <= len(words)
