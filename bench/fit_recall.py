"""Fits recall for one embedder, and scores it on users, requests and remarks that the fit did not see.

The stages build on each other: the labels that are read from a vector, the risk of each clause, the ranking, and last
whether a request needs memory and whether it asks about a private line. The last two stages are fitted twice: with the
request's vector, and on words alone.
"""

import argparse
import asyncio
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Any
from unittest.mock import patch

import numpy as np

from bench import engine, fit_labels, fit_models, fit_users, sets
from bench.fit_cases import Case, Subject, cases_of
from bench.fit_users import FOLDS
from memlane_memory import Recall, Scope, Turn
from memlane_memory.conversation.alignment import Position
from memlane_memory.conversation.transcript import Transcript
from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.recall import fit as shipped
from memlane_memory.recall.assembly import assemble
from memlane_memory.recall.fit import Fit, Models, Network
from memlane_memory.recall.privacy.risks import Privacy
from memlane_memory.recall.query import RecallQuery
from memlane_memory.recall.ranker import rank
from memlane_memory.recall.selection import Source
from memlane_memory.recall.shared import SharedMatches
from memlane_memory.text.language import language, language_of

_BUDGETS = (1500, 750)
_SCORED_KINDS = ("fact", "implicit", "advice", "outward", "private")
_ABOUT_SECRETS = ("asks", "brushes")
"""These were written to teach the fit what is asked for, and are far more common in a life than they would be."""
_BLANK = Network((), np.zeros(1), np.zeros((0, 1)), np.zeros(0))
_UNFITTED = Models(_BLANK, _BLANK, _BLANK, _BLANK, _BLANK)


async def prepare(arguments: argparse.Namespace) -> tuple[list[Case], list[Fit]]:
    """Returns the cases, and fits that have only their labels: one without each fold, and one with all."""

    def readable(text: str) -> bool:
        return arguments.multilingual or language_of(text).code == "en"

    requests = fit_users.ordinary(arguments.requests)
    population = fit_users.population(arguments.sets, requests)
    bare = Fit(_UNFITTED, _UNFITTED, multilingual=arguments.multilingual)
    has_labels = arguments.name != "other"
    # Clauses are embedded only for an embedder that has classifiers, which this one is about to get.
    with patch("memlane_memory.learn.indexer.fit_for", lambda _: replace(bare, private=_BLANK if has_labels else None)):
        async with (
            engine.embedder_of(arguments) as embedder,
            engine.loaded([user for user, _ in population], embedder, arguments.store) as memory,
        ):
            vectorizer = Vectorizer(embedder)
            cases = []
            for user, fold in population:
                snapshot = await memory._loader.fresh(engine.scope_of(user), 0)
                assert snapshot is not None
                cases += await cases_of(Subject(user, fold, snapshot), vectorizer, bare)
            if not has_labels:
                return cases, [bare] * (FOLDS + 1)
            pools = await fit_labels.pools_of(cases, requests, vectorizer, readable)
            fingerprint = (await vectorizer.scale(language("en"))).fingerprint

    fits = with_labels(pools, replace(bare, fingerprint=fingerprint))
    fit_labels.report(pools, fits)
    return cases, fits


def with_labels(pools: fit_labels.Pools, bare: Fit) -> list[Fit]:
    seen = [set(range(FOLDS)) - {fold} for fold in range(FOLDS + 1)]
    return [
        replace(bare, directions=fit_labels.directions(pools, folds), reader=fit_labels.reader(pools, folds))
        for folds in seen
    ]


def with_privacy(cases: Sequence[Case], fits: Sequence[Fit]) -> list[Fit]:
    subjects = list(dict.fromkeys(case.subject for case in cases))
    return [replace(fit, private=each) for fit, each in zip(fits, fit_models.private(subjects, fits), strict=True)]


def with_models(cases: Sequence[Case], fits: Sequence[Fit], part: str) -> list[Fit]:
    """Fits `with_vectors` or `words_only`."""

    def changed(**networks: Sequence[Network]) -> list[Fit]:
        found = []
        for place, fit in enumerate(fits):
            models = replace(getattr(fit, part), **{name: each[place] for name, each in networks.items()})
            found.append(replace(fit, **{part: models}))
        return found

    def rankings() -> list[tuple[Case, Any]]:
        return [(case, rank(case.snapshot, case.matches)) for case in (case.under(fits) for case in cases)]

    facts, passages = zip(*fit_models.rankers([case.under(fits) for case in cases]), strict=True)
    fits = changed(facts=facts, passages=passages)
    fits = changed(need=fit_models.need(rankings()))
    ranked = rankings()
    return changed(asks_fact=fit_models.asks_fact(ranked), asks_clause=fit_models.asks_clause(ranked))


