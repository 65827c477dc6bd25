"""Chooses the passages that a request might need, and describes each with the features that rank it."""

from collections.abc import Sequence

import numpy as np

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.index.tables import best, distinct
from memlane_memory.memories.episodic import EpisodeMatches, strongest
from memlane_memory.memories.working import TopicMatches
from memlane_memory.protocols import Bools, Floats, Ints
from memlane_memory.recall.fit import Features, chance
from memlane_memory.recall.matches import Matches
from memlane_memory.store.passages import Trait
from memlane_memory.text.dates import DAY, EPOCH_DAY
from memlane_memory.text.mentions import Mention
from memlane_memory.values.speakers import may_be_same

_LEADING = 20
_OFFERED = 60
_NEAR_A_DATE = 0.3
_TRAITS = {
    "only_asks": Trait.ONLY_ASKS.value,
    "first_person": Trait.FIRST_PERSON.value,
    "preference": Trait.PREFERENCE.value,
    "dated": Trait.DATED.value,
    "numbers": Trait.NUMBERS.value,
    "past": Trait.PAST.value,
}


def passage_candidates(snapshot: Snapshot, matches: Matches) -> Ints:
    """Returns the rows that a memory offered, and the neighbours of the best of them."""
    offered = [rows for rows in _offered(snapshot, matches) if len(rows)]
    if not offered:
        return np.empty(0, np.int64)

    leading = np.concatenate([rows[:_LEADING] for rows in offered])
    offered += [snapshot.layout.neighbours(leading, step) for step in (-1, 1, 2)]
    offered.append(snapshot.layout.openings(leading))
    if matches.episodes:
        offered.append(matches.episodes.hops)
    rows = distinct(np.concatenate(offered))
    rows = rows[rows >= 0]

    rows = rows[matches.fit.label_of_rows("small_talk", snapshot.passages)[rows] <= 0]
    terms = matches.terms
    if terms.about_asker and snapshot.is_group(terms.asker):
        rows = rows[~_said_by_others(snapshot, terms.asker, rows)]
    return rows


def passage_features(snapshot: Snapshot, matches: Matches, rows: Ints) -> Features:
    found = _kind(snapshot, matches, rows)
    if matches.terms.dates:
        found["date"] = _near_dates(snapshot, matches.terms.dates, rows)
    if matches.episodes:
        found |= _words(snapshot, matches.episodes, rows)
    if matches.topics and matches.meaning:
        found |= _meaning(snapshot, matches.topics, rows, found.get("word_share", 0))
    if matches.persona and matches.persona.sources and matches.meaning:
        message_ids = snapshot.passages["message_id"][rows].tolist()
        found["persona"] = np.array([matches.persona.sources.get(each, 0) for each in message_ids])
    if matches.has_labels:
        for label in ("taste", "withdraws"):
            found[label] = chance(matches.fit.label_of_rows(label, snapshot.passages)[rows])
    return found | _surroundings(snapshot, rows, found) | matches.features


def nearness_in_time(mentions: Sequence[Mention], said: Ints, first_day: Ints, last_day: Ints) -> Floats:
    """Returns 1 for what was said in a period that the request names, or refers to it, and less further off."""
    gaps = []
    for mention in mentions:
        first = mention.first.toordinal()
        last = mention.last.toordinal()
        # Things are told after they happen, so what was said before the period is further off.
        gaps.append(np.maximum(3 * (first - said), said - last))
        apart = np.maximum(first - last_day, first_day - last)
        vaguer_by = (last_day - first_day) - (last - first)
        gaps.append(np.maximum(3 * apart, vaguer_by / 9))
    near: Floats = 1 / (1 + np.maximum(np.min(gaps, axis=0), 0) / 7)
    return near


def relative(scores: Floats) -> Floats:
    return scores / max(float(scores.max()), 1e-9)


def _offered(snapshot: Snapshot, matches: Matches) -> list[Ints]:
    offered = []
    if matches.topics:
        offered.append(matches.topics.rows)
    if matches.episodes:
        offered += [matches.episodes.rows, matches.episodes.scenes]
        if matches.terms.dates:
            nearness = _near_dates(snapshot, matches.terms.dates, slice(None))
            offered.append(strongest(nearness - _NEAR_A_DATE, _OFFERED))
    if matches.persona:
        offered.append(snapshot.layout.rows_of_messages(list(matches.persona.sources))[:_OFFERED])
        if matches.features["request:advice"] > 0.5 or matches.has("own_life"):
            offered.append(_tastes(snapshot, matches))
        if not matches.meaning:
            # Without vectors a paraphrase cannot be found, and the best guess is what the user told that was new.
            passages = snapshot.passages
            tells = passages["by_user"] & (passages["traits"] & Trait.ONLY_ASKS.value == 0)
            offered.append(strongest(snapshot.novelty * tells, _OFFERED))
    return offered


