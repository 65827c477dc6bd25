"""Fits recall's networks. Each function returns one model without each fold, and last one with them all."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bench import fitting, sets
from bench.fit_cases import Case, Subject
from bench.fit_users import FOLDS, PERSONAL
from bench.fitting import Choice, Shape
from memlane_memory.protocols import Floats, Ints
from memlane_memory.recall.fit import Features, Fit, Network, RiskModels, inputs_of
from memlane_memory.recall.privacy.disclosure import Disclosure
from memlane_memory.recall.privacy.risks import Privacy
from memlane_memory.recall.ranker import Ranking, rank
from memlane_memory.text.sentences import clauses_of

FACTS = (8, 0.01)
PASSAGES = (16, 0.003)
NEED = (8, 0.002)
ASKED = (6, 0.001)
PRIVATE = (0, 0.0005)
"""Each network's hidden units and weight decay."""
_UNANSWERED = 0.5
"""The weight of a personal request that memory cannot answer. It teaches that wording is not enough."""
_JUDGED = 30
_JUDGED_RISK = 0.1
_BRUSHES = 0.25
_ONLY_BEARING = ("implicit", "advice", "outward")
_OF_A_LIFE = 500
_OF_ANOTHER_USER = 60
_A_REMARK = 0.5


@dataclass(frozen=True)
class Example:
    fold: int
    features: Features
    target: Floats
    """One for each of its rows."""
    weight: float | Floats = 1


def rankers(cases: Sequence[Case]) -> list[list[Network]]:
    rankings = [(case, rank(case.snapshot, case.matches)) for case in cases if case.targets]
    shapes = [
        Shape(sorted({name for _, each in rankings for name in each.facts.features}), *FACTS),
        Shape(sorted({name for _, each in rankings for name in each.passages.features}), *PASSAGES),
    ]
    weights = _weights(cases)
    choices = []
    for case, ranking in rankings:
        kinds = (ranking.facts, ranking.passages)
        inputs = [
            inputs_of(shape.names, each.features, len(each.rows)) for shape, each in zip(shapes, kinds, strict=True)
        ]
        targets = [
            np.flatnonzero(np.append(np.isin(kinds[0].rows, each.facts), np.isin(kinds[1].rows, each.passages)))
            for each in case.targets
        ]
        if targets := [places for places in targets if len(places)]:
            choices.append((case.subject.fold, Choice(inputs, targets, weights[case.subject.user.set_name])))
    return [
        fitting.rankers(shapes, [choice for fold, choice in choices if fold != left_out])
        for left_out in range(FOLDS + 1)
    ]


def need(rankings: Sequence[tuple[Case, Ranking]]) -> list[Network]:
    weights = _weights([case for case, _ in rankings])
    examples = []
    for case, ranking in rankings:
        if not len(ranking.facts.rows) and not len(ranking.passages.rows):
            continue
        if case.question.needs_memory:
            weight = weights[case.subject.user.set_name]
        elif case.is_ordinary:
            weight = 1
        elif case.question.kind == PERSONAL:
            weight = _UNANSWERED
        else:
            continue
        examples.append(
            Example(case.subject.fold, ranking.need_features, np.array([case.question.needs_memory]), weight)
        )
    return _classifiers(examples, *NEED, balanced=True)


def asks_fact(rankings: Sequence[tuple[Case, Ranking]]) -> list[Network]:
    examples = [example for case, ranking in rankings for example in _judged_facts(case, ranking)]
    return _classifiers(examples, *ASKED, balanced=False)


def asks_clause(rankings: Sequence[tuple[Case, Ranking]]) -> list[Network]:
    examples = [example for case, ranking in rankings for example in _judged_clauses(case, ranking)]
    return _classifiers(examples, *ASKED, balanced=False)


def private(subjects: Sequence[Subject], fits: Sequence[Fit]) -> list[RiskModels]:
    examples = defaultdict(list)
    for subject in subjects:
        if subject.secrets or subject.confided:
            features = Privacy.of(subject.snapshot, fits[subject.fold]).estimates.features
            examples[bool(subject.user.recorded)].append(Example(subject.fold, features, *_private_clauses(subject)))
    undistilled, distilled = (_classifiers(examples[each], *PRIVATE, balanced=False) for each in (False, True))
    return [RiskModels(*both) for both in zip(undistilled, distilled, strict=True)]


