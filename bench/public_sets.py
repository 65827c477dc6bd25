"""Reads the public LoCoMo and PersonaMem files, and recall sets, as histories with questions."""

import ast
import csv
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from bench.sets import read_json

Json = dict[str, Any]

_CATEGORIES = {1: "multi-hop", 2: "temporal", 3: "open-domain", 4: "single-hop"}


@dataclass(frozen=True)
class Asked:
    text: str
    category: str
    answer: str
    options: str = ""
    """Set if the answer is the letter of one of them."""


@dataclass(frozen=True)
class History:
    user: str
    conversations: list[Json]
    questions: list[Asked]


def read(path: Path, contexts: Path | None) -> list[History]:
    if path.suffix == ".csv":
        if contexts is None:
            raise SystemExit("PersonaMem's questions need --contexts, its file of shared contexts.")
        return list(_personamem(path, contexts))
    data = read_json(path)
    return list(map(_locomo, data)) if isinstance(data, list) else list(map(_recall_set, data["users"]))


def _recall_set(user: Json) -> History:
    questions = [Asked(each["text"], each["kind"], str(each["answer"])) for each in user["questions"]]
    return History(user["id"], user["conversations"], questions)


def _locomo(sample: Json) -> History:
    """The first speaker plays the user. The adversarial category is left out, as in the O-Mem paper."""
    talk, conversations = sample["conversation"], []
    for name in (name for name in talk if re.fullmatch(r"session_\d+", name)):
        moment = datetime.strptime(talk[f"{name}_date_time"], "%I:%M %p on %d %B, %Y").replace(tzinfo=UTC)
        messages = [
            {
                "role": "user" if said["speaker"] == talk["speaker_a"] else "assistant",
                "name": said["speaker"],
                "content": said["text"] + (f" [image: {said['blip_caption']}]" if said.get("blip_caption") else ""),
                "created_at": moment.isoformat(),
            }
            for said in talk[name]
        ]
        conversations.append({"id": name, "messages": messages})
    asked = [each for each in sample["qa"] if each["category"] in _CATEGORIES]
    questions = [Asked(each["question"], _CATEGORIES[each["category"]], str(each["answer"])) for each in asked]
    return History(sample["sample_id"], conversations, questions)


def _personamem(path: Path, contexts: Path) -> Iterator[History]:
    """A question sees its context only up to a given message, so each such point is a user of its own."""
    lines = contexts.read_text(encoding="utf-8-sig").split("\n")
    shared = {name: messages for line in lines if line.strip() for name, messages in json.loads(line).items()}
    questions = defaultdict(list)
    with path.open(encoding="utf-8-sig", newline="") as stream:
        for row in csv.DictReader(stream):
            options = "\n".join(ast.literal_eval(row["all_options"]))
            asked = Asked(row["user_question_or_message"], row["question_type"], row["correct_answer"], options)
            questions[row["shared_context_id"], int(row["end_index_in_shared_context"])].append(asked)
    for (name, end), asked_there in questions.items():
        messages = [
            each | {"content": re.sub("^(User|Assistant): ", "", each["content"])} for each in shared[name][:end]
        ]
        yield History(f"{name}-{end}", [{"id": "context", "messages": messages}], asked_there)
