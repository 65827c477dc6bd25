"""Fits recall for one embedder, and scores it on users, requests and remarks that the fit did not see.

Three linear models are fitted in turn: which passage a request needs, whether it needs any, and whether it bears on a
private one. Every case is seen twice: with the embedder, and with clue words alone.
"""

import argparse
import asyncio
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

from bench import engine, fit_directions, fitting, sets
from bench.fit_cases import FOLDS, Case, cases_of, ordinary
from memlane_memory import Turn
from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.ports import Floats
from memlane_memory.recall import fit as shipped
from memlane_memory.recall.assembling import assemble
from memlane_memory.recall.composing import Source
from memlane_memory.recall.fit import Fit, Linear, Signals
from memlane_memory.recall.privacy import HARMLESS, private_passages
from memlane_memory.recall.query import RecallQuery
from memlane_memory.recall.ranking import score
from memlane_memory.recall.reading import Reading
from memlane_memory.recall.shared import SharedMatches
from memlane_memory.recall.signals import gather
from memlane_memory.text.language import language, language_of

_PENALTY = 0.4
_WARY = {"by_person": 8, "length": 8}
"""Stronger penalties, for signals that owe much to how these sets were written."""
_NEEDS_VECTORS = re.compile("meaning|persona|commonplace|taste|withdraws|vector")
_A_MATCH = re.compile("words|meaning(?!:only_in_style)")
_ONE_PERSONAL_IN = 2
"""Personal requests that nothing in the memory answers teach that wording is not enough. Some do have an answer."""
_BUDGETS = (1500, 750)
_UNFITTED = Linear({}, {})

Example = tuple[Case, Signals, Floats]
"""With the signals and the target of each of its rows."""


def fit_each(examples: Sequence[Example], solve: Callable[..., Floats]) -> list[Linear]:
    """One without each fold, and last one with them all."""

    def columns(case: Case, signals: Signals, size: int) -> Floats:
        found, trust = (
            np.array([np.broadcast_to(signals.get(name, 0), size) for name in names]).T,
            case.candidates.trust,
        )
        return np.hstack([trust * found, (1 - trust) * found * by_words]).astype(np.float32)

    names = sorted({name for _, signals, _ in examples for name in signals})
    by_words = np.array([not _NEEDS_VECTORS.search(name) for name in names])
    penalties = np.array([_WARY.get(name, _PENALTY) for name in [*names, *names]])
    # A large set counts for more than a small one, but not in proportion.
    sizes = Counter(case.user.set_name for case, _, _ in examples if case.needed)
    rows = [
        (
            case.fold,
            (
                columns(case, signals, len(target)),
                target,
                (600 / sizes[case.user.set_name]) ** 0.5 if case.needed else 1,
            ),
        )
        for case, signals, target in examples
    ]
    fitted = (
        solve([row for fold, row in rows if fold != left_out], penalties, names * 2) for left_out in range(FOLDS + 1)
    )
    halves = (weights.reshape(2, -1).round(2).tolist() for weights in fitted)
    return [
        Linear(*({name: value for name, value in zip(names, half, strict=True) if value} for half in both))
        for both in halves
    ]


def logistic(rows: Sequence[tuple[Floats, Floats, float]], penalties: Floats, names: Sequence[str]) -> Floats:
    """The positive examples together weigh as much as the negative ones. A closer match may never count against."""
    signals, target = np.vstack([row[0] for row in rows]), np.concatenate([row[1] for row in rows])
    weight = np.concatenate([np.full(len(row[1]), float(row[2])) for row in rows])
    weight[target] *= weight[~target].sum() / weight[target].sum()
    rising = np.array([bool(_A_MATCH.match(name)) for name in names])
    while (falling := rising & ((weights := fitting.logistic(signals, target, weight, penalties)) < -0.005)).any():
        worst = np.argsort(np.where(falling, weights, 0))[: min(3, falling.sum())]
        penalties = penalties + 1e9 * np.isin(np.arange(len(names)), worst)
    return weights


def softmax(rows: Sequence[tuple[Floats, Floats, float]], penalties: Floats, _: Sequence[str]) -> Floats:
    return fitting.softmax(rows, penalties)


def under(case: Case, fits: Sequence[Fit]) -> Case:
    return replace(case, candidates=replace(case.candidates, fit=fits[case.fold]))


def fit_ranking(cases: Sequence[Case], fits: Sequence[Fit]) -> list[Fit]:
    examples = []
    for case in (under(case, fits) for case in cases if case.needed):
        rows, signals = gather(case.snapshot, case.terms, case.candidates)
        if (target := np.isin(rows, case.needed)).any():
            examples.append((case, signals, target / target.sum()))
    return [replace(fit, ranking=each) for fit, each in zip(fits, fit_each(examples, softmax), strict=True)]


