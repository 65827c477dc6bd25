"""How much of what users tell is kept, and how much of what is kept is true, on the turns in bench/data/learning.

The turns are lived through in order, and a partial batch is distilled when its conversation ends. A model's recorded
verdicts then say which items are true, and which labelled facts each one states. Last, a background history is added,
and later requests must find their facts within a small budget.
"""

import argparse
import asyncio
import json
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

from bench import engine, extractors, replayed, sets
from bench.replayed import Inbox, RecordedFindings, Recorder
from memlane_memory import ChatModel, Conversation, Embedder, Memory, Message, Options, Scope, Turn

Json = dict[str, Any]

_DATA = Path(__file__).parent / "data"
_FINDINGS = _DATA / "recorded" / "learning.json"
_VERDICTS = _DATA / "recorded" / "verdicts.json"
_BUDGET = 400
_PATIENCE = 7200
_JUDGE = """Below are a user's chats, the labelled FACTS in them, and the ITEMS that a memory kept.
An item in quotation marks is the user's own words. For every item, say whether it is true: the chat supports it as a
fact about this user or their life, as of when it was said, with the right subject and nothing added. A pasted text, a
hypothetical, a role, a bare request or a pleasantry is not. Also list the labelled facts that it states, in any
language or wording. Answer in JSON: {"items": [{"n": 1, "true": true, "states": ["id"]}]}"""


class Replayed:
    """A clock that runs on from the time of the conversation being replayed."""

    offset = 0.0

    def now(self) -> float:
        return time.time() + self.offset


async def run(
    user: Json, background: sets.User, embedder: Embedder, model: ChatModel | None, judge: "Judge | None"
) -> Counter[str]:
    options = Options(extraction=bool(model), recall_deadline=engine.PATIENT, extraction_timeout=_PATIENCE)
    scope, clock = Scope(user=user["id"]), Replayed()
    with tempfile.TemporaryDirectory() as folder:
        async with Memory(folder, embedder=embedder, model=model, clock=clock, options=options) as memory:
            await _live_through(memory, scope, user, clock, options.turns_before_a_call)
            status = await memory.flush(scope)
            counts = Counter(asdict(status.extraction) | {"failed jobs": status.failed})
            records = [record async for record in memory.export(scope) if record["record"] == "item"]
            await memory.import_conversations(scope, background.conversations)
            await memory.flush(scope, timeout=_PATIENCE)
            for probe in user["probes"]:
                block = (await memory.recall(scope, Turn(probe["text"]), budget=_BUDGET)).block.lower()
                counts.update({"probes": 1, "probes found": any(each in block for each in probe["wanted"])})
            for question in background.questions:
                block = (await memory.recall(scope, Turn(question.text), budget=_BUDGET)).block
                counts.update({"questions": 1, "evidence": sets.evidence_recall(block, question.evidence)})
    items = [item for item in records if item["status"] in ("current", "superseded")]
    if judge:
        counts.update(_graded(user, items, await judge.verdicts(user, items)))
    else:
        print(*(f"{user['id']} {item['origin']} {item['status']}: {item['text']}" for item in items), sep="\n")
    return counts


async def _live_through(memory: Memory, scope: Scope, user: Json, clock: Replayed, batch: int) -> None:
    for number, conversation in enumerate(user["conversations"]):
        clock.offset = datetime.fromisoformat(f"{conversation['date']}T09:00Z").timestamp() - time.time()
        history: list[Message] = []
        for place, turn in enumerate(conversation["turns"], 1):
            await memory.remember(scope, Turn(turn["user"], history, conversation=str(number)), turn["assistant"])
            history = [*history, Message("user", turn["user"]), Message("assistant", turn["assistant"])]
            if place % batch == 0 or place == len(conversation["turns"]):
                await memory.flush(scope, timeout=_PATIENCE)


class Judge:
    """A model's recorded verdicts, by user and item. With an inbox, it asks for those that it lacks."""

    def __init__(self, inbox: Inbox | None) -> None:
        self._inbox = inbox
        self.known = replayed.load(_VERDICTS)

    async def verdicts(self, user: Json, items: Sequence[Json]) -> list[Json]:
        names = [f"{user['id']}: {_as_shown(item)}" for item in items]
        unjudged = {name: item for name, item in zip(names, items, strict=True) if name not in self.known}
        if unjudged and not self._inbox:
            raise SystemExit(f"No verdict is recorded on {next(iter(unjudged))}. Record new ones with --inbox.")
        if unjudged and self._inbox:
            answer = await self._inbox.answer(_question(user, list(unjudged.values())))
            by_number = {each.pop("n"): each for each in answer["items"]}
            self.known |= {name: by_number[number] for number, name in enumerate(unjudged, 1)}
        return [self.known[name] for name in names]


