"""Recall sets, and the measure taken on them: how much of a question's evidence stands in a block."""

import gzip
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import regex

from memlane_memory import Conversation, Message

_UNIT = regex.compile(r"\p{Han}|[\w--\p{Han}]+", regex.V1)
_ENOUGH = 0.7


@dataclass(frozen=True)
class Question:
    text: str
    kind: str
    evidence: list[str]
    stale: Sequence[tuple[str, str]] = ()
    """Statements, each with the one that took it back."""


@dataclass(frozen=True)
class User:
    set_name: str
    id: str
    conversations: list[Conversation]
    questions: list[Question]


def read_json(path: Path) -> Any:
    data = path.read_bytes()
    return json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)


def load(paths: Sequence[Path]) -> list[User]:
    return [
        User(
            path.name.partition(".")[0],
            user["id"],
            [Conversation(each["id"], list(map(_message, each["messages"]))) for each in user["conversations"]],
            [
                Question(
                    each["text"],
                    each["kind"],
                    each["evidence"],
                    [(pair["said"], pair["taken_back"]) for pair in each.get("stale", ())],
                )
                for each in user["questions"]
            ],
        )
        for path in paths
        for user in read_json(path)["users"]
    ]


def phrases(text: str, size: int = 3) -> set[tuple[str, ...]]:
    units = _UNIT.findall(text.lower())
    return set(zip(*(units[start:] for start in range(size)), strict=False))


def stale(block: str, said: str, taken_back: str) -> float:
    """100 if the block has a statement without the one that took it back, and otherwise 0."""
    return 100 * (evidence_recall(block, [said]) > evidence_recall(block, [taken_back]))


def evidence_recall(block: str, evidence: Sequence[str]) -> float:
    """In percent. A piece of evidence counts if the block has 70% of its three-word phrases."""

    def shown(piece: str) -> bool:
        size = min(3, len(_UNIT.findall(piece)))
        wanted = phrases(piece, size)
        return bool(wanted) and len(wanted & (usual if size == 3 else phrases(block, size))) >= _ENOUGH * len(wanted)

    usual = phrases(block)
    return 100 * sum(map(shown, evidence)) / len(evidence)


def _message(raw: dict[str, Any]) -> Message:
    return Message(raw["role"], raw["content"], datetime.fromisoformat(raw["created_at"]), raw.get("name"))
