"""Orders the candidates by what they are worth per token, and tells how likely the request is to need any."""

import math
from dataclasses import dataclass

import numpy as np
from propcache import cached_property

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.memories.terms import SearchTerms
from memlane_memory.ports import Floats, Ints
from memlane_memory.recall.fit import UNREAD, Signals, chance
from memlane_memory.recall.signals import Candidates, gather
from memlane_memory.text.dates import DAY

_NEED = (0.07, 0.12, 0.35, 0.8)
_EARNED = (0, 0.07, 0.25, 1)
"""The share of its budget that a request earns at each of these chances that it needs memory."""
_SURE = 0.95
_LEADING = 5
_TOPIC = 6.0
"""Not fitted, because the fit runs without an extractor and so meets no named topic."""
_SAME_TOPIC = 0.9
_RECENCY = 0.4
_HALF_LIFE = 90 * DAY


@dataclass(frozen=True)
class Ranking:
    """The rows come best first, and the columns go with them."""

    rows: Ints
    close: Floats
    """How closely each matches the request by itself: about 1 for the same words or a paraphrase."""
    relevance: Floats
    """The chance that it is what the request needs."""
    bearing: Floats
    """The chance that the request is about it, should it be private."""
    need: float

    @cached_property
    def earned(self) -> float:
        """The share of the budget that may go to what is recalled by relevance."""
        return float(np.interp(self.need, _NEED, _EARNED))


@dataclass(frozen=True)
class Scored:
    """The candidates, best first, with the signals that are judged after ranking."""

    rows: Ints
    share: Floats
    close: Floats
    of_request: Signals
    of_bearing: Signals
    on_topic: bool


def rank(snapshot: Snapshot, terms: SearchTerms, candidates: Candidates) -> Ranking:
    rows, signals = gather(snapshot, terms, candidates)
    # Thanks and greetings match earlier ones perfectly, and need nothing.
    if not len(rows) or "pleasantry" in terms.cues or candidates.reads("small_talk") > 0:
        return Ranking(rows[:0], np.zeros(0), np.zeros(0), np.zeros(0), 0)
    fit, trust, scored = candidates.fit, candidates.trust, score(snapshot, terms, candidates, rows, signals)
    need = max(float(chance(fit.need(scored.of_request, trust))), _NEED[-1] * scored.on_topic)
    # A match that stands out from the rest makes up for some doubt about the request.
    bearing = np.minimum(need / _SURE * (1 + scored.share), 1) * chance(fit.bearing(scored.of_bearing, trust))
    return Ranking(scored.rows, scored.close, need * scored.share, bearing, need)


def score(snapshot: Snapshot, terms: SearchTerms, candidates: Candidates, rows: Ints, signals: Signals) -> Scored:
    trust, topic = candidates.trust, candidates.trust * signals.get("topic", np.zeros(len(rows)))
    odds = candidates.fit.ranking(signals, trust) + _TOPIC * topic
    age = np.maximum(terms.now - snapshot.passages["created_at"][rows], 0)
    # The weights already favour short passages, so half of the log of its cost is enough to give worth per token.
    order = np.argsort(signals["length"] / 2 - _RECENCY * 0.5 ** (age / _HALF_LIFE) - odds, kind="stable")
    share = np.exp(odds - odds.max())[order]
    share /= share.sum()
    words, meaning, unusual = (each[order] for each in _matches(snapshot, candidates, rows, signals))
    matches = {"words": words, "meaning": meaning, "meaning:unusual": unusual, "meaning:and_words": words * meaning}
    matches["meaning:close"] = np.maximum(meaning - 0.6, 0)
    if candidates.can_read:
        # Two texts can be near only because both say "I" and little else.
        chatty = candidates.fit.of_rows("chatty", snapshot.passages)[rows[order]].clip(0)
        matches["meaning:only_in_style"] = 4 * chatty * candidates.reads("chatty")
    theirs = snapshot.passages["by_user"][rows[order]]
    # The more passages there are, the closer the best of them is by chance alone.
    chances = {"lead": float(share.max()), "size": math.log(len(snapshot.passages)) / 3}
    return Scored(
        rows[order],
        share,
        np.maximum(words, trust * meaning),
        _of_wording(terms, candidates) | _of_matches(matches, share, theirs) | chances,
        _of_bearing(terms, candidates, matches, share),
        bool(topic.max() >= _SAME_TOPIC),
    )


def _of_wording(terms: SearchTerms, candidates: Candidates) -> Signals:
    """Not its length, which tells only what set a request came from."""
    found = {cue: float(cue in terms.cues) for cue in ("looks_back", "advice", "task", "asks_assistant")}
    return found | {
        "always": 1.0,
        "first_person": float(terms.first_person),
        "no_word_for_it": float(terms.unmarked),
        "speaker": float(bool(terms.speakers)),
        "date": float(bool(terms.dates)),
        "vector:personal": float(np.clip(candidates.reads("personal"), -2, 3)),
        "vector:advice": float(chance(candidates.reads("advice"))),
        "vector:small_talk": float(np.clip(candidates.reads("small_talk") - UNREAD, 0, 3)),
    }


def _of_matches(matches: Signals, share: Floats, theirs: Floats) -> Signals:
    found: Signals = {}
    for name, values in matches.items():
        found |= {
            f"{name}:best": float(values.max()),
            f"{name}:theirs": float((values * theirs).max()),
            f"{name}:expected": float(values @ share),
            f"{name}:leading": float(values[:_LEADING].mean()),
        }
    return found


def _of_bearing(terms: SearchTerms, candidates: Candidates, matches: Signals, share: Floats) -> Signals:
    whole = {"always": 1.0, "speaker": float(bool(terms.speakers)), "vector:private": candidates.reads("private")}
    matches = matches | {"meaning:if_private": matches["meaning"] * chance(candidates.reads("private"))}
    return matches | {"share": np.log(share + 1e-6)} | {name: np.full(len(share), each) for name, each in whole.items()}


def closeness(snapshot: Snapshot, candidates: Candidates, rows: Ints) -> Floats:
    """As in a `Ranking`, for any rows."""
    signals: Signals = {"meaning": candidates.working.standardised(snapshot, rows)} if candidates.working else {}
    words, meaning, _ = _matches(snapshot, candidates, rows, signals)
    close: Floats = np.maximum(words, candidates.trust * meaning)
    return close


def _matches(snapshot: Snapshot, candidates: Candidates, rows: Ints, signals: Signals) -> tuple[Floats, Floats, Floats]:
    """By words, by meaning, and by meaning against what is usual for this request."""
    words = meaning = np.zeros(len(rows))
    if candidates.episodic:
        words = (candidates.episodic.exact[rows] + candidates.episodic.loose[rows]) / 2
    if (topics := candidates.working) and "meaning" in signals:
        likeness = topics.meaning.scale.likeness(signals["meaning"] * topics.spread + topics.mean)
        meaning = np.where(snapshot.passages.scales[rows] > 0, likeness, 2 * words)
    return words, meaning, signals.get("meaning", meaning) / 3
