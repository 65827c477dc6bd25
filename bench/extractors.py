"""A live chat model for the extraction benchmarks, at any endpoint."""

import argparse
import json
import os
import shelve
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from memlane_config import Settings
from memlane_memory import ChatModel, Completion
from memlane_memory.values.chats import digest
from memlane_proxy.auth.caller import Caller
from memlane_proxy.providers.extractor import Extractors
from memlane_proxy.providers.router import Router
from memlane_proxy.providers.upstream import Upstream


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
