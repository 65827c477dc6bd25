"""How often a message gets the remark that bears on it, although it only tells of the user's day."""

import argparse
import asyncio
import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from statistics import mean
from typing import Any

from bench import engine, sets
from memlane_memory import Conversation, Message, Turn

_PAIRS = sets.read_json(Path(__file__).parent / "data" / "implicit.json")["pairs"]
_BUDGET = 750
_FEW = 20


def users() -> list[sets.User]:
    """Returns a user who made all the remarks, with an extractor and without, and users who made 20 without one."""
    everything = _user("implicit, all", "all", _PAIRS)
    starts = range(0, len(_PAIRS) - _FEW + 1, _FEW)
    few = [_user(f"implicit, {_FEW}", str(start), _PAIRS[start : start + _FEW]) for start in starts]
    return [everything, *(sets.undistilled(user) for user in (everything, *few))]


def _user(set_name: str, name: str, pairs: Sequence[dict[str, Any]]) -> sets.User:
    conversations = []
    recorded = {}
    for number, pair in enumerate(pairs):
        said_at = engine.TODAY - timedelta(days=60) + timedelta(hours=4 * number)
        conversations.append(Conversation(f"c{number}", [Message("user", pair["remark"], said_at)]))
        recorded[f"c{number}"] = {"topic": "remarks", "findings": pair["findings"]}
    questions = [
        sets.Question(pair["request"], "implicit", needs=["|".join(map(re.escape, pair["wanted"]))]) for pair in pairs
    ]
    return sets.User(set_name, name, conversations, questions, recorded)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    engine.add_embedder_arguments(parser)
    scores = defaultdict(list)
    async with engine.embedder_of(parser.parse_args()) as embedder, engine.loaded(users(), embedder) as memory:
        for user in users():
            for question in user.questions:
                recall = await memory.recall(engine.scope_of(user), Turn(question.text), budget=_BUDGET)
                scores[user.set_name].append(question.score(recall.block))
    for name, each in scores.items():
        print(f"{name}: {mean(each):.1f}")


if __name__ == "__main__":
    asyncio.run(main())
