"""Chat models for the extraction benchmarks: any endpoint, or labels replayed as an ideal extractor."""

import argparse
import json
import os
import re
import shelve
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from memlane_config import Settings
from memlane_memory import ChatModel, Completion
from memlane_memory.model import digest
from memlane_proxy.auth.caller import Caller
from memlane_proxy.providers.extractor import Extractors
from memlane_proxy.providers.relayed import Upstream
from memlane_proxy.providers.routing import Router


class Resuming:
    """Keeps answers in a file, so that a run that was cut short goes on where it stopped."""

    def __init__(self, model: ChatModel, name: str, shelf: shelve.Shelf[Completion]) -> None:
        self._model, self._name, self._transaction = model, name, shelf

    async def complete(self, messages: Sequence[Mapping[str, str]], schema: Mapping[str, Any]) -> Completion:
        key = digest(self._name, json.dumps([messages, schema]))
        if key not in self._transaction:
            self._transaction[key] = await self._model.complete(messages, schema)
            self._transaction.sync()
        return self._transaction[key]


class Labels:
    """Answers with the labelled findings of the lines that it is shown."""

    def __init__(self, turns: Sequence[Mapping[str, Any]]) -> None:
        self._turns = turns

    async def complete(self, messages: Sequence[Mapping[str, str]], schema: Mapping[str, Any]) -> Completion:
        if "findings" not in schema["properties"]:
            return Completion('{"merged": []}')
        first, _, _, *lines = messages[-1]["content"].splitlines()
        known = re.findall(r"\[([A-Z])\] ([^[]*)", first)
        found = []
        for turn in self._turns:
            for label in turn["findings"]:
                shown = (n for n, line in enumerate(lines, 1) if label["object"] in line and _is_of(line, turn))
                if line := next(shown, 0):
                    stale = label.get("replaces", "").split()[-1:]
                    old = next((letter for letter, fact in known if stale and stale[0] in fact), "")
                    found.append({**label, "line": line, "action": "update" if old else "add", "id": old})
        return Completion(json.dumps({"findings": found, "topic": ""}))


def _is_of(line: str, turn: Mapping[str, Any]) -> bool:
    return bool(line.partition(". ")[2] in turn["said"] or turn.get("asked", "\0") in line)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--url", required=True, help="an OpenAI-compatible base URL; OPENAI_API_KEY is its key")
    parser.add_argument("--model", required=True)
    parser.add_argument("--answers", type=Path, help="a file in which to keep the model's answers between runs")


@asynccontextmanager
async def model_of(arguments: argparse.Namespace) -> AsyncIterator[ChatModel]:
    settings = Settings(upstream_url=arguments.url, extraction="on", extraction_model=arguments.model)
    extractors = Extractors(settings, Router(settings), Upstream(settings))
    model = extractors.for_request(None, Caller(provider_key=os.environ.get("OPENAI_API_KEY")))
    assert model is not None
    with tempfile.TemporaryDirectory() as folder, shelve.open(str(arguments.answers or f"{folder}/answers")) as shelf:
        async with extractors:
            yield Resuming(model, f"{arguments.url} {arguments.model}", shelf)
