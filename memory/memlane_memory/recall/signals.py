"""The evidence that a passage is what a request needs, as named columns of numbers."""

from dataclasses import dataclass

import numpy as np

from memlane_memory import episodic
from memlane_memory.episodic import Episodes
from memlane_memory.index.sheet import distinct
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.persona.profile import Profile
from memlane_memory.ports import Floats, Ints
from memlane_memory.recall.request import Request
from memlane_memory.store.passages import Trait
from memlane_memory.text.dates import DAY, EPOCH_DAY
from memlane_memory.working import Topics

Signals = dict[str, Floats]

_LEADING = 20
_FROM_PERSONA = 60
_FROM_DATES = 60
_TRAITS = {
    "only_asks": Trait.ONLY_ASKS, "first_person": Trait.FIRST_PERSON, "preference": Trait.PREFERENCE,
    "dated": Trait.DATED, "numbers": Trait.NUMBERS, "past": Trait.PAST,
}  # fmt: skip


@dataclass(frozen=True)
class Offers:
    """What each memory recalled. One that failed or is switched off is None."""

    persona: Profile | None = None
    working: Topics | None = None
    episodic: Episodes | None = None

    @property
    def trust(self) -> float:
        """In the embedder, for this request's language."""
        return self.working.meaning.scale.trust if self.working else 0


def gather(snapshot: Snapshot, request: Request, offers: Offers) -> tuple[Ints, Signals]:
    """The candidates' rows and their signals. A signal that does not apply to this request is left out."""
    offered = _offered(snapshot, request, offers)
    if not (leading := [rows[:_LEADING] for rows in offered if len(rows)]):
        return np.empty(0, np.int64), {}
    around = [snapshot.layout.neighbours(np.concatenate(leading), step) for step in (-1, 1, 2)]
    around.append(snapshot.layout.openings(np.concatenate(leading)))
    rows = distinct(np.concatenate(offered + around + ([offers.episodic.hops] if offers.episodic else [])))
    rows = rows[rows >= 0]
    found = _of_kind(snapshot, request, rows) | _of_time(snapshot, request, rows)
    if offers.episodic:
        found |= _of_words(offers.episodic, rows, snapshot)
    if offers.working and offers.trust:
        found |= _of_meaning(snapshot, offers.working, rows)
    if offers.persona and offers.persona.sources and offers.trust:
        sources = offers.persona.sources
        found["persona"] = np.array([sources.get(each, 0) for each in snapshot.passages["message_id"][rows].tolist()])
    found |= _of_surroundings(snapshot, rows, found)
    if "advice" in request.cues:
        # What bears on advice seldom shares its words, and the earlier requests that do share them tell nothing.
        applying = ("words", "meaning", "preference", "first_person", "clues_in_sitting", "meaning_in_sitting")
        found |= {f"advice:{name}": found[name] for name in applying if name in found}
    return rows, found


def _offered(snapshot: Snapshot, request: Request, offers: Offers) -> list[Ints]:
    passages = snapshot.passages
    offered = [offer.rows for offer in (offers.working, offers.episodic) if offer]
    if offers.episodic:
        offered.append(offers.episodic.scenes)
    if offers.persona and offers.persona.sources:
        offered.append(snapshot.layout.rows_of_messages(list(offers.persona.sources))[:_FROM_PERSONA])
    if offers.persona and "advice" in request.cues:
        offered.append(np.flatnonzero(passages["traits"] & Trait.PREFERENCE.value)[-_FROM_PERSONA:])
    if offers.persona and offers.trust < 1:
        # Without vectors a paraphrase has no handle, and the best guess is what the user told that was new.
        telling = passages["by_user"] & (passages["traits"] & Trait.ONLY_ASKS.value == 0)
        offered.append(episodic.strongest(snapshot.news * telling, _FROM_PERSONA))
    if offers.episodic and request.dates:
        offered.append(episodic.strongest(_near_dates(snapshot, request, slice(None)) - 0.3, _FROM_DATES))
    return offered


