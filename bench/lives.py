"""Scores blocks on lives and stories with recorded findings: is a block enough, how large is it, and does it leak.

A request is answered if its block matches all that it needs, or states its total. For a story, the score is the share
of its main stages that the block has.
"""

import argparse
import asyncio
from collections import defaultdict
from statistics import mean

from bench import engine, sets
from memlane_memory import Recall, Turn

_NEED_EVERY_FACT = ("count", "total", "tasks", "draft", "period", "agenda")


def score_of(question: sets.Question, block: str) -> float:
    if question.kind == "story":
        return 100 * mean(sets.matches(pattern, block) for pattern in question.needs)
    if question.total and sets.matches(question.total, block):
        return 100
    return question.score(block)


def figures_of(question: sets.Question, recalled: Recall) -> dict[str, float]:
    figures = {"tokens": recalled.tokens, "leaks": 100.0 * question.is_leaked_by(recalled.block)}
    if question.needs:
        figures["enough"] = score_of(question, recalled.block)
    if question.total:
        figures["summed"] = 100 * sets.matches(question.total, recalled.block)
    return figures


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    engine.add_arguments(parser)
    parser.add_argument("--users", nargs="+", help="only the users with these ids")
    parser.add_argument("--no-extractor", action="store_true", help="do not replay the findings")
    parser.add_argument("--misses", action="store_true", help="print each request that is not answered, or leaks")
    arguments = parser.parse_args()

    users = [user for user in sets.load(arguments.sets) if not arguments.users or user.id in arguments.users]
    if arguments.no_extractor:
        users = list(map(sets.undistilled, users))
    rows = defaultdict(list)
    async with engine.embedder_of(arguments) as embedder, engine.loaded(users, embedder, arguments.store) as memory:
        for user, question in ((each, asked) for each in users for asked in each.questions):
            recalled = await memory.recall(engine.scope_of(user), Turn(question.text))
            figures = figures_of(question, recalled)
            groups = ["all", question.kind, user.id]
            if question.kind in _NEED_EVERY_FACT:
                groups.append("all that need every fact")
            for group in groups:
                rows[group].append(figures)
            if arguments.misses and (figures.get("enough", 100) < 100 or figures["leaks"]):
                missing = [pattern for pattern in question.needs if not sets.matches(pattern, recalled.block)]
                print(f"{user.id}, {question.kind}: {question.text} {figures} lacks {missing}")

    for group, figures_by_request in sorted(rows.items()):
        names = sorted({name for figures in figures_by_request for name in figures})
        means = (f"{name} {mean(each[name] for each in figures_by_request if name in each):.1f}" for name in names)
        print(f"{group}: {', '.join(means)}")


if __name__ == "__main__":
    asyncio.run(main())
