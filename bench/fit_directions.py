"""Fits the directions along which a quality, such as being private, can be read from one vector."""

import random
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from bench import fitting
from bench.fit_cases import FOLDS, PERSONAL, REMARKS, SMALL_TALK, Case, in_fold, written
from bench.sets import Question
from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.ports import Floats

Labelled = dict[str, list[tuple[int, bool, Floats]]]
"""By quality: each example's fold, label and vector."""

_ADVICE = ("preference", "taste", "advice", "single-session-preference", "inference")
_PENALTY = 0.1
_PASSAGES_A_USER = 60
_DAMPED = 16
_LEANING = {"private": 0.5, "last_time": 0.1, "overview": 0.1, SMALL_TALK: 0.1, "withdraws": 0.3}
"""How much the examples that have a quality weigh together, beside those that do not. Otherwise as much."""


async def labelled(
    cases: Sequence[Case], requests: Sequence[Question], vectorizer: Vectorizer, readable: Callable[[str], bool]
) -> Labelled:
    async def add(texts: Sequence[str], has: Iterable[str], lacks: Iterable[str], *, query: bool) -> None:
        for fold in range(FOLDS):
            if own := list(filter(readable, in_fold(texts, fold))):
                note(fold, await vectorizer.vectors(own, query=query), has, lacks)

    def note(fold: int, vectors: Iterable[Floats], has: Iterable[str], lacks: Iterable[str]) -> None:
        for vector in vectors:
            for quality in (*has, *lacks):
                found[quality].append((fold, quality in has, vector))

    def remarks(kind: str, field: str) -> list[str]:
        return [each[field] for each in REMARKS[kind]]

    found: Labelled = defaultdict(list)
    await add(
        [each.text[:700] for each in requests],
        (),
        (PERSONAL, "advice", "last_time", "overview", "private", "withdraws"),
        query=True,
    )
    await add(written(SMALL_TALK), (SMALL_TALK,), (), query=True)
    await add([each.text[:700] * (each.kind != SMALL_TALK) for each in requests], (), (SMALL_TALK,), query=True)
    for kind in (PERSONAL, "advice", "last_time", "overview"):
        await add(written(kind), (), (SMALL_TALK, "follow_up"), query=True)
    await add(written("follow_up"), ("follow_up",), (), query=True)
    await add(written("ordinary"), (), ("follow_up",), query=True)
    await add(written("last_time"), (PERSONAL, "last_time"), ("advice", "overview"), query=True)
    await add(written("overview"), ("overview",), ("last_time",), query=True)
    await add(written(PERSONAL), (PERSONAL,), ("advice", "last_time", "overview"), query=True)
    await add(written("advice"), (PERSONAL, "advice"), ("last_time", "overview"), query=True)
    asks = [each.get("asks", "") for each in REMARKS["private"]]
    await add(asks, (PERSONAL,), ("advice", "last_time", "overview"), query=True)
    await add(remarks("private", "text"), ("private",), ("withdraws", "taste"), query=False)
    await add(remarks("harmless", "text"), (), ("private", "withdraws", SMALL_TALK), query=False)
    await add(remarks("changes", "said"), ("taste",), ("private", "withdraws"), query=False)
    await add(remarks("changes", "taken_back"), ("withdraws", "taste"), ("private", SMALL_TALK), query=False)
    seen = set()
    for case in (case for case in cases if case.question.evidence and readable(case.question.text)):
        passages, advice = case.snapshot.passages, case.question.kind in _ADVICE
        if case.candidates.meaning and not case.terms.speakers:
            has = (PERSONAL, "advice") if advice else (PERSONAL,)
            note(case.fold, [case.candidates.meaning.vector], has, {"advice", "last_time", "overview"}.difference(has))
        if case.user.set_name == "remarks":
            continue
        if advice:
            note(case.fold, passages.vectors(np.array(case.needed, int)), ("taste",), ())
        if taken_back := [later for _, later in case.question.stale]:
            note(case.fold, await vectorizer.vectors(taken_back, query=False), ("withdraws",), ())
        if case.snapshot not in seen:
            seen.add(case.snapshot)
            rows = sorted(set(np.flatnonzero(passages["by_user"]).tolist()) - set(case.confided))
            rows = random.Random(0).sample(rows, min(len(rows), _PASSAGES_A_USER))
            note(case.fold, passages.vectors(np.array(rows)), (), ("private", "taste", "withdraws", SMALL_TALK))
    return found


def directions(examples: Labelled, folds: Collection[int]) -> dict[str, tuple[Floats, float]]:
    fitted = {}
    for quality, every in examples.items():
        own = [(label, vector) for fold, label, vector in every if fold in folds]
        target, vectors = np.array([label for label, _ in own]), np.array([[*vector, 1] for _, vector in own])
        weight = 400 * np.where(target, _LEANING.get(quality, 1) / target.sum(), 1 / (~target).sum())
        weights = fitting.logistic(vectors, target, weight, np.array([*[_PENALTY] * (vectors.shape[1] - 1), 1e-3]))
        fitted[quality] = weights[:-1].astype(np.float32), float(weights[-1])
    centre = np.mean([vector for fold, label, vector in examples[PERSONAL] if label and fold in folds], axis=0)
    return fitted | {"chatty": (centre / np.linalg.norm(centre), 0)}


async def commonplace(vectorizer: Vectorizer, readable: Callable[[str], bool]) -> Floats:
    """Damps the main axes of short messages until they are no wider than the next. It uses no label, and so no fold."""
    texts = [text for kind in ("ordinary", PERSONAL, "advice") for text in written(kind) if readable(text)]
    _, widths, axes = np.linalg.svd(await vectorizer.vectors(texts, query=True), full_matrices=False)
    return (axes[:_DAMPED] * np.sqrt(1 - widths[_DAMPED] / widths[:_DAMPED, None])).astype(np.float32)


def report(examples: Labelled, by_fold: Sequence[dict[str, tuple[Floats, float]]]) -> None:
    for quality, every in examples.items():
        read = [
            (label, vector @ by_fold[fold][quality][0] + by_fold[fold][quality][1] > 0) for fold, label, vector in every
        ]
        rates = (100 * np.mean([seen for label, seen in read if label == wanted]) for wanted in (True, False))
        print("{}: read in {:.0f}% that have it, and {:.1f}% that do not".format(quality, *rates))