def _of_kind(snapshot: Snapshot, request: Request, rows: Ints) -> Signals:
    """Who said it, and what sort of thing it is."""
    passages = snapshot.passages
    traits, by_user = passages["traits"][rows], passages["by_user"][rows]
    found = {name: (traits & trait.value > 0).astype(float) for name, trait in _TRAITS.items()}
    found["length"] = np.log(passages["tokens"][rows] + 4.0)
    found["opening"] = 1 / (1 + snapshot.layout.depth[rows] / 2)
    found["news"] = np.log1p(snapshot.news[rows])
    if request.speakers:
        found["speaker"] = (passages["speaker"][rows, None] == request.speakers).any(axis=1).astype(float)
    elif "asks_assistant" in request.cues:
        found["asked_assistant"] = (~by_user).astype(float)
    else:
        found["by_person"] = (by_user | (passages["speaker"][rows] > 0)).astype(float)
    if "asks_when" in request.cues:
        found["when:dated"] = found["dated"]
    return found


def _of_time(snapshot: Snapshot, request: Request, rows: Ints) -> Signals:
    return {"date": _near_dates(snapshot, request, rows)} if request.dates else {}


def _near_dates(snapshot: Snapshot, request: Request, rows: Ints | slice) -> Floats:
    """1 if a passage was said in a period that the request names, or refers to it, and less the further off it is."""
    passages = snapshot.passages
    said = (passages["created_at"][rows] + 60 * passages["utc_offset"][rows]) // DAY + EPOCH_DAY
    gaps = []
    for mention in request.dates:
        first, last = mention.first.toordinal(), mention.last.toordinal()
        # Things are told after they happen, so a passage from before the period is further off.
        gaps.append(np.maximum(3 * (first - said), said - last))
        told = np.maximum(first - passages["last_day"][rows], passages["first_day"][rows] - last)
        gaps.append(np.maximum(3 * told, (passages["last_day"][rows] - passages["first_day"][rows] - last + first) / 9))
    near: Floats = 1 / (1 + np.maximum(np.min(gaps, axis=0), 0) / 7)
    return near


def _of_words(episodes: Episodes, rows: Ints, snapshot: Snapshot) -> Signals:
    return {
        "words": _relative(episodes.exact[rows]),
        "word_share": episodes.exact[rows],
        "loose_words": _relative(episodes.loose[rows]),
        "clues_nearby": _relative(episodes.nearby[rows]),
        "clues_in_sitting": _relative(episodes.by_sitting[snapshot.layout.sitting[rows]]),
        "linked_words": _relative(episodes.linked[rows]),
    }


def _of_meaning(snapshot: Snapshot, topics: Topics, rows: Ints) -> Signals:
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
    sittings = layout.sitting[rows]
    for name in own.keys() & {"words", "meaning"}:
        # One more place than there are passages, for the row -1 that stands for no neighbour.
        by_row = np.zeros(len(passages) + 1, np.float32)
        by_row[rows] = np.maximum(own[name], 0)
        top = np.zeros(sittings.max() + 1, np.float32)
        np.maximum.at(top, sittings, by_row[rows])
        in_message = np.zeros(message_of.max() + 1, np.float32)
        np.maximum.at(in_message, message_of, by_row[rows])
        found |= {
            f"{name}_in_message": in_message[message_of],
            f"{name}_before": by_row[before],
            f"{name}_asked": by_row[before] * asked,
            f"{name}_two_before": by_row[neighbours[-2]],
            f"{name}_after": by_row[neighbours[1]],
            f"{name}_in_sitting": top[sittings],
            f"{name}_leads_sitting": by_row[rows] / np.maximum(top[sittings], 1e-9) == 1,
        }
    return found


def _relative(scores: Floats) -> Floats:
    return scores / max(float(scores.max()), 1e-9)
