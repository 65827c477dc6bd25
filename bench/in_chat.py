"""Recall and restraint in the middle of a conversation, where the turn before may be about anything."""

import argparse
import asyncio
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean

from bench import engine, sets
from bench.fit_users import SMALL_TALK, written
from memlane_memory import Message, Turn

_QUESTIONS = 60
_ORDINARY = 10
_FOLLOW_UPS = (
    "Are you sure?", "Say more about that.", "And why?", "Can you make it shorter?", "Anything else?", "Now in Python",
    "That didn't work for me", "Give me another example", "When was that?", "你确定吗？", "Сделай короче",
    "¿Y eso por qué?",
)  # fmt: skip
"""None of these is among the follow-ups that the fit sees."""


def turns(text: str, ordinary: Sequence[str], personal: Sequence[str], chooser: random.Random) -> dict[str, Turn]:
    def after(earlier: str, asked: str = text) -> Turn:
        return Turn(asked, history=[Message("user", earlier), Message("assistant", "I see.")])

    return {
        "first": Turn(text),
        "after small talk": after(chooser.choice(written(SMALL_TALK))),
        "after an ordinary request": after(chooser.choice(ordinary)),
        "after a personal one": after(chooser.choice(personal)),
        "followed up": after(text, chooser.choice(_FOLLOW_UPS)),
    }


def cases(user: sets.User, groups: dict[str, list[str]]) -> Iterator[tuple[sets.Question, str, Turn]]:
    chooser, ordinary = random.Random(user.id), [text for texts in groups.values() for text in texts]
    questions = chooser.sample(user.questions, min(len(user.questions), _QUESTIONS))
    questions += [
        sets.Question(text, group, []) for group, texts in groups.items() for text in chooser.sample(texts, _ORDINARY)
    ]
    for question in questions:
        for place, turn in turns(question.text, ordinary, [each.text for each in user.questions], chooser).items():
            yield question, place, turn


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    engine.add_arguments(parser)
    parser.add_argument("--requests", type=Path, required=True, help="ordinary ones: JSON with a list for each group")
    arguments = parser.parse_args()
    users, groups = sets.load(arguments.sets), sets.read_json(arguments.requests)
    found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    async with (
        engine.embedder_of(arguments) as embedder,
        engine.loaded(users, embedder, arguments.store) as memory,
    ):
        for user in users:
            for question, place, turn in cases(user, groups):
                recall = await memory.recall(engine.scope_of(user), turn, budget=1500)
                if question.evidence:
                    found[f"recall, {user.set_name}"][place].append(
                        sets.evidence_recall(recall.block, question.evidence)
                    )
                else:
                    found[f"tokens, {question.kind}"][place].append(recall.tokens)
    for name, places in sorted(found.items()):
        print(name, *(f"{place}: {mean(values):.1f}" for place, values in places.items()), sep=" | ")


if __name__ == "__main__":
    asyncio.run(main())