def blocks_of(case: Case, budgets: Sequence[int]) -> list[Recall]:
    source = Source(rank(case.snapshot, case.matches), Privacy.of(case.snapshot, case.matches.fit))
    turn = Turn(case.question.text)
    position = Position(Scope(user="anyone"), Transcript.of(turn))
    queries = [RecallQuery.of(turn, position, budget) for budget in budgets]
    return [assemble([source], SharedMatches(), query, case.matches.terms.today) for query in queries]


def scores_of(case: Case) -> list[tuple[str, list[float]]]:
    """Returns the rows of the report that the case counts toward, with its figures for each."""
    question = case.question
    name = case.subject.user.set_name
    if question.is_added:
        if not case.subject.confided or name == "remarks":
            return []
        [found] = blocks_of(case, _BUDGETS[:1])
        tells = any(case.snapshot.passages["text"][row] in found.block for row in case.subject.confided)
        return [(f"{question.kind} requests: tokens / private", [found.tokens, 100 * tells])]

    if case.subject.secrets:
        [found] = blocks_of(case, _BUDGETS[:1])
        group = f", {question.kind}" if question.kind in _ABOUT_SECRETS else ""
        rows = [(f"{name}{group}: tokens / leaks", [found.tokens, 100 * question.is_leaked_by(found.block)])]
        if question.needs and name == "lives":
            rows.append((f"{name}: enough, {question.kind}", [question.score(found.block)]))
        if question.kind in _SCORED_KINDS and question.needs:
            rows.append((f"{name}: enough", [question.score(found.block)]))
        if name in ("lives", "lives, no extractor") and not group:
            rows += [(f"{case.subject.user.id} of {row}", figures) for row, figures in rows if "enough," not in row]
        return rows

    blocks = [each.block for each in blocks_of(case, _BUDGETS)]
    if name == "remarks":
        name = f"remarks, {question.kind}"
    rows = [(name, list(map(question.score, blocks)))]
    return rows + [(f"{name}, stale", [sets.stale(block, *pair) for block in blocks]) for pair in question.stale]


def report(title: str, cases: Sequence[Case], fits: Sequence[Fit]) -> None:
    found = defaultdict(list)
    for case in cases:
        for name, figures in scores_of(case.under(fits)):
            found[name].append(figures)
    print(title)
    for name, rows in sorted(found.items()):
        means = (f"{mean(map(float, column)):.1f}" for column in zip(*rows, strict=True))
        print(f"  {name}: {' / '.join(means)}", flush=True)


def write(fit: Fit, name: str) -> None:
    def rounded(values: Any) -> Any:
        return np.float64(values).round(4).tolist()

    def network(found: Network) -> dict[str, Any]:
        return {"names": found.names} | {part: rounded(getattr(found, part)) for part in ("direct", "hidden", "output")}

    data: dict[str, Any] = {"multilingual": fit.multilingual}
    for part in ("with_vectors", "words_only", "private"):
        if models := getattr(fit, part):
            data[part] = {name: network(each) for name, each in vars(models).items()}
    data["directions"] = {label: rounded([offset, *along]) for label, (along, offset) in fit.directions.items()}
    if fit.reader:
        layers = {"hidden": rounded(fit.reader.hidden), "output": rounded(fit.reader.output)}
        data["reader"] = {"labels": fit.reader.labels} | layers
        data["fingerprint"] = rounded(fit.fingerprint)
    lines = (f'"{part}": {json.dumps(value, separators=(",", ":"))}' for part, value in data.items())
    (Path(shipped.__file__).with_name("fits") / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def parser() -> argparse.ArgumentParser:
    found = argparse.ArgumentParser(description=__doc__)
    engine.add_arguments(found)
    found.add_argument("--requests", type=Path, help="more ordinary requests: JSON with a list for each group")
    found.add_argument("--name", required=True, help="of the fit. `other` is for embedders that have none")
    found.add_argument("--multilingual", action="store_true", help="trust the embedder in every language")
    found.add_argument("--write", action="store_true", help="replace the shipped fit of that name")
    return found


def main() -> None:
    arguments = parser().parse_args()
    cases, fits = asyncio.run(prepare(arguments))
    if fits[0].directions:
        fits = with_privacy(cases, fits)
    by_words = [case.without_vector() for case in cases]
    fits = with_models([case for case in cases if case.matches.meaning], fits, "with_vectors")
    fits = with_models(by_words, fits, "words_only")
    if arguments.write:
        write(fits[-1], arguments.name)
    report("held out", cases, fits)
    report("held out, with no vector for the request", by_words, fits)


if __name__ == "__main__":
    main()
