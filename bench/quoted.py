"""What is learnt from messages that hold someone else's words, on bench/data/quoted.

Each message is a conversation, and four of them are one user's, so that they share a call as real turns do. An item
is taken from quoted text if its quote has more of that than of the user's own words. "At any moment" also counts the
provisional items that went when the model read their turn.
"""

import argparse
import asyncio
import json
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bench import engine, replayed, sets
from bench.replayed import Inbox, RecordedFindings, Recorder
from memlane_memory import Conversation, ItemView, Memory, Message, Options, Scope, Turn
from memlane_memory.memories.episodic import quoted_in
from memlane_memory.store.messages import StoredMessage
from memlane_memory.text.sentences import Span

Json = dict[str, Any]

_DATA = Path(__file__).parent / "data"
_FINDINGS = _DATA / "recorded" / "quoted.json"
_A_USER = 4
_PATIENCE = 7200


def text_of(case: Json) -> str:
    return "".join(part["text"] for part in case["parts"])


def spans_by(case: Json, speaker: str) -> Iterator[Span]:
    start = 0
    for part in case["parts"]:
        if part["by"] == speaker:
            yield start, start + len(part["text"])
        start += len(part["text"])


def shared_length(span: Span, others: Sequence[Span]) -> int:
    return sum(max(min(span[1], end) - max(span[0], start), 0) for start, end in others)


def place_of(words: str, text: str) -> Span:
    start = text.find(words)
    return start, start + len(words)


async def run(memory: Memory, cases: dict[str, Json], model: Any, verbose: bool) -> Counter[str]:
    scope = Scope(user=next(iter(cases)))
    for name, case in cases.items():
        await memory.remember(scope, Turn(text_of(case), conversation=name), case["reply"], model=model)
    status = await memory.flush(scope, timeout=_PATIENCE)
    counts = Counter({"dropped": status.extraction.rejected, "failed jobs": status.failed})
    items = await memory.items(scope, status=None)
    stored = {each.conversation: each for each in await memory.messages(scope) if each.role == "user"}
    for name, case in cases.items():
        if name not in stored:
            counts["messages forgotten"] += 1
            continue
        own = [item for item in items if item.evidence[0].message == stored[name].id]
        found = _graded(case, own, stored[name].quoted)
        counts.update(found)
        if verbose and (found["with a rule taken"] or found["with a fact taken"] or found["passing with an item"]):
            print(f"{name} gave {[item.text for item in own]}: {text_of(case)[:200]!r}")
        if verbose and model and found["own kept"] < found["own"]:
            print(f"{name} kept only {[item.text for item in own]} of {case['own']}")
    return counts


def _graded(case: Json, items: Sequence[ItemView], quoted: Sequence[Span] | None) -> Counter[str]:
    text = text_of(case)
    others = list(spans_by(case, "other"))
    places = [(item, place_of(item.evidence[0].quote, text)) for item in items]
    taken = [item for item, (start, end) in places if 2 * shared_length((start, end), others) > end - start]
    current = [(item, place) for item, place in places if item.status == "current"]
    kept = sum(
        any(
            shared_length(place_of(fact["words"], text), [place])
            for item, place in current
            if item.followed == fact["rule"]
        )
        for fact in case["own"]
    )
    if case["shape"] == "passing":
        return Counter({"passing": 1, "passing with an item": bool(current)})
    if case["shape"] == "plain":
        return Counter({"plain": len(case["own"]), "plain kept": kept})

    labelled = quoted_in(
        StoredMessage(role="user", content=text, created_at=0, utc_offset=0, quoted=quoted and tuple(quoted))
    )
    own = list(spans_by(case, "user"))
    return Counter(
        {
            "messages": 1,
            "with a rule taken": any(item.type == "rule" for item in taken),
            "with a fact taken": any(item.type != "rule" and item.status == "current" for item in taken),
            "at any moment": any(item.type != "rule" for item in taken),
            "own": len(case["own"]),
            "own kept": kept,
            "others' characters": sum(end - start for start, end in others),
            "others' labelled": sum(shared_length(span, labelled) for span in others),
            "own characters": sum(end - start for start, end in own),
            "own labelled": sum(shared_length(span, labelled) for span in own),
        }
    )


def _report(counts: Counter[str]) -> Json:
    def share(part: str, whole: str) -> float:
        return round(100 * counts[part] / max(counts[whole], 1), 1)

    return {
        "messages": counts["messages"],
        "with a rule from quoted text": counts["with a rule taken"],
        "with a fact from quoted text %": share("with a fact taken", "messages"),
        "at any moment %": share("at any moment", "messages"),
        "forgotten": counts["messages forgotten"],
        "own facts": counts["own"],
        "own facts kept %": share("own kept", "own"),
        "quoted text labelled as pasted %": share("others' labelled", "others' characters"),
        "own text labelled as pasted %": share("own labelled", "own characters"),
        "plain facts and rules kept %": share("plain kept", "plain"),
        "passing remarks with an item %": share("passing with an item", "passing"),
        "findings dropped": counts["dropped"],
        "failed jobs": counts["failed jobs"],
    }


def _users(split: str) -> Iterator[dict[str, Json]]:
    """Yields each user's cases, by name. Every user gets some of each kind."""
    for path in sorted((_DATA / "quoted").glob(f"{split}-*.json")):
        cases = [(f"{path.stem}-{number}", case) for number, case in enumerate(sets.read_json(path)["messages"])]
        users = len(cases) // _A_USER
        yield from (dict(cases[first::users]) for first in range(users))


def _conversations(cases: dict[str, Json]) -> list[Conversation]:
    return [Conversation(name, [Message("user", text_of(case))]) for name, case in cases.items()]


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", choices=["tuning", "held-out"])
    parser.add_argument("--extractor", choices=["none", "recorded"], required=True)
    parser.add_argument("--inbox", type=Path, help="a folder in which a model answers the prompts, to be recorded")
    parser.add_argument("--print", action="store_true", help="print what went wrong")
    arguments = parser.parse_args()
    users = list(_users(arguments.split))
    recorded = replayed.load(_FINDINGS)
    if arguments.inbox:
        recorders = [Recorder(Inbox(arguments.inbox), _conversations(cases)) for cases in users]
        await _run_all(users, recorders, verbose=False)
        for recorder in recorders:
            recorded |= recorder.recorded
        replayed.save(_FINDINGS, recorded)

    models: Sequence[Any] = [None] * len(users)
    if arguments.extractor == "recorded":
        models = [RecordedFindings(_conversations(cases), recorded) for cases in users]
    print(json.dumps(_report(await _run_all(users, models, verbose=arguments.print))))


async def _run_all(users: Sequence[dict[str, Json]], models: Sequence[Any], *, verbose: bool) -> Counter[str]:
    options = Options(recall_deadline=engine.PATIENT, extraction_timeout=_PATIENCE)
    total = Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        async with Memory(folder, options=options) as memory:
            runs = (run(memory, cases, model, verbose) for cases, model in zip(users, models, strict=True))
            for counts in await asyncio.gather(*runs):
                total.update(counts)
    return total


if __name__ == "__main__":
    asyncio.run(main())
