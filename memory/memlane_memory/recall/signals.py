"""The evidence that a passage is what a request needs, as named columns of numbers."""

from dataclasses import dataclass

import numpy as np

from memlane_memory.index.column_table import best, distinct
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.memories.episodic import searching as episodic
from memlane_memory.memories.episodic.searching import EpisodeMatches
from memlane_memory.memories.persona.searching import PersonaMatches
from memlane_memory.memories.terms import Meaning, SearchTerms
from memlane_memory.memories.working.searching import TopicMatches
from memlane_memory.ports import Floats, Ints
from memlane_memory.recall.fit import UNREAD, Fit, Quality, Signals, chance
from memlane_memory.store.passages import Trait
from memlane_memory.text.dates import DAY, EPOCH_DAY
from memlane_memory.text.speakers import may_be_same

_LEADING = 20
_FROM_PERSONA = 60
_FROM_DATES = 60
_TRAITS = {
    "only_asks": Trait.ONLY_ASKS, "first_person": Trait.FIRST_PERSON, "preference": Trait.PREFERENCE,
    "dated": Trait.DATED, "numbers": Trait.NUMBERS, "past": Trait.PAST,
}  # fmt: skip


@dataclass(frozen=True)
class Candidates:
    """What each memory recalled. One that failed or is switched off is None."""

    fit: Fit
    meaning: Meaning | None = None
    persona: PersonaMatches | None = None
    working: TopicMatches | None = None
    episodic: EpisodeMatches | None = None

    @property
    def trust(self) -> float:
        """In the embedder, for this request's language."""
        return self.working.meaning.scale.trust if self.working else 0

    def reads(self, quality: Quality) -> float:
        """The log-odds that the request has it, by its vector."""
        return self.fit.of_vector(quality, self.meaning.vector) if self.meaning and self.knows_language else UNREAD

    @property
    def knows_language(self) -> bool:
        return bool(self.meaning and self.meaning.scale.trust >= 0.5)

    @property
    def can_read(self) -> bool:
        """Whether qualities can be read from vectors for this request."""
        return self.knows_language and bool(self.fit.directions)

    def wants_advice(self, terms: SearchTerms) -> float:
        return max(float("advice" in terms.cues), float(chance(self.reads("advice"))))


def gather(snapshot: Snapshot, terms: SearchTerms, candidates: Candidates) -> tuple[Ints, Signals]:
    """The candidates' rows and their signals. A signal that does not apply to this request is left out."""
    offered = _offered(snapshot, terms, candidates)
    if not (leading := [rows[:_LEADING] for rows in offered if len(rows)]):
        return np.empty(0, np.int64), {}
    around = [snapshot.layout.neighbours(np.concatenate(leading), step) for step in (-1, 1, 2)]
    around.append(snapshot.layout.openings(np.concatenate(leading)))
    rows = distinct(np.concatenate(offered + around + ([candidates.episodic.hops] if candidates.episodic else [])))
    rows = rows[(rows >= 0) & (candidates.fit.of_rows("small_talk", snapshot.passages)[rows] <= 0)]
    if terms.about_asker and snapshot.is_group(terms.asker):
        rows = rows[~_of_others(snapshot, terms.asker, rows)]
    if not len(rows):
        return rows, {}
    found = _of_kind(snapshot, terms, rows) | _of_time(snapshot, terms, rows)
    if candidates.episodic:
        found |= _of_words(candidates.episodic, rows, snapshot)
    if candidates.working and candidates.trust:
        found |= _of_meaning(snapshot, candidates.working, rows)
    if candidates.persona and candidates.persona.sources and candidates.trust:
        sources = candidates.persona.sources
        found["persona"] = np.array([sources.get(each, 0) for each in snapshot.passages["message_id"][rows].tolist()])
    found |= _of_surroundings(snapshot, rows, found)
    if candidates.can_read:
        for quality in ("taste", "withdraws"):
            found[quality] = chance(candidates.fit.of_rows(quality, snapshot.passages)[rows])
    if (advice := candidates.wants_advice(terms)) > 0.05:
        # What bears on advice seldom shares its words, and the earlier requests that do share them tell nothing.
        applying = (
            "words",
            "meaning",
            "preference",
            "first_person",
            "clues_in_session",
            "meaning_in_session",
            "taste",
            "withdraws",
            "only_asks",
        )
        found |= {f"advice:{name}": advice * found[name] for name in applying if name in found}
    return rows, found


def _of_others(snapshot: Snapshot, asker: str, rows: Ints) -> Ints:
    """Which were said by another of the group, or in reply to one."""
    passages = snapshot.passages
    asked = snapshot.derived("answering", lambda: snapshot.layout.answering(passages))[rows]
    speakers = passages["speaker"][np.where(passages["by_user"][rows] | (asked < 0), rows, asked)]
    others: Ints = np.array([not may_be_same(name, asker) for name in snapshot.speakers])[speakers]
    return others


def _offered(snapshot: Snapshot, terms: SearchTerms, candidates: Candidates) -> list[Ints]:
    passages = snapshot.passages
    offered = [offer.rows for offer in (candidates.working, candidates.episodic) if offer]
    if candidates.episodic:
        offered.append(candidates.episodic.scenes)
    if candidates.persona and candidates.persona.sources:
        offered.append(snapshot.layout.rows_of_messages(list(candidates.persona.sources))[:_FROM_PERSONA])
    if candidates.persona and candidates.wants_advice(terms) > 0.5:
        tastes = (passages["traits"] & Trait.PREFERENCE.value > 0) | (candidates.fit.of_rows("taste", passages) > 0)
        rows = np.flatnonzero(tastes & passages["by_user"])
        if candidates.meaning and candidates.knows_language:
            offered.append(rows[best(passages.cosines(candidates.meaning.vector, rows), _FROM_PERSONA)])
        else:
            offered.append(rows[-_FROM_PERSONA:])
    if candidates.persona and candidates.trust < 1:
        # Without vectors a paraphrase has no handle, and the best guess is what the user told that was new.
        telling = passages["by_user"] & (passages["traits"] & Trait.ONLY_ASKS.value == 0)
        offered.append(episodic.strongest(snapshot.novelty * telling, _FROM_PERSONA))
    if candidates.episodic and terms.dates:
        offered.append(episodic.strongest(_near_dates(snapshot, terms, slice(None)) - 0.3, _FROM_DATES))
    return offered


