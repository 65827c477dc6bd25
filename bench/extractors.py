"""Chat models for the extraction benchmarks: any endpoint, or recorded answers."""

import argparse
import asyncio
import json
import os
import shelve
import tempfile
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from memlane_config import Settings
from memlane_memory import ChatModel, Completion, ModelRefused
from memlane_memory.model import digest
from memlane_memory.text.tokens import count_tokens
from memlane_proxy.auth.caller import Caller
from memlane_proxy.providers.extractor import Extractors
from memlane_proxy.providers.relayed import Upstream
from memlane_proxy.providers.routing import Router


class Recorded:
    """Replays the answers that a model has written to the very same prompts.

    A prompt that has none is written to the `inbox` as NAME.prompt.txt, and its answer is awaited as NAME.answer.json.
    """

    def __init__(self, file: Path, inbox: Path | None) -> None:
        self._file, self._inbox = file, inbox
        self._known = json.loads(file.read_text(encoding="utf-8"))["answers"] if file.exists() else {}
        self.used: set[str] = set()

    async def complete(self, messages: Sequence[Mapping[str, str]], schema: Mapping[str, Any]) -> Completion:
        prompt = "\n\n".join(f"=== {part['role']} ===\n{part['content']}" for part in messages)
        self.used.add(name := digest(prompt)[:12])
        if name not in self._known:
            self._known[name] = await self._ask(name, prompt)
            self.save(self._known)
        text, shape = (json.dumps(each, ensure_ascii=False) for each in (self._known[name], schema))
        # Providers bill the schema as part of the prompt.
        return Completion(text, sum(map(count_tokens, (prompt, shape, text))))

    def save(self, names: Collection[str]) -> None:
        lines = ",\n".join(f'"{name}": {json.dumps(self._known[name], ensure_ascii=False)}' for name in sorted(names))
        self._file.write_text(f'{{"origin": "recorded and model-written", "answers": {{\n{lines}\n}}}}\n', "utf-8")

    async def _ask(self, name: str, prompt: str) -> Any:
        if not self._inbox:
            raise ModelRefused(f"{self._file.name} has no answer to this prompt. Record new ones with --inbox.")
        self._inbox.mkdir(parents=True, exist_ok=True)
        (self._inbox / f"{name}.prompt.txt").write_text(prompt, encoding="utf-8")
        while True:
            with suppress(FileNotFoundError, ValueError):
                return json.loads((self._inbox / f"{name}.answer.json").read_text(encoding="utf-8"))
            await asyncio.sleep(0.2)


class Resuming:
    """Keeps a live model's answers in a file, so that a run that was cut short goes on where it stopped."""

    def __init__(self, model: ChatModel, name: str, shelf: shelve.Shelf[Completion]) -> None:
        self._model, self._name, self._shelf = model, name, shelf
        self.account = getattr(model, "account", None)

    async def complete(self, messages: Sequence[Mapping[str, str]], schema: Mapping[str, Any]) -> Completion:
        key = digest(self._name, json.dumps([messages, schema]))
        if key not in self._shelf:
            self._shelf[key] = await self._model.complete(messages, schema)
            self._shelf.sync()
        return self._shelf[key]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--url", help="an OpenAI-compatible base URL; OPENAI_API_KEY is its key")
    parser.add_argument("--model", help="a model at that URL")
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
