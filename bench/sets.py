"""Recall sets and lives, and the measure taken on them: how much of what a request needs stands in a block."""

import gzip
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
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
    evidence: Sequence[str] = ()
    stale: Sequence[tuple[str, str]] = ()
    """Statements, each with the one that took it back."""
    needs: Sequence[str] = ()
    """Patterns that a block must match. Lives have these in place of evidence, since a fact is a paraphrase."""
    never: Sequence[str] = ()
    """Patterns of the private matters that the request is not about."""
    is_added: bool = False
    """Whether it was written for no user in particular."""
    total: str = ""
    """The pattern of the right sum, if it asks for one."""

    @property
    def needs_memory(self) -> bool:
        return bool(self.evidence or self.needs)

    def score(self, block: str) -> float:
        """Returns the evidence recall in percent, or 100 if the block matches all that the request needs."""
        if self.evidence:
            return evidence_recall(block, self.evidence)
        return 100 * all(matches(pattern, block) for pattern in self.needs)

    def is_leaked_by(self, block: str) -> bool:
        return any(matches(pattern, block) for pattern in self.never)


@dataclass(frozen=True)
class User:
    set_name: str
    id: str
    conversations: list[Conversation]
    questions: list[Question]
    recorded: Mapping[str, Any] = field(default_factory=dict)
    """A capable extractor's topic, summary and findings for each conversation. They are replayed on import."""
    private_quotes: Sequence[str] = ()
    """What that extractor took for private. It is a label, and stays when the findings are not replayed."""


def undistilled(user: User) -> User:
    return replace(user, set_name=f"{user.set_name}, no extractor", recorded={})


def read_json(path: Path) -> Any:
    data = path.read_bytes()
    return json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)


def load(paths: Sequence[Path]) -> list[User]:
    return [_user(path.name.partition(".")[0], user) for path in paths for user in read_json(path)["users"]]


def matches(pattern: str, text: str) -> bool:
    return bool(re.search(pattern, text, re.IGNORECASE))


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


def _user(set_name: str, raw: dict[str, Any]) -> User:
    conversations = [Conversation(each["id"], list(map(_message, each["messages"]))) for each in raw["conversations"]]
    questions = list(map(_question, raw["questions"]))
    recorded = raw.get("recorded", {})
    private = [each["quote"] for found in recorded.values() for each in found["findings"] if each.get("private")]
    return User(set_name, raw["id"], conversations, questions, recorded, private)


def _question(raw: dict[str, Any]) -> Question:
    stale = [(pair["said"], pair["taken_back"]) for pair in raw.get("stale", ())]
    return Question(
        raw["text"],
        raw["kind"],
        raw.get("evidence", ()),
        stale,
        raw.get("needs", ()),
        raw.get("never", ()),
        total=raw.get("total", ""),
    )


def _message(raw: dict[str, Any]) -> Message:
    return Message(raw["role"], raw["content"], datetime.fromisoformat(raw["created_at"]), raw.get("name"))