def _of_kind(snapshot: Snapshot, terms: SearchTerms, rows: Ints) -> Signals:
    """Who said it, and what sort of thing it is."""
    passages = snapshot.passages
    traits, by_user = passages["traits"][rows], passages["by_user"][rows]
    found = {name: (traits & trait.value > 0).astype(float) for name, trait in _TRAITS.items()}
    found["length"] = np.log(passages["tokens"][rows] + 4.0)
    found["opening"] = 1 / (1 + snapshot.layout.depth[rows] / 2)
    found["novelty"] = np.log1p(snapshot.novelty[rows])
    if terms.speakers:
        found["speaker"] = (passages["speaker"][rows, None] == terms.speakers).any(axis=1).astype(float)
    elif "asks_assistant" in terms.cues:
        found["asked_assistant"] = (~by_user).astype(float)
    else:
        found["by_person"] = (by_user | (passages["speaker"][rows] > 0)).astype(float)
    if "asks_when" in terms.cues:
        found["when:dated"] = found["dated"]
    return found


def _of_time(snapshot: Snapshot, terms: SearchTerms, rows: Ints) -> Signals:
    return {"date": _near_dates(snapshot, terms, rows)} if terms.dates else {}


def _near_dates(snapshot: Snapshot, terms: SearchTerms, rows: Ints | slice) -> Floats:
    """1 if a passage was said in a period that the request names, or refers to it, and less the further off it is."""
    passages = snapshot.passages
    said = (passages["created_at"][rows] + 60 * passages["utc_offset"][rows]) // DAY + EPOCH_DAY
    gaps = []
    for mention in terms.dates:
        first, last = mention.first.toordinal(), mention.last.toordinal()
        # Things are told after they happen, so a passage from before the period is further off.
        gaps.append(np.maximum(3 * (first - said), said - last))
        told = np.maximum(first - passages["last_day"][rows], passages["first_day"][rows] - last)
        gaps.append(np.maximum(3 * told, (passages["last_day"][rows] - passages["first_day"][rows] - last + first) / 9))
    near: Floats = 1 / (1 + np.maximum(np.min(gaps, axis=0), 0) / 7)
    return near


def _of_words(episodes: EpisodeMatches, rows: Ints, snapshot: Snapshot) -> Signals:
    return {
        "words": _relative(episodes.exact[rows]),
        "word_share": episodes.exact[rows],
        "loose_words": _relative(episodes.loose[rows]),
        "clues_nearby": _relative(episodes.nearby[rows]),
        "clues_in_session": _relative(episodes.by_session[snapshot.layout.session[rows]]),
        "linked_words": _relative(episodes.linked[rows]),
    }


def _of_meaning(snapshot: Snapshot, topics: TopicMatches, rows: Ints) -> Signals:
    passages, scale = snapshot.passages, topics.meaning.scale
    found = {"meaning": topics.standardised(snapshot, rows)}
    if passages.codes.shape[1] == len(topics.meaning.vector):
        found["commonplace"] = np.maximum(scale.likeness(passages.cosines(passages.centre, rows)), 0)
    if topics.named:
        found["topic"] = np.array([topics.named.get(each, 0) for each in passages["topic_id"][rows].tolist()])
    return found


def _of_surroundings(snapshot: Snapshot, rows: Ints, own: Signals) -> Signals:
    """An answer often has none of the words of its question, and a story's details none of its first line."""
    layout, passages = snapshot.layout, snapshot.passages
    neighbours = {step: layout.neighbours(rows, step) for step in (-2, -1, 1)}
    before = neighbours[-1]
    asked = (passages["traits"][before] & Trait.ASKS.value > 0) & (before >= 0)
    asked &= passages["message_id"][before] != passages["message_id"][rows]
    found = {"answers": asked.astype(float)}
    message_ids = passages["message_id"][rows]
    message_of = distinct(message_ids).searchsorted(message_ids)
    sessions = layout.session[rows]
    for name in own.keys() & {"words", "meaning"}:
        # One more place than there are passages, for the row -1 that stands for no neighbour.
        by_row = np.zeros(len(passages) + 1, np.float32)
        by_row[rows] = np.maximum(own[name], 0)
        top = np.zeros(sessions.max() + 1, np.float32)
        np.maximum.at(top, sessions, by_row[rows])
        in_message = np.zeros(message_of.max() + 1, np.float32)
        np.maximum.at(in_message, message_of, by_row[rows])
        found |= {
            f"{name}_in_message": in_message[message_of],
            f"{name}_before": by_row[before],
            f"{name}_asked": by_row[before] * asked,
            f"{name}_two_before": by_row[neighbours[-2]],
            f"{name}_after": by_row[neighbours[1]],
            f"{name}_in_session": top[sessions],
            f"{name}_leads_session": by_row[rows] / np.maximum(top[sessions], 1e-9) == 1,
        }
    return found


def _relative(scores: Floats) -> Floats:
    return scores / max(float(scores.max()), 1e-9)
