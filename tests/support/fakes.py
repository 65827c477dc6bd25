"""A clock that can be set, an embedder that can be made to hang, and a scripted extractor."""

import asyncio
import json
import re
import threading
import time
from datetime import datetime

import numpy as np

from memlane_memory import Completion
from memlane_memory.protocols import Account

DAY = 86_400


class Clock:
    def __init__(self):
        self._offset = 0

    def now(self):
        return time.time() + self._offset

    def advance(self, seconds):
        self._offset += seconds

    def set(self, moment):
        self._offset = datetime.fromisoformat(moment).timestamp() - time.time()


class Stallable:
    def __init__(self, embedder, identity=None, dimensions=None):
        self._embedder, self._dimensions = embedder, dimensions
        self.identity = identity or embedder.identity
        self.stalled, self.background_stalled, self.embedded = False, False, []

    async def embed(self, texts, *, query):
        while self.stalled or (self.background_stalled and not query):
            await asyncio.sleep(0.01)
        self.embedded += texts
        return (await self._embedder.embed(texts, query=query))[:, : self._dimensions]


class Remembering:
    """The real embedder, run once for each text."""

    def __init__(self, embedder):
        self._embedder, self.identity, self._known = embedder, embedder.identity, {}

    async def embed(self, texts, *, query):
        if new := [text for text in texts if (text, query) not in self._known]:
            vectors = await self._embedder.embed(new, query=query)
            self._known |= {(text, query): vector for text, vector in zip(new, vectors, strict=True)}
        return np.stack([self._known[text, query] for text in texts])


class Reader:
    """A chat model that gives each finding when a new turn has its quote. An `id` is some words of the known fact.

    Like a real model, it adds a fact that it cannot update because it is not shown the old one.
    """

    def __init__(self, *found, name="capable", everything=False, each_message=False, **answer):
        self.account = Account(id=name, model=name)
        self.found, self.answer, self.prompts = found, answer, []
        self._everything, self._each_message = everything, each_message
        self.may_answer = threading.Event()
        self.may_answer.set()

    async def complete(self, messages, schema):
        while not self.may_answer.is_set():
            await asyncio.sleep(0.01)
        self.prompts.append(messages[-1]["content"])
        known, _, turns = messages[-1]["content"].partition("\nCONVERSATION")
        facts = re.findall(r"(?m)^\[(\w+)\] (.*)", known)
        said = re.findall(r"(?m)^(?:User|Tool)(?: \([^)]*\))?: (.*)", turns)
        met = []
        for each in self.found:
            quoting = [text for text in said if each["quote"] in text or self._everything]
            quotes = quoting if self._each_message else [each["quote"]] * bool(quoting)
            met += [_named(each | {"quote": quote}, facts) for quote in quotes]
        return Completion(json.dumps({"findings": met, "merged": [], "points": [], **self.answer}))


def _named(found, facts):
    if not found.get("id"):
        return found
    names = [name for name, text in facts if found["id"] in text]
    return found | ({"id": names[0]} if names else {"action": "add", "id": ""})
