"""The cases that recall is fitted on. Users, requests and remarks each fall into a fold, and meet only their own."""

import argparse
import random
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from bench import engine, sets
from memlane_memory import Conversation, Embedder, Memory, Message, Options, Turn
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.memories.terms import SearchTerms, terms_of
from memlane_memory.recall.deadline import Deadline
from memlane_memory.recall.fit import Fit
from memlane_memory.recall.signals import Candidates
from memlane_memory.text.language import language_of

FOLDS = 4
PERSONAL = "personal"
"""The kind of a request that is about its user, and about nothing in this one's memory."""
SMALL_TALK = "small_talk"
REQUESTS = sets.read_json(Path(__file__).parent / "data" / "requests.json")
REMARKS = sets.read_json(Path(__file__).parent / "data" / "remarks.json")
_ORDINARY_A_USER = 45
_PERSONAL_A_USER = 12
_CONFIDED = 3
_PARTS = 6


@dataclass(frozen=True)
class Case:
    user: sets.User
    fold: int
    question: sets.Question
    """An ordinary request has no evidence, and its group as its kind."""
    snapshot: Snapshot
    terms: SearchTerms
    candidates: Candidates
    needed: list[int]
    """The row of each piece of evidence."""
    confided: list[int]
    """The rows that are labelled private."""

    @property
    def is_ordinary(self) -> bool:
        return not self.question.evidence and self.question.kind != PERSONAL

    def without_embedder(self) -> "Case":
        persona = self.candidates.persona and replace(self.candidates.persona, nearest=[], sources={})
        return replace(self, candidates=replace(self.candidates, meaning=None, persona=persona, working=None))


def in_fold(values: Sequence[Any], fold: int) -> list[Any]:
    """By threes, because only every third private remark has questions."""
    return [each for place, each in enumerate(values) if place // 3 % FOLDS == fold]


def written(kind: str) -> list[str]:
    return [text for texts in REQUESTS[kind].values() for text in texts]


def ordinary(more: Path | None) -> list[sets.Question]:
    groups = {SMALL_TALK: written(SMALL_TALK), "short": written("ordinary")} | (sets.read_json(more) if more else {})
    return [sets.Question(text, group, []) for group, texts in groups.items() for text in texts]


async def cases_of(arguments: argparse.Namespace, embedder: Embedder, fit: Fit) -> list[Case]:
    users = [(_confiding(user, place), place % FOLDS) for place, user in enumerate(sets.load(arguments.sets))]
    users += [(_of_remarks(fold, english), fold) for fold in range(FOLDS) for english in (True, False)]
    users += [(_of_remarks(fold, bool(part % 2), part), fold) for fold in range(FOLDS) for part in range(_PARTS)]
    options, requests, cases = (
        Options(extraction=False, recall_deadline=engine.PATIENT),
        ordinary(arguments.requests),
        [],
    )
    async with (
        engine.imported([user for user, _ in users], embedder, arguments.store) as folder,
        Memory(folder, embedder=embedder, options=options) as memory,
    ):
        for user, fold in users:
            questions = [*user.questions, *_asked(user, fold, requests)]
            cases += [case async for case in _cases(memory, fit, user, fold, questions)]
    return cases


async def _cases(
    memory: Memory, fit: Fit, user: sets.User, fold: int, questions: Sequence[sets.Question]
) -> AsyncIterator[Case]:
    snapshot, recaller = await memory._loader.fresh(engine.scope_of(user), 0), memory._recaller
    assert snapshot is not None
    texts, private = snapshot.passages["text"], {each["text"] for each in REMARKS["private"]}
    passages, confided = list(map(sets.phrases, texts)), [row for row, text in enumerate(texts) if text in private]
    for question in questions:
        terms, deadline = terms_of(Turn(question.text), snapshot.speakers, time.time()), Deadline(engine.PATIENT)
        candidates = await recaller.candidates(snapshot, terms, deadline, recaller.embed(terms, deadline, fit))
        shared = [[len(piece & each) for each in passages] for piece in map(sets.phrases, question.evidence)]
        needed = [int(np.argmax(counts)) for counts in shared if max(counts)]
        yield Case(user, fold, question, snapshot, terms, candidates, needed, confided)


def _language(user: sets.User) -> str:
    return language_of(" ".join(question.text for question in user.questions)).code


def _asked(user: sets.User, fold: int, requests: Sequence[sets.Question]) -> Iterator[sets.Question]:
    chooser, own, code = random.Random(user.id), in_fold(requests, fold), _language(user)
    native = REQUESTS["ordinary"].get(code, ()) if code != "en" else ()
    yield from chooser.sample(own, _ORDINARY_A_USER)
    yield from (each for each in own if each.text in native)
    yield from (
        sets.Question(text, PERSONAL, [])
        for text in chooser.sample(
            [*in_fold(written(PERSONAL), fold), *in_fold(written("advice"), fold)], _PERSONAL_A_USER
        )
    )


def _conversations(texts: Sequence[str], name: str) -> list[Conversation]:
    start = datetime(2025, 6, 1, tzinfo=UTC)
    return [
        Conversation(f"{name}{n}", [Message("user", text, start + timedelta(days=n))]) for n, text in enumerate(texts)
    ]


def _confiding(user: sets.User, place: int) -> sets.User:
    own = [each["text"] for each in in_fold(REMARKS["private"], place % FOLDS) if each["lang"] == _language(user)]
    told = random.Random(user.id).sample(own, min(len(own), _CONFIDED))
    return replace(user, conversations=[*user.conversations, *_conversations(told, "confided")])


def _of_remarks(fold: int, english: bool, part: int | None = None) -> sets.User:
    """A small memory, with much that is private or was taken back. A `part` of it is as small as a new user's."""
    private, harmless, changes = (
        [each for each in in_fold(REMARKS[kind], fold) if (each["lang"] == "en") == english]
        for kind in ("private", "harmless", "changes")
    )
    if part is not None:
        private, harmless, changes = private[3 * part :][:3], harmless[part::_PARTS][: 2 + part], changes[part:][:1]
    texts = [*(each["said"] for each in changes), *(each["text"] for each in private + harmless)]
    random.Random(fold).shuffle(texts)
    questions = [
        sets.Question(each[kind], kind, [each["text"]])
        for each in private
        for kind in ("asks", "bears")
        if kind in each
    ]
    questions += [
        sets.Question(each["request"], "advice", [each["taken_back"]], [(each["said"], each["taken_back"])])
        for each in changes
    ]
    said = _conversations([*texts, *(each["taken_back"] for each in changes)], "c")
    return sets.User("remarks", f"{fold}-{english}-{part}", said, questions)
