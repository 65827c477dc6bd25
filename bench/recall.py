"""Evidence recall against tokens: the shipped ranking beside plain BM25, and with each memory left out."""

import argparse
import asyncio
import json
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

import numpy as np

from bench import engine, sets
from memlane_memory import Memory, Turn
from memlane_memory.memories import episodic
from memlane_memory.memories.terms import terms_of
from memlane_memory.values.options import COMPONENTS

Results = dict[str, dict[str, dict[int, float]]]
"""By set, retriever and budget."""


async def block_of(memory: Memory, user: sets.User, text: str, budget: int, retriever: str) -> str:
    if retriever != "BM25":
        return (await memory.recall(engine.scope_of(user), Turn(text), budget=budget)).block
    # The baseline pays for no dates and no frame, and always fills the budget.
    snapshot = await memory._loader.fresh(engine.scope_of(user), 0)
    assert snapshot is not None
    scores = episodic.recall(snapshot, terms_of(Turn(text), (), time.time())).exact
    rows = np.argsort(-scores, kind="stable")
    return "\n".join(snapshot.passages["text"][rows[np.cumsum(snapshot.passages["tokens"][rows]) <= budget]])


async def measure(memory: Memory, users: Sequence[sets.User], budget: int, retriever: str) -> dict[str, float]:
    scores = defaultdict(list)
    for user in users:
        for question in user.questions:
            block = await block_of(memory, user, question.text, budget, retriever)
            if question.needs_memory:
                scores[user.set_name].append(question.score(block))
    return {name: round(mean(each), 1) for name, each in scores.items()}


def plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.2 * len(results), 3.1), layout="constrained")
    for axes, (name, curves) in zip(
        figure.subplots(1, len(results), sharey=True, squeeze=False)[0], results.items(), strict=True
    ):
        for retriever, points in curves.items():
            axes.plot(*zip(*sorted(points.items()), strict=True), marker="o", markersize=3, label=retriever)
        axes.set(title=name, xlabel="budget, tokens", ylim=(20, 100))
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("evidence recall, %")
    figure.axes[0].legend(loc="lower right")
    figure.savefig(path, dpi=110)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    engine.add_arguments(parser)
    parser.add_argument("--budgets", nargs="+", type=int, default=[1500, 750])
    parser.add_argument("--ablation", action="store_true", help="also leave out each memory in turn")
    parser.add_argument("--plot", type=Path, help="write a PNG of recall against tokens")
    arguments = parser.parse_args()
    retrievers = {"Memlane": COMPONENTS, "BM25": COMPONENTS}
    if arguments.ablation:
        retrievers |= {f"without {name}": COMPONENTS - {name} for name in sorted(COMPONENTS)}
    users = sets.load(arguments.sets)
    results: Results = defaultdict(lambda: defaultdict(dict))
    async with engine.embedder_of(arguments) as embedder, engine.imported(users, embedder, arguments.store) as folder:
        for retriever, components in retrievers.items():
            async with engine.opened(folder, embedder, components) as memory:
                for budget in arguments.budgets:
                    scores = await measure(memory, users, budget, retriever)
                    print(json.dumps({"retriever": retriever, "budget": budget, **scores}), flush=True)
                    for name, score in scores.items():
                        results[name][retriever][budget] = score
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    asyncio.run(main())
