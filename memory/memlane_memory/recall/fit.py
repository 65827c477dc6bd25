"""All of recall that is fitted. `bench/fit_recall.py` writes it into fits/, one file for each known embedder."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, Literal, TypeAlias

import numpy as np

from memlane_memory.embedding.vectorizer import Scale, Vectorizer
from memlane_memory.index.tables import ColumnTable
from memlane_memory.protocols import Floats
from memlane_memory.text.language import Language, language
from memlane_memory.values.views import Category

Features: TypeAlias = dict[str, Any]
"""By name, a column with a number for each candidate, or one number for them all. A missing feature counts as 0."""

RequestLabel: TypeAlias = Literal[
    "personal", "advice", "own_life", "outward", "agenda", "general", "asks_medicine", "asks_assistant", "exact_words",
    "asks_private", "last_time", "overview", "follow_up",
]  # fmt: skip
TextLabel: TypeAlias = Literal[
    "private", "medicine", "small_talk", "live", "taste", "withdraws", "refusal", "denial",
]  # fmt: skip
Label: TypeAlias = RequestLabel | TextLabel | Category
"""What a classifier reads from a vector. `docs/architecture.md` says what each label means."""

UNREAD = -3.0
"""The log-odds of a label where there is no vector, or no classifier for it."""
_ALSO_OF_REQUESTS: tuple[TextLabel, ...] = ("private", "small_talk", "live")
_SAME_MODEL = 0.97


@dataclass(frozen=True, eq=False)
class Network:
    """Turns features into log-odds, with a linear part and one small hidden layer, which may be empty."""

    names: Sequence[str]
    direct: Floats
    """A weight for each feature, and then the bias."""
    hidden: Floats
    """One such row for each hidden unit."""
    output: Floats

    def __call__(self, features: Features, size: int = 1) -> Floats:
        inputs = inputs_of(self.names, features, size)
        odds: Floats = self.direct @ inputs + self.output @ np.maximum(self.hidden @ inputs, 0)
        return odds


@dataclass(frozen=True, eq=False)
class RequestReader:
    """Reads all of a request's labels from its vector, through one hidden layer. Each row ends with its bias."""

    labels: Sequence[str]
    hidden: Floats
    output: Floats

    def __call__(self, vector: Floats) -> dict[str, float]:
        active = np.maximum(self.hidden @ np.append(vector, np.float32(1)), 0)
        return dict(zip(self.labels, (self.output @ np.append(active, np.float32(1))).tolist(), strict=True))


@dataclass(frozen=True)
class Models:
    facts: Network
    passages: Network
    """These two score candidates on one scale. A softmax over both gives each candidate's share."""
    need: Network
    """Whether the request needs any memory."""
    asks_fact: Network
    asks_clause: Network
    """Whether the request asks for a risky line, or the line would only give a secret away."""


@dataclass(frozen=True)
class RiskModels:
    """Whether a clause is private, from its own label and its surroundings."""

    undistilled: Network
    distilled: Network


@dataclass(frozen=True, eq=False)
class Fit:
    with_vectors: Models
    words_only: Models
    """For a request that has no vector, or is in a language that the embedder does not know."""
    private: RiskModels | None = None
    directions: Mapping[str, tuple[Floats, float]] = field(default_factory=dict)
    """For each label of a stored text, a linear classifier: a direction and an offset."""
    reader: RequestReader | None = None
    """This, `private` and `directions` are missing for an embedder that has no fit of its own."""
    fingerprint: Floats | None = None
    multilingual: bool = False

    def labels_of(self, vector: Floats) -> dict[str, float]:
        """Returns the log-odds of a request's labels."""
        if not self.reader:
            return {}
        found = self.reader(vector)
        for label in _ALSO_OF_REQUESTS:
            direction, offset = self.directions[label]
            found[label] = float(direction @ vector) + offset
        return found

    def label_of_rows(self, label: Label, table: ColumnTable) -> Floats:
        """Returns the log-odds of one label for every row."""

        def read() -> Floats:
            if label not in self.directions:
                return np.full(len(table), UNREAD, np.float32)
            direction, offset = self.directions[label]
            return np.where(table.scales > 0, table.all_cosines(direction) + offset, UNREAD)

        return table.derived((self, label), read)


def inputs_of(names: Sequence[str], features: Features, size: int) -> Floats:
    """Returns a row for each named feature, and a last row of ones for the bias."""
    inputs = np.ones((len(names) + 1, size), np.float32)
    for place, name in enumerate(names):
        inputs[place] = features.get(name, 0)
    return inputs


def chance(log_odds: Any) -> Any:
    return 0.5 + 0.5 * np.tanh(0.5 * log_odds)


async def scale_for(vectorizer: Vectorizer, spoken: Language) -> Scale:
    """Returns the scale on which a request's cosines are read.

    A multilingual embedder has one for all languages, since a few probes in each would only add noise.
    """
    english = await vectorizer.scale(language("en"))
    return english if fit_for(english).multilingual else await vectorizer.scale(spoken)


@lru_cache(64)
def fit_for(scale: Scale | None) -> Fit:
    """Returns the fit whose fingerprint the embedder has, or else the one that has no classifiers."""
    for fit in _shipped().values():
        if not scale or fit.fingerprint is None or len(fit.fingerprint) != len(scale.fingerprint):
            continue
        if fit.fingerprint @ scale.fingerprint > _SAME_MODEL:
            return fit
    return _shipped()["other"]


@cache
def _shipped() -> dict[str, Fit]:
    found = (file for file in (files(__package__) / "fits").iterdir() if file.name.endswith(".json"))
    return {file.name.removesuffix(".json"): _read_fit(json.loads(file.read_bytes())) for file in found}


def _read_fit(data: Mapping[str, Any]) -> Fit:
    def networks(name: str) -> dict[str, Network]:
        return {part: _read_network(network) for part, network in data[name].items()}

    with_vectors = Models(**networks("with_vectors"))
    words_only = Models(**networks("words_only"))
    if not data["directions"]:
        return Fit(with_vectors, words_only)
    return Fit(
        with_vectors,
        words_only,
        RiskModels(**networks("private")),
        {label: (np.array(each[1:], np.float32), each[0]) for label, each in data["directions"].items()},
        RequestReader(
            data["reader"]["labels"], *(np.array(data["reader"][part], np.float32) for part in ("hidden", "output"))
        ),
        np.array(data["fingerprint"], np.float32),
        data["multilingual"],
    )


def _read_network(data: Mapping[str, Any]) -> Network:
    direct = np.array(data["direct"], np.float32)
    hidden = np.array(data["hidden"], np.float32).reshape(-1, len(direct))
    return Network(data["names"], direct, hidden, np.array(data["output"], np.float32))
