"""Fits the two readers that tell whether a request asks for a whole list, a period, what is coming up, or a story.

It reports each label on requests that the fit did not see, and how often the days that a request names are read right.
"""

import argparse
import asyncio
import json
from collections import Counter
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from bench import engine, fitting, sets
from bench.fit_users import FOLDS, REQUESTS, written
from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.protocols import Floats, Ints
from memlane_memory.recall import fit as shipped
from memlane_memory.recall.digest_labels import LABELS, WordingReader, combined, grams_of
from memlane_memory.recall.fit import RequestReader
from memlane_memory.text.language import language_of
from memlane_memory.text.periods import period_asked

_DATA = Path(__file__).parent / "data"
_EXAMPLES = sets.read_json(_DATA / "digests.json")
_LABEL_OF_KIND = {
    **dict.fromkeys(("whole_list", "count", "total", "draft"), "whole_list"),
    "open_tasks": "open_tasks",
    "finished_tasks": "finished_tasks",
    "period": "period",
    "agenda": "coming_up",
    "story": "story",
}
_LEANING = 0.3
"""How much the requests that have a label weigh together, beside those that lack it."""
_TRAINING = fitting.Training(noise=0.6, decay=0.003, steps=4000)
_LEAST_SEEN = 2
_LEAST_WEIGHT = 0.3
_LONGEST = 700


def examples(paths: Sequence[Path], requests: Path | None) -> dict[str, str]:
    """Returns each request's label, or "" if it has none."""
    kinds = [(text, kind) for kind in REQUESTS if kind != "labels" for text in written(kind)]
    kinds += [(question.text, question.kind) for user in sets.load(paths) for question in user.questions]
    if requests:
        kinds += [(text, "") for texts in sets.read_json(requests).values() for text in texts]
    for kind in _EXAMPLES.keys() - {"labels"}:
        kinds += [(entry["text"], kind) for entries in _EXAMPLES[kind].values() for entry in entries]
    return {text[:_LONGEST]: _LABEL_OF_KIND.get(kind, "") for text, kind in sorted(kinds)}


def _targets(labels: Sequence[str]) -> tuple[Ints, Floats]:
    """Returns which request has which label, and how much each of those answers weighs."""
    has = np.array([[label == wanted for wanted in LABELS] for label in labels])
    return has, len(labels) * (_LEANING * has / has.sum(axis=0) + ~has / (~has).sum(axis=0))


def vector_reader(vectors: Floats, labels: Sequence[str]) -> RequestReader:
    return fitting.request_reader(LABELS, vectors, *_targets(labels), _TRAINING)


def wording_reader(texts: Sequence[str], labels: Sequence[str]) -> WordingReader:
    grams = [sorted(grams_of(text)) for text in texts]
    counts = Counter(gram for each in grams for gram in each)
    common = [gram for gram, count in counts.items() if count >= _LEAST_SEEN]
    places = {gram: place for place, gram in enumerate(common)}
    cells = [
        (row, places[gram], len(each) ** -0.5) for row, each in enumerate(grams) for gram in each if gram in places
    ]
    weights, bias = fitting.sparse_classifier(cells, len(common), *_targets(labels))
    telling = {gram: weights[place] for gram, place in places.items() if abs(weights[place]).max() >= _LEAST_WEIGHT}
    return WordingReader(telling | {"": bias})


def report_labels(texts: Sequence[str], vectors: Floats, labels: Sequence[str]) -> None:
    folds = np.random.default_rng(0).integers(FOLDS, size=len(labels))
    by_vector = np.zeros((len(labels), len(LABELS)))
    by_wording = np.zeros_like(by_vector)
    for fold in range(FOLDS):
        seen = np.flatnonzero(folds != fold)
        unseen = np.flatnonzero(folds == fold)
        seen_labels = [labels[place] for place in seen]
        read_vector = vector_reader(vectors[seen], seen_labels)
        read_wording = wording_reader([texts[place] for place in seen], seen_labels)
        by_vector[unseen] = [list(read_vector(vector).values()) for vector in vectors[unseen]]
        by_wording[unseen] = [read_wording(texts[place]) for place in unseen]

    for name, odds in (("vector", by_vector), ("wording", by_wording), ("both", combined(by_wording, by_vector))):
        for place, label in enumerate(LABELS):
            has = np.array(labels) == label
            is_read = odds[:, place] > 0
            shares = f"{is_read[has].mean():.0%} that have it, and {is_read[~has].mean():.1%} that do not"
            print(f"{label} by {name}: read in {shares}")


def write(name: str, data: dict[str, Any]) -> None:
    file = Path(shipped.__file__).with_name("fits") / "digests" / f"{name}.json"
    file.write_text(json.dumps(data, ensure_ascii=False, separators=(",", ":")) + "\n", encoding="utf-8")


def report_days() -> None:
    today = engine.TODAY.date()
    verdicts = []
    for kind in ("whole_list", "open_tasks", "period", "agenda"):
        ahead = kind == "agenda"
        for entry in (entry for entries in _EXAMPLES[kind].values() for entry in entries if "days" in entry):
            first, last = map(date.fromisoformat, entry["days"])
            period = period_asked(entry["text"], today, ahead=ahead)
            if not period:
                verdicts.append("not read")
                continue
            # Of "this week", only the side of today that the request looks to counts.
            clip = max if ahead else min
            is_right = (clip(period[0], today), clip(period[1], today)) == (clip(first, today), clip(last, today))
            verdicts.append("right" if is_right else "wrong")
    print("days:", {verdict: verdicts.count(verdict) for verdict in ("right", "wrong", "not read")})


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", type=Path, help="lives, whose requests join the examples")
    engine.add_embedder_arguments(parser)
    parser.add_argument("--requests", type=Path, help="more ordinary requests: JSON with a list for each group")
    parser.add_argument("--multilingual", action="store_true", help="trust the embedder in every language")
    parser.add_argument("--write", metavar="NAME", help="replace the reader of the shipped fit of that name")
    arguments = parser.parse_args()

    by_text = examples([_DATA / "lives.json", *arguments.sets], arguments.requests)
    texts = [text for text in by_text if arguments.multilingual or language_of(text).code == "en"]
    labels = [by_text[text] for text in texts]
    async with engine.embedder_of(arguments) as embedder:
        vectors = await Vectorizer(embedder).vectors(texts, query=True)

    report_labels(texts, vectors, labels)
    report_days()
    if not arguments.write:
        return
    fitted = vector_reader(vectors, labels)
    layers = {name: np.float64(getattr(fitted, name)).round(4).tolist() for name in ("hidden", "output")}
    write(arguments.write, {"labels": LABELS} | layers)
    wording = wording_reader(list(by_text), list(by_text.values()))
    write("wording", {gram: np.float64(weights).round(2).tolist() for gram, weights in sorted(wording.weights.items())})


if __name__ == "__main__":
    asyncio.run(main())
