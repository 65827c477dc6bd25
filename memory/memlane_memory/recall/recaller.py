"""Runs the three memories side by side under one deadline. Each part fails open by itself."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, tzinfo
from functools import partial
from operator import attrgetter
from typing import TypeVar, TypeVarTuple

import numpy as np

from memlane_memory.embedding.vectorizer import Vectorizer, unit
from memlane_memory.errors import PatternTimeout
from memlane_memory.index.indexes import Indexes
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.manage.item_lists import IsPrivate
from memlane_memory.manage.searching import hits_for
from memlane_memory.memories.episodic import searching as episodic
from memlane_memory.memories.persona import searching as persona
from memlane_memory.memories.terms import Meaning, SearchTerms, terms_of, wording_of
from memlane_memory.memories.working import searching as working
from memlane_memory.model import Recall, Scope, Turn, size_of
from memlane_memory.options import Options
from memlane_memory.policy import Policy
from memlane_memory.ports import Clock, Floats
from memlane_memory.priority import HEAD_START, SMALL, run_by_size, run_in_background, urgent
from memlane_memory.recall.assembling import assemble
from memlane_memory.recall.composing import Source
from memlane_memory.recall.cut_turns import asks_back
from memlane_memory.recall.deadline import Deadline
from memlane_memory.recall.fit import Fit, fit_for
from memlane_memory.recall.loading import Loader, Situation, others_for
from memlane_memory.recall.privacy import harmless_up_to, private_item
from memlane_memory.recall.query import CutTurns, RecallQuery
from memlane_memory.recall.reading import Reading, makes_sense_alone
from memlane_memory.recall.shared import SharedMatches, SharedSearch
from memlane_memory.recall.signals import Candidates
from memlane_memory.store.policies import Policies
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.tickets import Tickets
from memlane_memory.text.language import language
from memlane_memory.text.patterns import hurried
from memlane_memory.text.speakers import with_speakers
from memlane_memory.throttle import should_log
from memlane_memory.views import Filter, Hit

log = logging.getLogger("memlane")

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
_KNOWN = 0.7
_A_SECOND = 30
_WARY_FOR = 30
_SEARCH_PATIENCE = 5
_TO_WAKE = 0.001
"""The embedder's thread needs the interpreter's lock to get going, and would wait twice as long for a busy loop."""
_FEW_ROWS = 6000
"""So many passages and items are searched in a few milliseconds."""
_FEW_SHARED = 20_000
_PLAIN_NEED = 0.97
"""A request that is so likely to need memory is not read a second time."""
Embedding = asyncio.Future[Meaning | None]
Vectors = asyncio.Future[Floats | None]
"""Of the request, and of the turn before if that counts."""


class Recaller:
    def __init__(
        self,
        loader: Loader,
        indexes: Indexes,
        vectorizer: Vectorizer | None,
        tickets: Tickets,
        policies: Policies,
        clock: Clock,
        options: Options,
    ) -> None:
        self._loader, self._indexes, self._vectorizer, self._tickets = loader, indexes, vectorizer, tickets
        self._policies, self._clock, self._options = policies, clock, options
        self._threads = ThreadPoolExecutor(2, "memlane-recall")
        self._running, self._wary_until = 0, 0.0
        self._fit = fit_for(None)
        """The embedder's, once it has answered. Stored vectors can then be read even when it does not."""

    async def recall(
        self, scope: Scope, turn: Turn, budget: int, shown: Recall | None, *, embeds: bool, cut: CutTurns | None = None
    ) -> Recall:
        """Once requests run out of time, some are turned away at once, so that the others are done in time."""

        def read() -> RecallQuery:
            spoken = with_speakers(turn) if policy.speaker_prefixes else turn
            query = RecallQuery.of(spoken, budget, shown, embeds=embeds)
            return query.without(cut, turn) if cut else query

        if self._running >= _A_SECOND * self._options.recall_deadline + 1 and time.monotonic() < self._wary_until:
            return Recall(failed={"recall": "overloaded"})
        deadline = Deadline(self._options.recall_deadline)
        self._running += 1
        try:
            with urgent():
                _, policy = await self._policies.for_chat(scope.tenant, turn.policy)
            if not (query := await deadline.part("request", 0.8, run_by_size(size_of(turn), read))):
                return Recall(failed=deadline.failed)
            deadline.timings.clear()
            with urgent():
                found = await self._recall(scope, query, policy, deadline)
        finally:
            self._running -= 1
        if "timeout" in found.failed.values():
            self._wary_until = time.monotonic() + _WARY_FOR
        return found

    async def search(self, scope: Scope, text: str, wanted: Filter, limit: int) -> list[Hit]:
        if not (snapshot := await self._loader.fresh(scope, _SEARCH_PATIENCE)):
            return []
        terms = await run_in_background(partial(terms_of, Turn(text), (), self._clock.now()), HEAD_START)
        meaning = await self.embed(terms, Deadline(_SEARCH_PATIENCE))
        store = ScopeStore.named(self._loader.database, scope)
        is_private = await self.privacy_of(snapshot)
        return await store.read_long(lambda tx: hits_for(tx, snapshot, terms, meaning, wanted, is_private, limit))

    async def privacy_of(self, snapshot: Snapshot) -> IsPrivate:
        """Tells which of its items recall takes for private."""
        scaling = (
            self._vectorizer.scale(language("en")) if self._vectorizer and not self._fit.directions else _nothing()
        )
        scale = await Deadline(self._options.recall_deadline).part("embedder", 1, scaling)
        fit = fit_for(scale) if scale else self._fit
        return lambda item: private_item(item, snapshot, fit) > harmless_up_to(item)

    async def _recall(self, scope: Scope, query: RecallQuery, policy: Policy, deadline: Deadline) -> Recall:
        # Embedding takes longest, so it starts before the store is asked, if an earlier index can name the speakers.
        guess = self._indexes.last_seen(scope)
        early = await deadline.part("request", 1, self._begin(query, guess.speakers, UTC, deadline)) if guess else None
        others, found = others_for(scope, query.turn, policy), None
        looking = self._loader.situation(scope, self._options.recall_deadline / 2, query, others)
        situation = await deadline.part("store", 0.8, looking) or Situation()
        loaded = {} if situation.settings.paused else await self._loader.snapshots(scope, situation, deadline)
        if situation.ticket is not None and set(query.turn.shared) - {s.space for s in situation.others if s.is_shared}:
            deadline.failed["shared"] = "unknown"
        if loaded:
            speakers = next((snapshot.speakers for each, snapshot in loaded.items() if not each.is_shared), ("",))
            early = early if guess and guess.speakers == speakers and not situation.settings.timezone else None
            making = self._block(loaded, query, situation, policy, deadline, speakers, early)
            found = await deadline.part("recall", 1, making)
        return replace(
            found or Recall(),
            paused=situation.settings.paused,
            failed={**deadline.failed, **(found.failed if found else {})},
            timings=dict(deadline.timings),
            ticket=self._tickets.last if situation.ticket is None else situation.ticket,
        )

    def embed(self, terms: SearchTerms, deadline: Deadline, fit: Fit | None = None) -> Embedding:
        """By default with the embedder's own `fit`."""
        return asyncio.ensure_future(self._meaning(terms, self._vectors(terms.texts, deadline), deadline, fit))

    async def candidates(
        self, snapshot: Snapshot, terms: SearchTerms, deadline: Deadline, embedded: Embedding
    ) -> Candidates:
        wanted = self._options.components

        async def sharpened() -> Meaning | None:
            # Others wait for it too, so a part that runs out of time must not cancel it.
            meaning = await asyncio.shield(embedded)
            return meaning and self._fit.sharpened(meaning)

        async def from_persona() -> persona.PersonaMatches:
            return await self._run(persona.recall, snapshot, terms, await sharpened())

        async def from_working() -> working.TopicMatches | None:
            meaning = await sharpened()
            return await self._run(working.recall, snapshot, meaning, self._indexes.vectors) if meaning else None

        async def from_episodic() -> episodic.EpisodeMatches:
            return await self._run(episodic.recall, snapshot, terms)

        def part(name: str, work: Callable[[], Awaitable[T]]) -> Awaitable[T | None]:
            return deadline.part(name, 0.9, work()) if name in wanted else _nothing()

        parts = part("persona", from_persona), part("working", from_working), part("episodic", from_episodic)
        found, meaning = await asyncio.gather(*parts), await embedded
        return Candidates(self._fit, meaning, *found)

    def _vectors(self, texts: Collection[str], deadline: Deadline) -> Vectors:
        if not texts or not self._vectorizer or not self._options.components - {"episodic"}:
            return asyncio.ensure_future(_nothing())
        return asyncio.ensure_future(deadline.part("embedder", 0.8, self._vectorizer.vectors(list(texts), query=True)))

    async def _meaning(
        self, terms: SearchTerms, embedded: Vectors, deadline: Deadline, fit: Fit | None = None
    ) -> Meaning | None:
        if (vectors := await asyncio.shield(embedded)) is None or not self._vectorizer:
            return None
        if not (scale := await deadline.part("embedder", 0.8, self._vectorizer.scale(terms.language))):
            return None
        self._fit = fit or fit_for(scale)
        if self._fit.multilingual:
            scale = replace(scale, least_trust=1)
        elif scale.trust < _KNOWN and should_log("unknown language"):
            log.warning(
                "Users write in a language that the embedder hardly knows. The default one would find paraphrases."
            )
        weights = np.fromiter(terms.texts.values(), np.float32)
        return Meaning(unit(weights @ vectors[: len(weights)]), scale)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _begin(
        self, query: RecallQuery, speakers: Sequence[str], zone: tzinfo, deadline: Deadline
    ) -> tuple[SearchTerms, Vectors]:
        wording = await _in_a_hurry(partial(wording_of, query.turn, speakers))
        if self._vectorizer and not query.embeds:
            deadline.failed["embedder"] = "overloaded"
        vectors = self._vectors(wording.texts if query.embeds else (), deadline)
        await asyncio.sleep(_TO_WAKE if self._vectorizer and query.embeds else 0)
        terms = await _in_a_hurry(partial(terms_of, query.turn, speakers, self._clock.now(), zone, wording))
        return terms, vectors

    async def _block(
        self,
        loaded: Mapping[Scope, Snapshot],
        query: RecallQuery,
        situation: Situation,
        policy: Policy,
        deadline: Deadline,
        speakers: Sequence[str],
        early: tuple[SearchTerms, Vectors] | None,
    ) -> Recall:
        """The terms are made for `speakers`: those of the first of the user's memories."""

        def meaning_of(terms: SearchTerms) -> Embedding:
            return asyncio.ensure_future(self._meaning(terms, vectors, deadline))

        async def read(snapshot: Snapshot, terms: SearchTerms) -> Reading:
            named = [
                snapshot.speakers.index(name) for at in terms.speakers if (name := speakers[at]) in snapshot.speakers
            ]
            terms = replace(terms, speakers=named)
            candidates = await self.candidates(snapshot, terms, deadline, meaning_of(terms))
            return await self._run(Reading.of, snapshot, terms, candidates)

        async def by_itself() -> SearchTerms | None:
            """The turn before may be about something else, and would then drown what the request asks."""
            bare = replace(query.turn, history=())
            alone = await _in_a_hurry(partial(terms_of, bare, speakers, terms.now, situation.settings.zone))
            meaning = await meaning_of(alone)
            return alone if makes_sense_alone(alone, Candidates(self._fit, meaning)) else None

        async def from_shared(search: SharedSearch) -> SharedMatches:
            meaning = await meaning_of(search.terms)
            match = partial(search.matches, meaning and self._fit.sharpened(meaning))
            return (
                await self._on_a_thread(match) if sum(len(each.items) for _, each in shared) > _FEW_SHARED else match()
            )

        terms, vectors = early or await self._begin(query, speakers, situation.settings.zone, deadline)
        if len(terms.texts) > 1 and query.cut and asks_back(query.turn.text, terms):
            terms = await by_itself() or terms  # In one long conversation, the turn before always finds a match.
        shared = [(each.space, snapshot) for each, snapshot in loaded.items() if each.is_shared]
        search = SharedSearch(shared, terms)
        is_follow_up, sources, matches = len(terms.texts) > 1, [], SharedMatches()
        for snapshot in (snapshot for each, snapshot in loaded.items() if not each.is_shared):
            reading = await read(snapshot, terms)
            if is_follow_up and reading.need < _PLAIN_NEED and (alone := await by_itself()):
                reading = max(reading, await read(snapshot, alone), key=attrgetter("need"))
            hidden = (
                situation.hidden if policy.fiction or not snapshot.fiction else snapshot.fiction.union(situation.hidden)
            )
            sources.append(Source(snapshot, reading, hidden))
        if shared:
            if is_follow_up and (alone := await by_itself()):
                matches = await from_shared(SharedSearch(shared, alone))
            matches = matches if matches.nearest else await from_shared(search)
        write = partial(assemble, sources, matches, query, terms.today)
        is_small = len(query.visible) <= SMALL and all(self._is_small(source.snapshot) for source in sources)
        return write() if is_small else await self._on_a_thread(write)

    def _is_small(self, snapshot: Snapshot) -> bool:
        return len(snapshot.passages) + len(snapshot.items) <= min(_FEW_ROWS, self._options.exact_search_limit)

    async def _run(self, work: Callable[[Snapshot, *Arguments], T], snapshot: Snapshot, *arguments: *Arguments) -> T:
        """Threads pass the interpreter's lock to and fro at every array, which makes short work half as long again."""
        if self._is_small(snapshot):
            return work(snapshot, *arguments)
        return await self._on_a_thread(work, snapshot, *arguments)

    async def _on_a_thread(self, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)


async def _in_a_hurry(read: Callable[[], T]) -> T:
    """On the event loop, unless a pattern is slow. A thread would hold up the embedder by more than this takes."""
    try:
        with hurried():
            return read()
    except PatternTimeout:
        return await run_in_background(read, HEAD_START)


async def _nothing() -> None:
    return None