def fit_restraint(cases: Sequence[Case], fits: Sequence[Fit]) -> list[Fit]:
    needs, bearings = [], []
    for place, case in enumerate(under(case, fits) for case in cases):
        if not len((gathered := gather(case.snapshot, case.terms, case.candidates))[0]):
            continue
        scored = score(case.snapshot, case.terms, case.candidates, *gathered)
        if case.needed or case.is_ordinary or (not case.question.evidence and place % _ONE_PERSONAL_IN == 0):
            needs.append((case, scored.of_request, np.array([bool(case.needed)])))
        needed, private = np.isin(scored.rows, case.needed), private_passages(case.snapshot, case.candidates.fit)
        if (judged := np.isin(scored.rows, case.confided) | (needed & (private[scored.rows] > HARMLESS))).any():
            bearings.append((case, {name: each[judged] for name, each in scored.of_bearing.items()}, needed[judged]))
    fitted = fit_each(needs, logistic), fit_each(bearings, logistic)
    return [replace(fit, need=need, bearing=bearing) for fit, need, bearing in zip(fits, *fitted, strict=True)]


def report(title: str, cases: Sequence[Case], fits: Sequence[Fit]) -> None:
    found = defaultdict(list)
    for case in (under(case, fits) for case in cases):
        question, snapshot, name = case.question, case.snapshot, case.user.set_name
        queries = [RecallQuery.of(Turn(question.text), size) for size in _BUDGETS[: 2 if question.evidence else 1]]
        reading = Reading.of(snapshot, case.terms, case.candidates)
        blocks = [
            assemble([Source(snapshot, reading, set())], SharedMatches(), query, reading.terms.today)
            for query in queries
        ]
        if question.evidence:
            name = f"{name} {question.kind}" if name == "remarks" else name
            found[name].append([sets.evidence_recall(each.block, question.evidence) for each in blocks])
            found[f"{name}, stale"] += [[sets.stale(each.block, *pair) for each in blocks] for pair in question.stale]
        elif name != "remarks":
            told = np.isin(snapshot.passages["id"][case.confided], blocks[0].passage_ids).any()
            found[f"tokens and private, {question.kind}"].append([blocks[0].tokens, 100 * told])
    print(title)
    for name, rows in found.items():
        if rows:
            print(
                f"  {name}: {' / '.join(f'{mean(map(float, each)):.1f}' for each in zip(*rows, strict=True))}",
                flush=True,
            )


async def prepare(arguments: argparse.Namespace) -> tuple[list[Case], list[Fit]]:
    """The cases, and a fit that has only its directions, without each fold and with all."""

    def readable(text: str) -> bool:
        return bool(text) and (arguments.multilingual or language_of(text).code == "en")

    async with engine.embedder_of(arguments) as embedder:
        bare, vectorizer = Fit(_UNFITTED, _UNFITTED, _UNFITTED), Vectorizer(embedder)
        if arguments.name != "other":
            commonplace = await fit_directions.commonplace(vectorizer, readable)
            bare = replace(bare, multilingual=arguments.multilingual, commonplace=commonplace)
        cases = await cases_of(arguments, embedder, bare)
        if arguments.name == "other":
            return cases, [bare] * (FOLDS + 1)
        examples = await fit_directions.labelled(cases, ordinary(arguments.requests), vectorizer, readable)
        fingerprint = (await vectorizer.scale(language("en"))).fingerprint
    by_fold = [fit_directions.directions(examples, set(range(FOLDS)) - {fold}) for fold in range(FOLDS + 1)]
    fit_directions.report(examples, by_fold)
    return cases, [replace(bare, directions=each, fingerprint=fingerprint) for each in by_fold]


def write(fit: Fit, name: str) -> None:
    data: dict[str, Any] = {part: asdict(getattr(fit, part)) for part in ("ranking", "need", "bearing")}
    data["directions"] = {
        quality: np.float64([offset, *along]).round(3).tolist() for quality, (along, offset) in fit.directions.items()
    }
    for part in ("fingerprint", "commonplace"):
        data[part] = None if (values := getattr(fit, part)) is None else np.float64(values).round(3).tolist()
    lines = (f'"{part}": {json.dumps(value)}' for part, value in (data | {"multilingual": fit.multilingual}).items())
    (Path(shipped.__file__).with_name("fits") / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    engine.add_arguments(parser)
    parser.add_argument("--requests", type=Path, help="more ordinary requests: JSON with a list for each group")
    parser.add_argument("--name", required=True, help="of the fit. `other` is for embedders that have none")
    parser.add_argument("--multilingual", action="store_true", help="trust the embedder in every language")
    parser.add_argument("--write", action="store_true", help="replace the shipped fit of that name")
    return parser.parse_args()


def main() -> None:
    cases, fits = asyncio.run(prepare(arguments := parse()))
    lexical = [case.without_embedder() for case in cases]
    fits = fit_restraint(cases + lexical, fit_ranking(cases + lexical, fits))
    report("held out", cases, fits)
    if arguments.name == "other":
        report("held out, with no embedder", lexical, fits)
    if arguments.write:
        write(fits[-1], arguments.name)


if __name__ == "__main__":
    main()
