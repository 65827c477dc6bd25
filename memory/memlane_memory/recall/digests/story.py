"""Puts the history of a subject into a block: its steps from first to last, and not only its densest stretch.

It first judges which sessions are on the subject, by their topics and their likeness to the best matches. It then picks
steps from them one at a time. A step is worth less if it resembles one that is picked, or is from the same days.
"""

from collections.abc import Callable, Iterator, Sequence
from datetime import date
from typing import NamedTuple

import numpy as np

from memlane_memory.index.tables import best
from memlane_memory.protocols import Floats, Ints
from memlane_memory.recall.block import Section
from memlane_memory.recall.digests.lines import LINE_TOKENS, ids_of, line_of, newsworthiness
from memlane_memory.recall.draft import Draft
from memlane_memory.recall.summaries import may_summarise
from memlane_memory.store.items import Item
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.text.dates import local_day
from memlane_memory.text.markup import inert
from memlane_memory.text.tokens import count_tokens

_ASKS = -0.5
"""The log-odds of the label from which a request gets a story."""
_SURELY_ASKS = 1
_SURELY_WITHOUT_A_TOPIC = 2.5
_SOME_NEED = 0.2
_NAMES_A_TOPIC = 0.85
_LONG_HISTORY = 8
_FOR_A_SUBJECT = 2
"""What the log-odds gain if the request names a topic that has come up in `_LONG_HISTORY` sessions."""
_SHARE_OF_ROOM = 0.9
_SHARES_IF_UNSURE = (0.2, 0.7)
_SEEDS = 8
"""So many of the best matches stand for the subject."""
_MOST_SESSIONS = 300
_FEWEST_SESSIONS = 3
"""A subject that has come up in fewer sessions has no history, and the ranking serves it."""
_ON_THE_SUBJECT = 0.15
_TOPIC_PRIOR = 2
"""A topic is judged by its sessions' mean relevance, as if it had so many more that are of no relevance."""
_STRETCHES = 10
_SAME_STRETCH = 0.93
_SAME_SESSION = 0.7
_SAME_SUBJECT = 0.4
"""Up to this likeness, two steps are only on the same subject, and neither lessens the other."""
_SHARPNESS = 2
_SUMMARY_WEIGHT = 0.45
_LEAST_WORTH = 0.04
_REMARKS_A_SESSION = 3


class _Step(NamedTuple):
    """A candidate line: a fact, a conversation's summary, or else the passage itself."""

    row: int
    """The row of the passage that it is from."""
    weight: float
    tokens: int
    item: Item | None = None
    summary: str = ""


def add_story(draft: Draft) -> bool:
    """Adds the history of the subject that the request may ask about. Returns whether it surely does."""
    odds = _odds(draft)
    is_sure = odds >= (_SURELY_ASKS if names_a_subject(draft) else _SURELY_WITHOUT_A_TOPIC)
    is_doubtful = not is_sure or draft.ranking.matches.has("general")
    if odds < _ASKS or not len(draft.ranking.passages.rows) or (is_doubtful and draft.ranking.need < _SOME_NEED):
        return False

    relevance = _relevance(draft)
    sessions = best(relevance, _MOST_SESSIONS)
    sessions = sessions[relevance[sessions] >= _ON_THE_SUBJECT]
    if len(sessions) < _FEWEST_SESSIONS:
        return False

    steps = list(_steps(draft, sessions, relevance))
    # The less likely the request is to want a story, the shorter it gets.
    share = _SHARE_OF_ROOM if is_sure else np.interp(odds, (_ASKS, _SURELY_WITHOUT_A_TOPIC), _SHARES_IF_UNSURE)
    room = draft.left * share
    picked = _picked(draft, steps, room)
    _add_section(draft, [step for step in picked if step.item or step.summary])
    for step in picked:
        if not step.item and not step.summary:
            draft.add_passage(step.row, "story")
    return is_sure and bool(picked)


def _odds(draft: Draft) -> float:
    """Returns the log-odds that the request asks for a story. "How was my year in the choir" reads like a period."""
    matches = draft.ranking.matches
    odds = matches.digest_odds
    if names_a_subject(draft):
        return max(odds["story"] + _FOR_A_SUBJECT, odds["period"], odds["whole_list"])
    return odds["story"]


