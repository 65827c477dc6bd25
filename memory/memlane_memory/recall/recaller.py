"""Runs the three memories side by side under one deadline. Each part fails open by itself."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import partial
from typing import TypeVar

import numpy as np

from memlane_memory.embedding.vectorizer import Vectorizer, unit
from memlane_memory.errors import PatternTimeout, should_log
from memlane_memory.index.indexes import Indexes
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.manage.listings import IsPrivate
from memlane_memory.manage.search import hits_for
from memlane_memory.memories import episodic, working
from memlane_memory.memories.matcher import Meaning
from memlane_memory.memories.persona import search as persona
from memlane_memory.memories.terms import SearchTerms, terms_of, wording_of
from memlane_memory.priority import HEAD_START, SMALL, run_by_size, run_in_background, urgent
from memlane_memory.protocols import Clock, Floats
from memlane_memory.recall.assembly import assemble
from memlane_memory.recall.cut_turns import asks_back
from memlane_memory.recall.fit import Fit, fit_for, scale_for
from memlane_memory.recall.fixes import fix_block
from memlane_memory.recall.loader import Deadline, Loader, Situation, others_for
from memlane_memory.recall.matches import Matches
from memlane_memory.recall.privacy.risks import LIKELY, Privacy
from memlane_memory.recall.query import RecallQuery
from memlane_memory.recall.ranker import Ranking, rank
from memlane_memory.recall.selection import Source
from memlane_memory.recall.shared import SharedMatches, SharedSearch
from memlane_memory.store.policies import Policies
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.tickets import Tickets
from memlane_memory.text.language import language
from memlane_memory.text.patterns import hurried
from memlane_memory.values.chats import Recall, Scope, Turn, size_of
from memlane_memory.values.options import Options
from memlane_memory.values.policy import Policy
from memlane_memory.values.views import Filter, Hit

log = logging.getLogger("memlane")

T = TypeVar("T")

_KNOWN_LANGUAGE = 0.7
"""With less trust in a scale than this, a warning says that the embedder hardly knows the language."""
_SEARCH_PATIENCE = 5
"""The seconds that a search waits for indexing, and then for its vector."""
_KEYWORDS = 2
"""A search with up to so many clue words is compared by its subject alone. A longer one does better as it is."""
_FEW_ROWS = 6000
"""So many passages and items are searched in a few milliseconds."""
_FEW_SHARED = 20_000
"""Up to so many items of shared memories are searched on the event loop."""
_FOR_THE_TURN_BEFORE = 3
"""How much more the vector of the turn before counts when the request is only "and why?" or the like."""
_PLAIN_NEED = 0.97
"""A follow-up that is so likely to need memory is not ranked a second time without the turn before."""


@dataclass(frozen=True)
class _Request:
    """A request whose terms are known, and whose vectors are on their way."""

    terms: SearchTerms
    vectors: Awaitable[Floats | None]
    """A vector for each of the terms' texts: the request and, for a follow-up, the turn before."""
    speakers: Sequence[str]
    """The names that the terms were made for."""
    deadline: Deadline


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
        self._loader = loader
        self._indexes = indexes
        self._vectorizer = vectorizer
        self._tickets = tickets
        self._policies = policies
        self._clock = clock
        self._options = options
        self._threads = ThreadPoolExecutor(2, "memlane-recall")
        self._fit: Fit | None = None
        """The embedder's fit, once it has answered. Stored vectors can then be read even when it does not answer."""

    async def recall(self, scope: Scope, turn: Turn, make_query: Callable[[Policy], RecallQuery]) -> Recall:
        """Returns the block for a turn, within the deadline. Making the query counts toward that."""
        deadline = Deadline(self._options.recall_deadline)
        with urgent():
            _, policy = await self._policies.for_chat(scope.tenant, turn.policy)

        making_query = run_by_size(size_of(turn), partial(make_query, policy))
        query = await deadline.part("request", 0.8, making_query)
        if not query:
            return Recall(failed=deadline.failed)

        deadline.timings.clear()
        with urgent():
            return await self._recall(scope, query, policy, deadline)

    async def fix(self, scope: Scope, project: str, results: Sequence[str], budget: int) -> Recall:
        """Returns a block on what worked when a tool last failed as in these results, within the deadline."""
        deadline = Deadline(self._options.recall_deadline)
        loading = self._loader.situation(scope, self._options.recall_deadline / 4)
        situation = await deadline.part("store", 0.8, loading) or Situation()
        if situation.settings.paused:
            return Recall()

        snapshot = (await self._loader.snapshots(scope, situation, deadline)).get(scope)
        if not snapshot:
            return Recall()
        work = partial(fix_block, snapshot, project, results, budget, self._clock.now())
        return await deadline.part("recall", 1, self._run(work, is_small=False)) or Recall()

    async def search(self, scope: Scope, text: str, wanted: Filter, limit: int) -> list[Hit]:
        snapshot = await self._loader.fresh(scope, _SEARCH_PATIENCE)
        if not snapshot:
            return []

        terms = await run_in_background(partial(terms_of, Turn(text), (), self._clock.now()), HEAD_START)
        deadline = Deadline(_SEARCH_PATIENCE)
        vectors = self._vectors(list(terms.texts), deadline)
        meaning = await self._meaning(_Request(terms, vectors, (), deadline))
        if meaning and self._vectorizer and len(terms.exact) <= _KEYWORDS:
            subjects = self._vectorizer.subjects(meaning.scale)
            meaning = Meaning(subjects.of(meaning.vector), subjects.scale)

        store = ScopeStore.named(self._loader.database, scope)
        is_private = await self.privacy_of(snapshot)
        return await store.read_long(lambda tx: hits_for(tx, snapshot, terms, meaning, wanted, is_private, limit))

    async def privacy_of(self, snapshot: Snapshot) -> IsPrivate:
        """Returns a test of whether recall takes one of the snapshot's items for private."""
        fit = await self._known_fit(Deadline(self._options.recall_deadline))
        privacy = Privacy.of(snapshot, fit)
        return lambda item: privacy.of_item(item) > LIKELY

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _recall(self, scope: Scope, query: RecallQuery, policy: Policy, deadline: Deadline) -> Recall:
        others = others_for(scope, query.turn, policy)
        loading = self._loader.situation(scope, self._options.recall_deadline / 2, query, others)
        situation = await deadline.part("store", 0.8, loading) or Situation()
        snapshots = {}
        if not situation.settings.paused:
            snapshots = await self._loader.snapshots(scope, situation, deadline)

        # Without a ticket the store was not read, and nothing is known of which shared memories exist.
        known_shared = {other.space for other in situation.others if other.is_shared}
        if situation.ticket is not None and not known_shared.issuperset(query.turn.shared):
            deadline.failed["shared"] = "unknown"

        recall = Recall()
        if snapshots:
            making_block = self._block(snapshots, query, situation, policy, deadline)
            recall = await deadline.part("recall", 1, making_block) or recall
        return replace(
            recall,
            paused=situation.settings.paused,
            failed={**deadline.failed, **recall.failed},
            timings=dict(deadline.timings),
            ticket=self._tickets.last if situation.ticket is None else situation.ticket,
        )

    async def _block(
        self,
        snapshots: Mapping[Scope, Snapshot],
        query: RecallQuery,
        situation: Situation,
        policy: Policy,
        deadline: Deadline,
    ) -> Recall:
        """Ranks each of the user's spaces, searches the shared memories, and assembles the block."""
        spaces = [snapshot for scope, snapshot in snapshots.items() if not scope.is_shared]
        shared = [(scope.space, snapshot) for scope, snapshot in snapshots.items() if scope.is_shared]
        settings = situation.settings
        speakers = spaces[0].speakers if spaces else ("",)

        request = await self._begin(query, speakers, settings.zone, deadline)
        request, alone = await self._readings(request, query, settings.zone)

        project = policy.project_for(query.turn.project)
        conversation_id = situation.state.conversation_id if situation.state else None
        sources = []
        for snapshot in spaces:
            ranking = await self._ranking(snapshot, request)
            if alone and _need_of(ranking) < _PLAIN_NEED:
                ranking_alone = await self._ranking(snapshot, alone)
                ranking = max(ranking, ranking_alone, key=_need_of)

            hidden = situation.hidden
            if snapshot.fiction and not policy.fiction:
                hidden = snapshot.fiction.union(hidden)
            privacy = Privacy.of(snapshot, ranking.matches.fit, settings.undistilled)
            sources.append(Source(ranking, privacy, hidden, policy.fiction, project, conversation_id))

        shared_matches = SharedMatches()
        if alone:
            shared_matches = await self._shared(shared, alone)
        if not shared_matches.nearest:
            shared_matches = await self._shared(shared, request)

        is_small = len(query.visible) <= SMALL and all(map(self._is_small, spaces))
        work = partial(assemble, sources, shared_matches, query, request.terms.today)
        return await self._run(work, is_small=is_small)

    async def _begin(self, query: RecallQuery, speakers: Sequence[str], zone: tzinfo, deadline: Deadline) -> _Request:
        """Starts to embed the request, and reads its search terms meanwhile.

        It does not start before the store has answered: on two cores, that read would wait for the embedder's core.
        """
        wording = await _read_in_a_hurry(partial(wording_of, query.turn, speakers))
        if self._vectorizer and not query.embeds:
            deadline.failed["embedder"] = "overloaded"

        texts = list(wording.texts) if query.embeds and query.has_words else []
        vectors = self._vectors(texts, deadline)
        await asyncio.sleep(0)  # The task hands the texts to the embedder's thread.

        terms = await _read_in_a_hurry(partial(terms_of, query.turn, speakers, self._clock.now(), zone, wording))
        return _Request(terms, vectors, speakers, deadline)

    async def _readings(self, request: _Request, query: RecallQuery, zone: tzinfo) -> tuple[_Request, _Request | None]:
        """Returns the request with the turn before, and also by itself if it makes sense so.

        The turn before may be about something else, and would then drown what the request asks.
        """
        if len(request.terms.texts) == 1:
            return request, None

        bare = replace(query.turn, history=())
        terms = await _read_in_a_hurry(partial(terms_of, bare, request.speakers, request.terms.now, zone))
        alone = replace(request, terms=terms)
        meaning = await self._meaning(alone)
        matches = Matches(terms, self._fit or fit_for(None), meaning)

        if matches.has("follow_up"):
            text, earlier_text = request.terms.texts
            earlier_weight = _FOR_THE_TURN_BEFORE * request.terms.texts[earlier_text]
            reweighted = replace(request.terms, texts={text: 1.0, earlier_text: earlier_weight})
            return replace(request, terms=reweighted), None
        if not matches.stands_alone:
            return request, None
        if query.cut and asks_back(query.turn.text, request.terms):
            return alone, None  # In one long conversation, the turn before always finds a match.
        return request, alone

    async def _ranking(self, snapshot: Snapshot, request: _Request) -> Ranking:
        """Searches one snapshot's three memories side by side, and ranks what they find."""
        # Each snapshot numbers its speakers in its own way.
        named = (request.speakers[place] for place in request.terms.speakers)
        places = [snapshot.speakers.index(name) for name in named if name in snapshot.speakers]
        terms = replace(request.terms, speakers=places)
        run = partial(self._run, is_small=self._is_small(snapshot))
        embedded = asyncio.ensure_future(self._meaning(request))

        # Both wait for the one vector, so a part that runs out of time must not cancel it.
        async def from_persona() -> persona.PersonaMatches:
            meaning = await asyncio.shield(embedded)
            return await run(partial(persona.recall, snapshot, terms, meaning))

        async def from_working() -> working.TopicMatches | None:
            meaning = await asyncio.shield(embedded)
            if not meaning:
                return None
            return await run(partial(working.recall, snapshot, meaning, self._indexes.vectors))

        async def from_episodic() -> episodic.EpisodeMatches:
            return await run(partial(episodic.recall, snapshot, terms))

        async def part(name: str, search: Callable[[], Awaitable[T]]) -> T | None:
            if name not in self._options.components:
                return None
            return await request.deadline.part(name, 0.9, search())

        persona_matches, topics, episodes = await asyncio.gather(
            part("persona", from_persona), part("working", from_working), part("episodic", from_episodic)
        )
        meaning = await embedded
        matches = Matches(terms, self._fit or fit_for(None), meaning, persona_matches, topics, episodes)
        return await run(partial(rank, snapshot, matches))

    async def _shared(self, shared: Sequence[tuple[str, Snapshot]], request: _Request) -> SharedMatches:
        if not shared:
            return SharedMatches()
        search = SharedSearch(shared, request.terms)
        meaning = await self._meaning(request)
        is_small = sum(len(snapshot.items) for _, snapshot in shared) <= _FEW_SHARED
        return await self._run(partial(search.matches, meaning), is_small=is_small)

    def _vectors(self, texts: Sequence[str], deadline: Deadline) -> asyncio.Future[Floats | None]:
        """Starts to embed the texts, and returns the future of their vectors."""

        async def embed() -> Floats | None:
            # Episodic memory alone is searched by words.
            needs_vectors = bool(self._options.components - {"episodic"})
            if not texts or not self._vectorizer or not needs_vectors:
                return None
            return await deadline.part("embedder", 0.8, self._vectorizer.vectors(texts, query=True))

        return asyncio.ensure_future(embed())

    async def _meaning(self, request: _Request) -> Meaning | None:
        """Returns the weighted mean of the request's vectors with its scale, or None if the embedder gave none."""
        vectors = await asyncio.shield(request.vectors)
        if not self._vectorizer:
            return None
        if vectors is None:
            # Privacy can still be read from the stored vectors, if the embedder was measured at start-up.
            self._fit = self._fit or self._measured_fit()
            return None

        scale = await request.deadline.part("embedder", 0.8, scale_for(self._vectorizer, request.terms.language))
        if not scale:
            return None
        self._fit = fit_for(scale)
        if scale.trust < _KNOWN_LANGUAGE and should_log("unknown language"):
            log.warning(
                "Users write in a language that the embedder hardly knows. The default one would find paraphrases."
            )

        weights = np.fromiter(request.terms.texts.values(), np.float32)
        return Meaning(unit(weights @ vectors[: len(weights)]), scale)

    def _measured_fit(self) -> Fit | None:
        scale = self._vectorizer.any_scale if self._vectorizer else None
        return fit_for(scale) if scale else None

    async def _known_fit(self, deadline: Deadline) -> Fit:
        """Returns the embedder's fit, and asks the embedder for its scale if the fit is not known yet."""
        if self._fit:
            return self._fit
        if not self._vectorizer:
            return fit_for(None)
        scale = await deadline.part("embedder", 1, self._vectorizer.scale(language("en")))
        return fit_for(scale)

    def _is_small(self, snapshot: Snapshot) -> bool:
        return len(snapshot.passages) + len(snapshot.items) <= min(_FEW_ROWS, self._options.exact_search_limit)

    async def _run(self, work: Callable[[], T], *, is_small: bool) -> T:
        """Runs small work at once, and other work on a thread.

        On a thread, small work would wait for the interpreter's lock at every array.
        """
        if is_small:
            return work()
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)


def _need_of(ranking: Ranking) -> float:
    """Returns the chance that the request needs memory, which is certain if it asks for a digest."""
    if ranking.matches.asks_last_time or ranking.matches.has("overview"):
        return 1
    return ranking.need


async def _read_in_a_hurry(read: Callable[[], T]) -> T:
    """Reads on the event loop, unless a pattern is slow. A thread would hold up the embedder for longer."""
    try:
        with hurried():
            return read()
    except PatternTimeout:
        return await run_in_background(read, HEAD_START)