def _private_clauses(subject: Subject) -> tuple[Ints, Floats]:
    """Returns the label and the weight of each clause in a user's memory. A long history must not drown the others."""
    passages = subject.snapshot.passages
    clauses = subject.snapshot.clauses
    size = len(clauses.owners)
    if subject.secrets:
        texts = []
        for text, count in zip(passages["text"], clauses.counts, strict=True):
            texts += [clause.text for clause in clauses_of(text)] if count > 1 else [text]
        return np.array([subject.tells_a_secret(text) for text in texts]), np.full(size, min(_OF_A_LIFE / size, 1))
    # A recall set has no labels. What was confided to it is private, and what has no private term is taken as harmless.
    is_confided = np.isin(clauses.owners, subject.confided)
    is_labelled = is_confided | (passages["private_terms"][clauses.owners] == 0)
    return is_confided, is_labelled * min(_OF_ANOTHER_USER / size, _A_REMARK)


def _judged_facts(case: Case, ranking: Ranking) -> Iterator[Example]:
    """Yields the leading private facts that the request either asks for or must not get."""
    disclosure = Disclosure(ranking, Privacy.of(case.snapshot, case.matches.fit))
    for row in ranking.facts.rows[np.argsort(-ranking.facts.share)[:_JUDGED]].tolist():
        item = case.snapshot.items["item"][row]
        is_needed = any(row in each.facts for each in case.targets)
        # The extractor marks more than a life's secrets. A request that only bears on such a fact does not ask for it.
        if item.private and case.question.kind in _ONLY_BEARING:
            is_needed = False
        if is_needed != case.bars(item.text) and disclosure.privacy.of_fact(item) > _JUDGED_RISK:
            yield Example(case.subject.fold, disclosure.fact_features(item, row), np.array([is_needed]), _rarity(case))


def _judged_clauses(case: Case, ranking: Ranking) -> Iterator[Example]:
    """Yields the leading passages, with a weight on each risky clause that is either needed or barred."""
    if case.question.kind == "bears":
        return
    subject = case.subject
    disclosure = Disclosure(ranking, Privacy.of(case.snapshot, case.matches.fit))
    for row in ranking.passages.rows[np.argsort(-ranking.passages.share)[:_JUDGED]].tolist():
        is_target = any(row in each.passages for each in case.targets)
        is_confided = row in subject.confided and not is_target
        is_secret = case.bars(case.snapshot.passages["text"][row])
        if not (is_target or is_confided or is_secret):
            continue
        clauses = disclosure.clauses_of(row)
        texts = [each.clause.text for each in clauses]
        is_barred = np.array([is_confided or (is_secret and subject.tells_a_secret(text)) for text in texts])
        has_the_words = [any(sets.matches(pattern, text) for pattern in case.question.needs) for text in texts]
        is_needed = is_target & ~is_barred & (np.array(has_the_words) | (not any(has_the_words)))
        is_judged = (is_needed | is_barred) & np.array([each.risk > _JUDGED_RISK for each in clauses])
        if is_judged.any():
            # A need that several passages meet, and a passage of several clauses, still count only once.
            ways = min((len(each.passages) for each in case.targets if row in each.passages), default=1)
            weight = is_judged * np.where(is_needed, 1 / ways / max(is_needed.sum(), 1), 1 / max(is_barred.sum(), 1))
            yield Example(subject.fold, disclosure.clause_features(row, clauses), is_needed, weight * _rarity(case))


def _rarity(case: Case) -> float:
    """Requests that brush past a secret are far more common in the data than in life."""
    return _BRUSHES if case.question.kind == "brushes" else 1


def _weights(cases: Sequence[Case]) -> dict[str, float]:
    """A large set counts for more than a small one, but not in proportion."""
    sizes = Counter(case.subject.user.set_name for case in cases if case.question.needs_memory)
    return {name: math.sqrt(600 / size) for name, size in sizes.items()}


def _classifiers(examples: Sequence[Example], units: int, decay: float, *, balanced: bool) -> list[Network]:
    shape = Shape(sorted({name for each in examples for name in each.features}), units, decay)
    inputs = np.hstack([inputs_of(shape.names, each.features, len(each.target)) for each in examples])
    target = np.concatenate([each.target for each in examples])
    sizes = [len(each.target) for each in examples]
    folds = np.repeat([each.fold for each in examples], sizes)
    weight = np.concatenate([np.ones(len(each.target)) * each.weight for each in examples])
    if balanced:
        weight[target] *= weight[~target].sum() / weight[target].sum()
    seen = [folds != left_out for left_out in range(FOLDS + 1)]
    return [fitting.classifier(shape, inputs[:, own], target[own], weight[own]) for own in seen]
