"""A clock that can be set, and an embedder that can be made to hang."""

import asyncio
import time
from datetime import datetime

import numpy as np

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