def _tastes(snapshot: Snapshot, matches: Matches) -> Ints:
    """Returns the nearest passages in which the user tells what they like. Such a remark seldom shares a word."""
    passages = snapshot.passages
    is_taste = (passages["traits"] & Trait.PREFERENCE.value > 0) | (matches.fit.label_of_rows("taste", passages) > 0)
    rows = np.flatnonzero(is_taste & passages["by_user"])
    if matches.meaning:
        return rows[best(passages.cosines(matches.meaning.vector, rows), _OFFERED)]
    return rows[-_OFFERED:]


def _said_by_others(snapshot: Snapshot, asker: str, rows: Ints) -> Bools:
    """Tells which rows were said by another member of the group, or in reply to one."""
    passages = snapshot.passages
    answered = snapshot.answered[rows]
    speakers = passages["speaker"][np.where(passages["by_user"][rows] | (answered < 0), rows, answered)]
    others: Bools = np.array([not may_be_same(name, asker) for name in snapshot.speakers])[speakers]
    return others


def _kind(snapshot: Snapshot, matches: Matches, rows: Ints) -> Features:
    """Describes who said it, and what sort of thing it is."""
    passages = snapshot.passages
    traits = passages["traits"][rows]
    found: Features = {name: traits & trait > 0 for name, trait in _TRAITS.items()}
    found["length"] = np.log(passages["tokens"][rows] + 4.0)
    found["opening"] = 1 / (1 + snapshot.layout.depth[rows] / 2)
    found["novelty"] = np.log1p(snapshot.novelty[rows])
    found["distilled"] = snapshot.distilled[rows]
    found["has_facts"] = snapshot.has_facts[rows]

    by_user = passages["by_user"][rows]
    speakers = passages["speaker"][rows]
    if matches.terms.speakers:
        found["named_speaker"] = (speakers[:, None] == matches.terms.speakers).any(axis=1)
    elif matches.asks_assistant:
        found["asked_assistant"] = ~by_user
    else:
        found["by_person"] = snapshot.by_person[rows]
    return found


def _near_dates(snapshot: Snapshot, mentions: Sequence[Mention], rows: Ints | slice) -> Floats:
    passages = snapshot.passages
    said = (passages["created_at"][rows] + 60 * passages["utc_offset"][rows]) // DAY + EPOCH_DAY
    return nearness_in_time(mentions, said, passages["first_day"][rows], passages["last_day"][rows])


def _words(snapshot: Snapshot, episodes: EpisodeMatches, rows: Ints) -> Features:
    exact = episodes.exact[rows]
    loose = episodes.loose[rows]
    return {
        "words": relative(exact),
        "word_share": (exact + loose) / 2,
        "loose_words": relative(loose),
        "words_nearby": relative(episodes.nearby[rows]),
        "words_over_session": relative(episodes.by_session[snapshot.layout.session[rows]]),
        "linked_words": relative(episodes.linked[rows]),
    }


def _meaning(snapshot: Snapshot, topics: TopicMatches, rows: Ints, word_share: Floats) -> Features:
    passages = snapshot.passages
    scale = topics.meaning.scale
    standardised = topics.standardised(snapshot, rows)
    likeness = scale.likeness(standardised * topics.spread + topics.mean)
    # A passage that has no vector yet is judged by its words.
    likeness = np.where(passages.scales[rows] > 0, likeness, 2 * word_share)
    found = {"meaning": standardised, "likeness": likeness, "behind_nearest": likeness.max() - likeness}
    if passages.codes.shape[1] == len(topics.meaning.vector):
        found["commonplace"] = np.maximum(scale.likeness(passages.cosines(passages.centre, rows)), 0)
    if topics.named:
        found["topic"] = np.array([topics.named.get(each, 0) for each in passages["topic_id"][rows].tolist()])
    return found


def _surroundings(snapshot: Snapshot, rows: Ints, own: Features) -> Features:
    """Describes how well the passages around it match, since an answer often has no word of its question."""
    layout = snapshot.layout
    passages = snapshot.passages
    two_before, before, after = (layout.neighbours(rows, step) for step in (-2, -1, 1))
    message_ids = passages["message_id"][rows]
    answers = (passages["traits"][before] & Trait.ASKS.value > 0) & (before >= 0)
    answers &= passages["message_id"][before] != message_ids
    messages = distinct(message_ids).searchsorted(message_ids)

    found: Features = {"answers": answers}
    for name in own.keys() & {"words", "meaning"}:
        scores = np.maximum(own[name], 0).astype(np.float32)
        # There is one more place than there are passages, for the row -1 that stands for no neighbour.
        by_row = np.zeros(len(passages) + 1, np.float32)
        by_row[rows] = scores
        in_session = _best_in_group(scores, layout.session[rows])
        found[f"{name}_in_message"] = _best_in_group(scores, messages)
        found[f"{name}_in_session"] = in_session
        found[f"{name}_leads_session"] = (scores == in_session) & (scores > 0)
        found[f"{name}_two_before"] = by_row[two_before]
        found[f"{name}_before"] = by_row[before]
        found[f"{name}_of_question"] = by_row[before] * answers
        found[f"{name}_after"] = by_row[after]
    return found


def _best_in_group(scores: Floats, groups: Ints) -> Floats:
    highest = np.zeros(groups.max() + 1, np.float32)
    np.maximum.at(highest, groups, scores)
    return highest[groups]
