"""Runs the three memories side by side under one deadline. Each part fails open by itself."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TypeVar, TypeVarTuple

import numpy as np

from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.errors import EmbedderError, PatternTimeout, describe
from memlane_memory.index.nearest import VectorIndex
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.memories.episodic import searching as episodic
from memlane_memory.memories.persona import searching as persona
from memlane_memory.memories.terms import Meaning, SearchTerms, terms_of
from memlane_memory.memories.working import searching as working
from memlane_memory.model import Recall
from memlane_memory.options import Options
from memlane_memory.ports import Clock
from memlane_memory.priority import HEAD_START, run_in_background
from memlane_memory.recall.packing import pack
from memlane_memory.recall.query import RecallQuery
from memlane_memory.recall.ranking import fitted_weights, rank
from memlane_memory.recall.reasons import reasons_for
from memlane_memory.recall.signals import Candidates
from memlane_memory.text.patterns import hurried
from memlane_memory.throttle import should_log

log = logging.getLogger("memlane")
T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
_A_SECOND = 30
_WARY_FOR = 30
Embedding = asyncio.Future[Meaning | None]


class Deadline:
    """One request's deadline, and the one boundary at which a part's failure is caught."""

    def __init__(self, deadline: float) -> None:
        self._start, self._deadline = time.perf_counter(), deadline
        self.failed: dict[str, str] = {}
        self.timings: dict[str, float] = {}

    async def part(self, name: str, share: float, work: Awaitable[T]) -> T | None:
        """`share` is how much of the deadline may have passed when this part is done."""
        try:
            async with asyncio.timeout(self._start + share * self._deadline - time.perf_counter()):
                return await work
        except Exception as error:  # noqa: BLE001 - Memory must never break a chat.
            self.failed[name] = "timeout" if isinstance(error, TimeoutError) else "error"
            if should_log(f"recall {name}"):
                log.warning("Recall went on without its %s part: %s", name, describe(error))
            return None
        finally:
            self.timings[name] = 1000 * (time.perf_counter() - self._start)


class Recaller:
    def __init__(self, vectorizer: Vectorizer | None, index: VectorIndex, clock: Clock, options: Options) -> None:
        self._vectorizer, self._index, self._clock, self._options = vectorizer, index, clock, options
        self._threads = ThreadPoolExecutor(2, "memlane-recall")
        self._running, self._wary_until = 0, 0.0

    @property
    def overloaded(self) -> bool:
        """Once requests run out of time, some are turned away at once, so that the others are done in time."""
        return self._running >= _A_SECOND * self._options.recall_deadline + 1 and time.monotonic() < self._wary_until

    async def recall(
        self, load: Awaitable[Snapshot | None], query: RecallQuery, last_seen: Snapshot | None, attempt: Deadline
    ) -> Recall:
        self._running += 1
        try:
            found = await self._recall(load, query, last_seen, attempt)
        finally:
            self._running -= 1
        if "timeout" in found.failed.values():
            self._wary_until = time.monotonic() + _WARY_FOR
        return found

    async def _recall(
        self, load: Awaitable[Snapshot | None], query: RecallQuery, last_seen: Snapshot | None, attempt: Deadline
    ) -> Recall:
        found = None
        loading = asyncio.ensure_future(attempt.part("store", 0.8, load))
        # Embedding takes longest, so it starts while the store is asked, if an earlier index can name the speakers.
        early = await attempt.part("request", 1, self._begin(query, last_seen, attempt)) if last_seen else None
        snapshot = await loading
        if snapshot and len(snapshot.passages) and not query.policy.paused:
            if not last_seen or last_seen.speakers != snapshot.speakers or query.policy.timezone:
                early = None
            found = await attempt.part("recall", 1, self._from(snapshot, query, attempt, early))
        return replace(
            found or Recall(), paused=query.policy.paused, failed=dict(attempt.failed), timings=dict(attempt.timings)
        )

    def embed(self, terms: SearchTerms, attempt: Deadline) -> Embedding:
        wanted = self._options.components - {"episodic"}
        return asyncio.ensure_future(attempt.part("embedder", 0.8, self.meaning(terms)) if wanted else _nothing())

    async def candidates(
        self, snapshot: Snapshot, terms: SearchTerms, attempt: Deadline, embedded: Embedding
    ) -> Candidates:
        wanted = self._options.components

        async def from_persona() -> persona.PersonaMatches:
            return await self._run(persona.recall, snapshot, terms, await embedded)

        async def from_working() -> working.TopicMatches | None:
            meaning = await embedded
            return await self._run(working.recall, snapshot, meaning, self._index) if meaning else None

        async def from_episodic() -> episodic.EpisodeMatches:
            return await self._run(episodic.recall, snapshot, terms)

        def part(name: str, work: Callable[[], Awaitable[T]]) -> Awaitable[T | None]:
            return attempt.part(name, 0.9, work()) if name in wanted else _nothing()

        parts = part("persona", from_persona), part("working", from_working), part("episodic", from_episodic)
        return Candidates(*await asyncio.gather(*parts))

    async def meaning(self, terms: SearchTerms) -> Meaning:
        if self._vectorizer is None:
            raise EmbedderError("there is no embedder")
        vectors = await self._vectorizer.vectors(list(terms.texts), query=True)
        vector = np.fromiter(terms.texts.values(), np.float32) @ vectors
        return Meaning(vector / max(float(np.linalg.norm(vector)), 1e-9), await self._vectorizer.scale(terms.language))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _begin(self, query: RecallQuery, snapshot: Snapshot, attempt: Deadline) -> tuple[SearchTerms, Embedding]:
        await asyncio.sleep(0)  # Lets the read of the store get under way first.
        read = partial(terms_of, query.turn, snapshot.speakers, self._clock.now(), query.policy.zone)
        try:
            with hurried():  # A thread would hold up the embedder by more than this takes.
                terms = read()
        except PatternTimeout:
            terms = await run_in_background(read, HEAD_START)
        return terms, self.embed(terms, attempt)

    async def _from(
        self, snapshot: Snapshot, query: RecallQuery, attempt: Deadline, early: tuple[SearchTerms, Embedding] | None
    ) -> Recall:
        terms, embedded = early or await self._begin(query, snapshot, attempt)
        candidates = await self.candidates(snapshot, terms, attempt, embedded)
        return await self._run(_finish, snapshot, terms, query, candidates)

    def _run(self, work: Callable[[*Arguments], T], *arguments: *Arguments) -> Awaitable[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)


def _finish(snapshot: Snapshot, terms: SearchTerms, query: RecallQuery, candidates: Candidates) -> Recall:
    ranking = rank(snapshot, terms, candidates, fitted_weights())
    found = pack(snapshot, terms, query, candidates.persona, ranking)
    return replace(found, reasons=reasons_for(found, snapshot, candidates, ranking))


async def _nothing() -> None:
    return None
