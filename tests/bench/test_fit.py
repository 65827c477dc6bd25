"""`python -m bench fit`, at a small size."""

import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from bench import sets
from bench.fit import users
from memlane_memory.recall import fit

SHIPPED = Path(fit.__file__).with_name("fits")


def shipped_fits():
    return {path: path.read_bytes() for path in SHIPPED.rglob("*.json")}


def test_no_ordinary_request_or_life_stands_in_two_folds(tmp_path):
    """The figures of a fit are held out only if this holds."""
    (tmp_path / "requests.json").write_text(json.dumps({"public": [f"Request {n}" for n in range(100)]}))
    lives = sets.load([sets.DATA / "lives.json"])[:2]
    folds = defaultdict(set)
    for user, fold in users.population(lives, users.ordinary(tmp_path / "requests.json")):
        for question in user.questions:
            if question.kind == "public":
                folds[question.text].add(fold)
        for life in lives:
            if user.id.startswith(life.id):
                folds[life.id].add(fold)
    assert len(folds) > 50
    assert {len(each) for each in folds.values()} == {1}
    assert folds[lives[0].id] != folds[lives[1].id]


def test_recall(measure, quick_embedder, monkeypatch, tmp_path):
    whole_population = users.population

    def one_user_in_each_fold(lives, requests):
        first_of_fold = {fold: user for user, fold in reversed(whole_population(lives, requests))}
        return [(replace(user, questions=user.questions[::6]), fold) for fold, user in first_of_fold.items()]

    monkeypatch.setattr(users, "population", one_user_in_each_fold)
    monkeypatch.setattr("bench.fit.trainers._CLASSIFIER_STEPS", 100)
    requests = tmp_path / "requests.json"
    requests.write_text("{}")
    lives = sets.DATA / "lives.json"
    # Each fold is scored with a fit made without it, so two folds must have secrets.
    two_lives = [life.id for life in sets.load([lives])[:2]]

    before = shipped_fits()
    rows = measure("fit recall --name other", lives, "--requests", requests, "--users", *two_lives)
    for title in ("held out", "held out, no vector"):
        assert 0 < rows[f"{title}: lives"]["tokens"] <= 1500
        assert rows[f"{title}: lives"]["enough"] > 0
    assert shipped_fits() == before


def test_digests(measure, quick_embedder):
    before = shipped_fits()
    rows = measure("fit digests --multilingual --examples 500 --steps 100")
    for source in ("vector", "wording", "both"):
        figures = rows[f"whole_list by {source}"]
        assert figures["recognised, %"] > figures["mistaken, %"]
    assert rows["days"]["right"] > 10 * rows["days"]["wrong"]
    assert shipped_fits() == before
