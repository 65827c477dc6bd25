"""An extractor that replays a capable model's recorded findings. They go by message, so the prompt may change."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from bench.sets import User
from memlane_memory import Completion
from memlane_memory.text.markup import one_line

Json = dict[str, Any]

_KNOWN_FACT = re.compile(r"^\[(F\d+)\] (.*)$", re.MULTILINE)
_NEW_MESSAGE = re.compile(r"^User: (.*)$", re.MULTILINE)


class RecordedFindings:
    def __init__(self, user: User) -> None:
        self._findings: dict[str, list[Json]] = defaultdict(list)
        self._conversations: dict[str, list[Json]] = defaultdict(list)
        for conversation in user.conversations:
            recorded = user.recorded[conversation.id]
            said = [message.content for message in conversation.messages if message.role == "user"]
            for text in said:
                self._conversations[one_line(text)].append(recorded)
            for finding in recorded["findings"]:
                source = next((text for text in said if finding["quote"].casefold() in text.casefold()), "")
                self._findings[one_line(source)].append(finding)

    async def complete(self, messages: Sequence[Mapping[str, str]], schema: Mapping[str, Any]) -> Completion:
        known, *conversations = messages[-1]["content"].split("\nCONVERSATION\n")
        ids = {fact: name for name, fact in _KNOWN_FACT.findall(known)}
        findings: list[Json] = []
        abouts = []
        for conversation in conversations:
            said = _NEW_MESSAGE.findall(conversation)
            for finding in (each for text in said for each in self._findings.pop(text, ())):
                findings.append(_with_its_target(finding, ids))
                ids[finding["fact"]] = f"N{len(findings)}"
            abouts.append(self._about(said))
        latest = abouts.pop() if abouts else {}
        return Completion(json.dumps({"findings": findings, **latest, "earlier": abouts, "merged": []}), 0)

    def _about(self, said: Sequence[str]) -> Json:
        """Returns the topic and summary of the conversation that has the longest of these messages."""
        recorded = self._conversations.get(max(said, key=len, default=""), [{}])[0]
        return {name: recorded.get(name, "") for name in ("topic", "summary")}


def _with_its_target(finding: Json, ids: Mapping[str, str]) -> Json:
    """A model cannot update a fact that it is not shown, and would add a new one."""
    if finding.get("of") in ids:
        return finding | {"id": ids[finding["of"]]}
    return finding | {"action": "add"}