def names_a_subject(draft: Draft) -> bool:
    """Whether the request is like the name of a topic that has a long history."""
    topics = draft.ranking.matches.topics
    passages = draft.snapshot.passages
    named = [topic_id for topic_id, likeness in topics.named.items() if likeness >= _NAMES_A_TOPIC] if topics else []
    sessions = draft.snapshot.layout.session[np.isin(passages["topic_id"], named)]
    return len(np.unique(sessions)) >= _LONG_HISTORY


def _relevance(draft: Draft) -> Floats:
    """Returns for each session how surely it is on the subject, from 0 to 1."""
    snapshot = draft.snapshot
    passages = snapshot.passages
    matches = draft.ranking.matches
    sessions = snapshot.layout.session

    scores = np.zeros(len(passages))
    if matches.episodes:
        scores += _standardised(matches.episodes.exact + matches.episodes.loose).clip(max=3) / 2
    if matches.meaning:
        scores += _standardised(passages.all_cosines(matches.meaning.vector))
        # A request names its subject in general words. The best matches have the particular ones.
        seeds = best(scores, _SEEDS)
        if passages.scales[seeds].all():
            scores += _standardised(passages.all_cosines(passages.vectors(seeds).mean(axis=0)))

    by_session = np.full(sessions.max() + 1, -np.inf)
    np.maximum.at(by_session, sessions, scores)
    ranks = (-by_session).argsort().argsort()
    relevance = 1 / (1 + ranks / 40)
    return _with_topics(draft, relevance, ranks)


def _with_topics(draft: Draft, relevance: Floats, ranks: Ints) -> Floats:
    """Raises the sessions under the topic of the best matches, and lowers those that are under another large one."""
    snapshot = draft.snapshot
    topic_of = np.zeros(len(relevance), np.int64)
    np.maximum.at(topic_of, snapshot.layout.session, snapshot.passages["topic_id"])
    topic_ids, places, sizes = np.unique(topic_of, return_inverse=True, return_counts=True)

    # A topic that holds half of all sessions would have many of the best by chance alone.
    votes = np.bincount(places, (ranks < _SEEDS) / (1 + ranks / 4)) / np.sqrt(sizes + _TOPIC_PRIOR)
    topics = draft.ranking.matches.topics
    if topics:
        votes += np.array([max(topics.named.get(topic_id, 0) - 0.5, 0) for topic_id in topic_ids.tolist()])
    is_large = (sizes >= _FEWEST_SESSIONS) & (topic_ids > 0)
    votes *= topic_ids > 0
    is_chosen = is_large & (votes >= 0.7 * votes.max()) & (votes > 0)
    if not is_chosen.any():
        return relevance

    # The more of the best matches a topic has, the less likely the subject is to have others.
    covered = float(is_chosen[places][ranks < _SEEDS].mean())
    others = relevance * np.where(topic_of == 0, 1, 1 - 0.8 * covered)
    with_topics: Floats = np.where(is_chosen[places], 0.8 + 0.2 * relevance, others)
    return with_topics


def _standardised(scores: Floats) -> Floats:
    standardised: Floats = (scores - scores.mean()) / (scores.std() + 1e-6)
    return standardised


def _steps(draft: Draft, sessions: Ints, relevance: Floats) -> Iterator[_Step]:
    """Yields what each of these sessions can offer: its facts and its summary, or its most newsworthy remarks."""
    snapshot = draft.snapshot
    passages = snapshot.passages
    session_of = snapshot.layout.session
    is_wanted = np.isin(session_of, sessions)

    with_facts = set()
    if len(snapshot.items):
        sources = snapshot.item_sources
        rows = np.flatnonzero(is_wanted[sources] & (sources >= 0) & ~snapshot.items["rule"])
        for item, source in zip(snapshot.items["item"][rows], sources[rows].tolist(), strict=True):
            if item.origin in ("distilled", "manual") and item.status != "retired" and draft.may_count(item):
                weight = item.importance * (1 if item.type == "event" else 0.85)
                with_facts.add(session_of.item(source))
                yield _Step(source, relevance[session_of[source]] * weight, item.tokens + LINE_TOKENS, item)

    news = newsworthiness(draft)
    news = np.exp(news - news[snapshot.own_words].max(initial=0)) ** 0.7
    rows = np.flatnonzero(is_wanted & snapshot.own_words & (passages["role"] != "note"))
    offered = dict.fromkeys(sessions.tolist(), 0)
    for row in rows[np.argsort(-news[rows])].tolist():
        session = session_of.item(row)
        if offered[session] >= _REMARKS_A_SESSION or not draft.may_recall(row):
            continue
        offered[session] += 1
        weight = relevance[session] * news[row]
        if not snapshot.distilled[row]:
            yield _Step(row, weight, passages["tokens"].item(row) + LINE_TOKENS)
        elif offered[session] == 1:
            summary = snapshot.summary(passages["conversation_id"].item(row))
            tokens = count_tokens(summary) if summary else passages["tokens"].item(row)
            share = _SUMMARY_WEIGHT * (0.6 if session in with_facts else 1)
            yield _Step(row, share * weight**0.5 * relevance[session] ** 0.5, tokens + LINE_TOKENS, summary=summary)


