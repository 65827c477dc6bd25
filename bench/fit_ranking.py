"""Fits the ranking's weights, and scores them on users whom they were not fitted to.

The model is a softmax over each question's candidates, with an L2 penalty. Every question is seen twice: with the
embedder, and with clue words alone. Users are split into folds; each is scored with weights from the other folds.
"""

import argparse
import asyncio
import re
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean

import numpy as np

from bench import engine, sets
from memlane_memory import Memory, Options, Turn
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.memories.terms import SearchTerms, terms_of
from memlane_memory.ports import Floats
from memlane_memory.recall import ranking
from memlane_memory.recall.deadline import Deadline
from memlane_memory.recall.packing import pack
from memlane_memory.recall.query import RecallQuery
from memlane_memory.recall.signals import Candidates, gather

_FOLDS = 4
_PENALTY = 0.4
_WARY = {"by_person": 8, "length": 8}
"""Stronger penalties, for signals that owe much to how these sets were written."""
_BUDGETS = (1500, 750)
_HEADER = "# Written by bench/fit_ranking.py. recall/signals.py says what each signal is.\n"


@dataclass(frozen=True)
class Case:
    user: sets.User
    fold: int
    question: sets.Question
    snapshot: Snapshot
    request: SearchTerms
    candidates: Candidates
    needed: list[int]
    """The row of each piece of evidence."""


@dataclass(frozen=True)
class Example:
    fold: int
    weight: float
    signals: Floats
    target: Floats


async def cases_of(arguments: argparse.Namespace) -> list[Case]:
    users, cases = sets.load(arguments.sets), []
    options = Options(extraction=False, recall_deadline=engine.PATIENT)
    async with (
        engine.embedder_of(arguments) as embedder,
        engine.imported(users, embedder) as folder,
        Memory(folder, embedder=embedder, options=options) as memory,
    ):
        for place, user in enumerate(users):
            snapshot = await memory._loader.fresh(engine.scope_of(user), 0)
            assert snapshot is not None
            passages = [sets.phrases(text) for text in snapshot.passages["text"]]
            for question in user.questions:
                request = terms_of(Turn(question.text), snapshot.speakers, time.time())
                recaller, attempt = memory._recaller, Deadline(engine.PATIENT)
                candidates = await recaller.candidates(snapshot, request, attempt, recaller.embed(request, attempt))
                shared = [[len(piece & each) for each in passages] for piece in map(sets.phrases, question.evidence)]
                needed = [int(np.argmax(counts)) for counts in shared if max(counts)]
                cases.append(Case(user, place % _FOLDS, question, snapshot, request, candidates, needed))
    return cases


def without_embedder(case: Case) -> Case:
    persona = case.candidates.persona and replace(case.candidates.persona, nearest=[], sources={})
    return replace(case, candidates=Candidates(persona, None, case.candidates.episodic))


def examples_of(cases: Sequence[Case]) -> tuple[list[str], list[Example]]:
    gathered = [gather(case.snapshot, case.request, case.candidates) for case in cases]
    names = sorted({name for _, signals in gathered for name in signals})
    by_words = np.array([not re.search("meaning|persona|commonplace", name) for name in names])
    sizes, examples = Counter(case.user.set_name for case in cases), []
    for case, (rows, signals) in zip(cases, gathered, strict=True):
        if (target := np.isin(rows, case.needed)).any():
            columns = np.array([signals.get(name, np.zeros(len(rows))) for name in names], np.float32).T
            trust = case.candidates.trust
            # A large set counts for more than a small one, but not in proportion.
            weight = (300 / sizes[case.user.set_name]) ** 0.5
            both = np.hstack([trust * columns, (1 - trust) * columns * by_words])
            examples.append(Example(case.fold, weight, both, target / target.sum()))
    return names, examples


def fit(names: Sequence[str], examples: Sequence[Example]) -> dict[str, dict[str, float]]:
    """Newton's method. The loss is convex, so there is nothing to seed."""
    weights = np.zeros(2 * len(names))
    penalties = np.array([_WARY.get(name, _PENALTY) for name in [*names, *names]])
    for step in range(7):
        gradient, curvature = penalties * weights, np.diag(penalties)
        for example in examples:
            scores = example.signals @ weights
            odds = np.exp(scores - scores.max())
            odds /= odds.sum()
            centred = example.signals - (odds @ example.signals).astype(np.float32)
            gradient -= example.weight * example.target @ centred
            curvature += example.weight * (centred.T * odds.astype(np.float32)) @ centred
        weights -= np.linalg.solve(curvature, gradient) * min(1, 0.25 * (step + 1))
    halves = zip(("semantic", "lexical"), weights.reshape(2, -1).round(2).tolist(), strict=True)
    return {half: {name: value for name, value in zip(names, values, strict=True) if value} for half, values in halves}


def score(case: Case, weights: ranking.Weights) -> list[float]:
    ranked = ranking.rank(case.snapshot, case.request, case.candidates, weights)
    turn = Turn(case.question.text)
    blocks = (
        pack(case.snapshot, case.request, RecallQuery.of(turn, size), set(), case.candidates.persona, ranked).block
        for size in _BUDGETS
    )
    return [sets.evidence_recall(block, case.question.evidence) for block in blocks]


def report(title: str, cases: Sequence[Case], by_fold: Sequence[ranking.Weights]) -> None:
    scores = defaultdict(list)
    for case in cases:
        scores[case.user.set_name].append(score(case, by_fold[case.fold]))
    means = {name: " / ".join(f"{mean(each):.1f}" for each in zip(*rows, strict=True)) for name, rows in scores.items()}
    print(f"{title}: " + "; ".join(f"{name} {figures}" for name, figures in means.items()), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    engine.add_arguments(parser)
    parser.add_argument("--write", action="store_true", help="replace the shipped weights")
    arguments = parser.parse_args()
    cases = asyncio.run(cases_of(arguments))
    lexical = [without_embedder(case) for case in cases]
    names, examples = examples_of(cases + lexical)
    by_fold = [fit(names, [each for each in examples if each.fold != fold]) for fold in range(_FOLDS)]
    report("held-out users", cases, by_fold)
    report("held-out users, no embedder", lexical, by_fold)
    weights = fit(names, examples)
    report("fitted on all", cases, [weights] * _FOLDS)
    if arguments.write:
        tables = (
            f"\n[{half}]\n" + "".join(f'"{n}" = {v}\n' for n, v in each.items()) for half, each in weights.items()
        )
        Path(ranking.__file__).with_name("weights.toml").write_text(_HEADER + "".join(tables))


if __name__ == "__main__":
    main()