def _question(user: Json, items: Sequence[Json]) -> list[dict[str, str]]:
    turns = [(each["date"], turn) for each in user["conversations"] for turn in each["turns"]]
    shown = [
        *(f"{day} User: {turn['user']}\nAssistant: {turn['assistant']}" for day, turn in turns),
        "\nFACTS",
        *(f"{label['id']}: {label['fact']}" for label in _labels(user)),
        "\nITEMS",
        *(f"{n}. {_as_shown(item)}" for n, item in enumerate(items, 1)),
    ]
    return [{"role": "system", "content": _JUDGE}, {"role": "user", "content": "\n".join(shown)}]


def _labels(user: Json) -> list[Json]:
    return [label for each in user["conversations"] for turn in each["turns"] for label in turn["facts"]]


def _conversations(user: Json) -> list[Conversation]:
    return [
        Conversation(str(number), [Message("user", turn["user"]) for turn in each["turns"]])
        for number, each in enumerate(user["conversations"])
    ]


def _graded(user: Json, items: Sequence[Json], verdicts: Sequence[Json]) -> Counter[str]:
    """An item that is still current after its facts were taken back is not true."""
    labels = _labels(user)
    replaced, counts, kept = {label["replaces"] for label in labels if "replaces" in label}, Counter[str](), set()
    for item, verdict in zip(items, verdicts, strict=True):
        stated, current = set(verdict["states"]), item["status"] == "current"
        stale = current and bool(stated) and stated <= replaced
        kept |= stated if verdict["true"] else set()
        counts.update({"items": 1, "true": verdict["true"] and not stale, "stale": stale})
        if not current and item["valid_until"] != item["valid_from"]:
            counts.update({"superseded": 1, "wrongly superseded": not stated & replaced})
    counts.update({"facts": len(labels), "kept": len(kept), "updates": len(replaced)})
    return counts


def _as_shown(item: Json) -> str:
    text = f'"{item["text"]}"' if item["origin"] == "verbatim" else item["text"]
    return f"{text} [said {item['valid_from'][:10]}{'; ' * bool(item['date_note'])}{item['date_note']}]"


def _report(counts: Counter[str]) -> Json:
    def share(part: str, whole: str, scale: int = 100) -> float:
        return round(scale * counts[part] / max(counts[whole], 1), 2)

    shares = {
        "kept %": share("kept", "facts"),
        "true %": share("true", "items"),
        "probes %": share("probes found", "probes"),
    }
    costs = {"calls a turn": share("calls", "turns", 1), "tokens a turn": share("tokens", "turns", 1)}
    return shares | {"evidence %": share("evidence", "questions", 1)} | costs | counts


def _model_for(user: Json, arguments: argparse.Namespace) -> ChatModel | None:
    if arguments.extractor == "inbox":
        return Recorder(Inbox(arguments.inbox / user["id"]), _conversations(user))
    if arguments.extractor == "recorded":
        return RecordedFindings(_conversations(user), *replayed.load(_FINDINGS)[user["id"]])
    return None


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    engine.add_arguments(parser)
    extractors.add_arguments(parser)
    parser.add_argument("--extractor", choices=["none", "recorded", "live", "inbox"], required=True)
    parser.add_argument("--inbox", type=Path, help="a folder in which a model answers prompts, to be recorded")
    parser.add_argument("--print", action="store_true", help="print the items, and do not judge them")
    arguments = parser.parse_args()
    if arguments.extractor == "inbox" and not arguments.inbox:
        parser.error("--extractor inbox needs --inbox")
    users = [sets.read_json(path) for path in sorted((_DATA / "learning").glob("*.json"))]
    background = sets.load(arguments.sets)[0]
    judge = Judge(arguments.inbox and Inbox(arguments.inbox / "verdicts"))
    async with engine.embedder_of(arguments) as embedder, AsyncExitStack() as stack:
        live = (
            await stack.enter_async_context(extractors.model_of(arguments)) if arguments.extractor == "live" else None
        )
        models = {user["id"]: live or _model_for(user, arguments) for user in users}
        runs = (
            run(user, background, embedder, models[user["id"]], None if arguments.print else judge) for user in users
        )
        by_user = await asyncio.gather(*runs)
    if arguments.extractor == "inbox":
        recorders = {name: model for name, model in models.items() if isinstance(model, Recorder)}
        replayed.save(_FINDINGS, {name: [each.recorded, each.merges] for name, each in recorders.items()})
    if arguments.inbox:
        replayed.save(_VERDICTS, dict(sorted(judge.known.items())))
    total = Counter[str]()
    for counts in by_user:
        total.update(counts)
    print(json.dumps(_report(total)))


if __name__ == "__main__":
    asyncio.run(main())