def _picked(draft: Draft, steps: Sequence[_Step], room: float) -> list[_Step]:
    """Returns the steps that fit in the room, the most telling first."""
    if not steps:
        return []
    passages = draft.snapshot.passages
    rows = np.array([step.row for step in steps])
    sessions = draft.snapshot.layout.session[rows]
    times = passages["created_at"][rows]
    stretches = (_STRETCHES * (times - times.min()) / (np.ptp(times) + 1)).astype(int)

    resemblance = _resemblance(draft, rows)

    worth = np.array([step.weight / step.tokens**0.3 for step in steps])
    least = _LEAST_WORTH * worth.max()
    picked = []
    while worth.max() > least:
        place = int(worth.argmax())
        step = steps[place]
        worth[place] = 0
        if step.tokens > room or not _may_show(draft, step):
            continue
        picked.append(step)
        room -= step.tokens
        is_same_session = sessions == sessions[place]
        worth *= np.where(is_same_session, _SAME_SESSION, 1 - resemblance(place))
        worth *= np.where(stretches == stretches[place], _SAME_STRETCH, 1)
    return picked


def _resemblance(draft: Draft, rows: Ints) -> Callable[[int], Floats]:
    """Returns a function that tells how nearly each of the passages says the same as one of them, from 0 to 1."""
    passages = draft.snapshot.passages
    meaning = draft.ranking.matches.meaning
    if not meaning:
        clues = [stem_prefixes(text) for text in passages["text"][rows]]
        return lambda place: np.array([len(each & clues[place]) / max(len(each | clues[place]), 1) for each in clues])

    vectors = passages.vectors(rows)
    floor = meaning.scale.cosine_at(_SAME_SUBJECT)
    return lambda place: ((vectors @ vectors[place] - floor) / (1 - floor)).clip(0, 1) ** _SHARPNESS


def _may_show(draft: Draft, step: _Step) -> bool:
    if step.item:
        return draft.may_tell(step.item, in_doubt=False)
    if step.summary:
        return may_summarise(draft, draft.snapshot.passages["conversation_id"].item(step.row), step.summary)
    return True  # The draft judges a passage as it goes in.


def _add_section(draft: Draft, steps: Sequence[_Step]) -> None:
    passages = draft.snapshot.passages

    def day_of(step: _Step) -> date:
        if step.item:
            return step.item.timeline_day
        return local_day(passages["created_at"].item(step.row), passages["utc_offset"].item(step.row))

    # The estimates of tokens are close. The last steps to be picked give way if they were not close enough.
    for count in range(len(steps), 0, -2):
        in_order = sorted(steps[:count], key=lambda step: (day_of(step), step.row))
        lines = ["The main steps, in order:"]
        for step in in_order:
            if step.item:
                has_changed = step.item.status == "superseded" and not step.item.is_ending
                lines.append(line_of(draft, step.item, str(day_of(step)), "changed later" if has_changed else ""))
            else:
                lines.append(f"- {day_of(step)}, a conversation: {inert(step.summary)}")

        items = [step.item for step in in_order if step.item]
        if draft.add_section(Section.of(lines, items, ids_of(items)), "story"):
            draft.summarised.update(passages["conversation_id"].item(step.row) for step in in_order if step.summary)
            return
