"""Plans a request: which earlier blocks are put back, what is recalled for its turn, and where its history is cut."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import Connection

from memlane_memory.conversation.admission import Admission
from memlane_memory.conversation.alignment import Position
from memlane_memory.conversation.marks import off_the_record
from memlane_memory.conversation.plan import PROMPT_SHARE, Limits, Plan
from memlane_memory.conversation.replay import Replayed, earlier_keys, result_keys
from memlane_memory.conversation.request import PER_MESSAGE, Request
from memlane_memory.conversation.stored_cuts import LastCut, StoredCuts
from memlane_memory.conversation.transcript import Prefixes, Transcript
from memlane_memory.conversation.window import NO_CUT, PER_BLOCK, AppliedCut, Window
from memlane_memory.errors import ErasedMeanwhile, StoreError
from memlane_memory.priority import run_by_size
from memlane_memory.recall.query import CutTurns, RecallQuery
from memlane_memory.recall.recaller import Recaller
from memlane_memory.store import blocks, messages, scopes, turns, user_settings
from memlane_memory.store.blocks import Block
from memlane_memory.store.chat_log import ChatLog
from memlane_memory.store.cuts import Cut
from memlane_memory.store.database import Database
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.policies import Policies
from memlane_memory.store.tickets import Tickets
from memlane_memory.text.tokens import count_tokens
from memlane_memory.values.chats import Message, Recall, Scope, digest
from memlane_memory.values.options import Options
from memlane_memory.values.policy import Policy

_BLOCK_SHARE = 1 / 6
"""The share of a model's context that one block may take."""
_CONVERSATION_SHARE = 1 / 3
"""The share of a model's context that all of a conversation's blocks may take."""
_SUMMARY_SHARE = 1 / 8
"""The share of a window that the summary of the cut turns may take."""
_BLOCK_SHARE_OF_A_WINDOW = 3 / 8
_SLOWER_THAN_READING = 10
"""The factor by which a request's size is weighted for counting its tokens, which is slower than reading it."""
_LONGEST_OPENING = 400_000
"""How many characters of an opening message are hashed to choose the holdout."""
_MOST_FIXES = 4
"""How many of one step's results are looked up among the remembered failures."""
_NEEDED = ("request", "store", "recall")
"""Without any one of these parts, nothing of the cut turns can come back."""
_OVERLOADED = Recall(failed={"recall": "overloaded"})


@dataclass(frozen=True)
class _Budget:
    """The most tokens for the new block, and for all of the conversation's blocks."""

    block: int
    conversation: int


class _Skipped(Exception):
    """The request has to go as it came."""

    def __init__(self, reason: str, failed: dict[str, str] | None = None) -> None:
        self.reason = reason
        self.failed = failed or {}


@dataclass(frozen=True, kw_only=True)
class Planner:
    database: Database
    chat_log: ChatLog
    tickets: Tickets
    policies: Policies
    recaller: Recaller
    cuts: StoredCuts
    admission: Admission
    options: Options

    async def prepare(self, scope: Scope, transcript: Transcript, limits: Limits) -> Plan:
        plan = Plan(scope=scope, transcript=transcript, limits=limits)
        if limits.mode in ("off", "read"):
            self._mark(plan, only_read=limits.mode == "read")
        if limits.mode == "off":
            return plan

        try:
            plan = replace(plan, transcript=await self._with_last_turn(scope, transcript))
            plan = await self._planned(plan)
        except _Skipped as skipped:
            sent = None
            if limits.sizes and skipped.reason.startswith("window"):
                sent = limits.sizes.total
            plan = replace(plan, skipped=skipped.reason, failed=skipped.failed, tokens_sent=sent)
            if skipped.reason == "paused":
                self._mark(plan, only_read=False)
        return replace(plan, ticket=await self._ticket(plan))

    async def recall(
        self,
        scope: Scope,
        transcript: Transcript,
        budget: int,
        shown: Recall | None,
        *,
        embeds: bool,
        only_essentials: bool,
    ) -> Recall:
        """Returns a block for a turn by itself, with no replay and no window."""
        async with self.admission.turn() as in_time:
            if not in_time:
                return _OVERLOADED
            return await self._recall(scope, transcript, budget, shown, embeds=embeds, only_essentials=only_essentials)

    def _mark(self, plan: Plan, *, only_read: bool) -> None:
        """Bars the new messages from the store, for when they come again as history."""
        if not plan.limits.only_counts:
            marks = off_the_record(plan.scope, plan.transcript.new_texts, only_read=only_read)
            self.chat_log.keep_marks(marks, at_once=not only_read)

    async def _ticket(self, plan: Plan) -> int:
        if plan.recalled.ticket is not None:
            return plan.recalled.ticket
        if plan.limits.only_counts or not plan.limits.reads_store:
            return self.tickets.last
        return await self.tickets.take()

    async def _with_last_turn(self, scope: Scope, transcript: Transcript) -> Transcript:
        """Returns the transcript with its last turn read from the store, if the provider holds the history."""
        held = transcript.request.at_provider
        if not held:
            return transcript
        stored: list[StoredMessage] = []
        if held.last_key:
            async with asyncio.timeout(self.options.recall_deadline):
                stored = await self.database.read(partial(_messages_of_turn, scope=scope, key=held.last_key))

        last_turn = [
            Message(message.role, message.content, name=message.name or None)
            for message in stored
            if message.role == "user" or message.role == "assistant"
        ]
        if stored and stored[0].project and not transcript.turn.policy:
            # Only a chain's first request may show that it comes from a coding agent.
            transcript = replace(transcript, turn=replace(transcript.turn, policy=stored[0].policy))
        project = stored[0].project if stored else ""
        return await run_by_size(transcript.size, partial(transcript.after, last_turn, project))

    async def _planned(self, plan: Plan) -> Plan:
        limits = plan.limits
        transcript = plan.transcript
        if not limits.reads_store:
            raise _Skipped("store-unavailable")

        is_served = limits.mode in ("on", "read")
        plan = replace(plan, is_held_out=is_served and _is_held_out(plan))
        if transcript.request.users:
            prefixes = await run_by_size(transcript.size, partial(transcript.prefixes, plan.scope))
            window = None
            if limits.sizes and is_served:
                window = Window(transcript, prefixes, limits.sizes, limits.window)
            # A history that must be cut needs memory, so it is not held out.
            if window and not (plan.is_held_out and window.fits_uncut):
                plan = await self._within_window(replace(plan, is_held_out=False), window)
            else:
                plan = await self._with_blocks(plan, prefixes, await self._budget(plan))
        elif transcript.request.entries:
            # The provider keeps the history, and the request has only a tool's result.
            plan = replace(plan, fixes=await self._fixes(plan, Replayed()))

        if not transcript.has_content and not plan.edit:
            raise _Skipped("no-user-text")
        return replace(plan, failed={**plan.recalled.failed, **await self._warnings(plan)})

    async def _warnings(self, plan: Plan) -> dict[str, str]:
        warnings = {}
        if plan.limits.window and plan.transcript.request.at_provider:
            warnings["window"] = "history-at-provider"
        elif (plan.tokens_sent or 0) > plan.limits.window:
            warnings["window"] = "exceeded"

        requested = plan.transcript.turn.policy
        if requested and not await self.policies.exists(plan.scope.tenant, requested):
            warnings["policy"] = "unknown"
        return warnings

    # Blocks

    async def _budget(self, plan: Plan) -> _Budget:
        given = plan.limits.budget
        context = plan.limits.context_tokens
        block = self.options.budget if given is None else given
        if context is None:
            return _Budget(block, max(self.options.conversation_budget, block))

        request = plan.transcript.request
        prompt = await run_by_size(_SLOWER_THAN_READING * request.size, partial(_prompt_tokens, request, context))
        room = context * PROMPT_SHARE - prompt
        cap = max(0, min(self.options.conversation_budget, context * _CONVERSATION_SHARE, room))
        if given is None:
            block = int(min(block, context * _BLOCK_SHARE))
        return _Budget(int(min(block, cap)), int(cap))

    async def _with_blocks(self, plan: Plan, prefixes: Prefixes, budget: _Budget, cut: AppliedCut = NO_CUT) -> Plan:
        async with self.admission.turn() as in_time:
            replayed = await self._replayed(plan, prefixes, cut)
            recalled, replayed = await self._new_block(plan, replayed, budget, cut.cut_turns, in_time=in_time)
        if recalled.paused:
            raise _Skipped("paused")
        if not in_time:
            recalled = replace(recalled, failed=_OVERLOADED.failed)
        fixes = await self._fixes(plan, replayed) if in_time else {}
        return replace(plan, prefixes=prefixes, recalled=recalled, fixes=fixes, replayed=replayed, of_window=cut.edit)

    async def _fixes(self, plan: Plan, replayed: Replayed) -> dict[int, Recall]:
        """Returns what worked before, for each of the latest tool results that has a remembered failure."""
        request = plan.transcript.request
        entries = [entry for entry in request.unanswered_results if entry.place not in replayed.blocks]
        if not entries or plan.limits.mode == "write" or plan.is_held_out:
            return {}
        project = await self._project(plan)
        if not project:
            return {}

        budget = self.options.budget if plan.limits.budget is None else plan.limits.budget
        fixes: dict[int, Recall] = {}
        for entry in entries[-_MOST_FIXES:]:
            errors = [result.text for result in entry.failures[-_MOST_FIXES:]]
            fix = await self.recaller.fix(plan.scope, project, errors, budget) if errors else Recall()
            if fix.block and fix not in fixes.values():
                fixes[entry.place] = fix
        return fixes

    async def _project(self, plan: Plan) -> str:
        """Returns the project that a request works in, or "" unless its policy is one for coding."""
        turn = plan.transcript.turn
        _, policy = await self.policies.for_chat(plan.scope.tenant, turn.policy)
        return policy.project_for(turn.project)

    async def _replayed(self, plan: Plan, prefixes: Prefixes, cut: AppliedCut) -> Replayed:
        request = plan.transcript.request
        since = max(cut.since, request.first_seen)
        by_place = await run_by_size(request.size, partial(earlier_keys, request, prefixes, since))
        if await self._project(plan):
            of_results = await run_by_size(request.size, partial(result_keys, request, prefixes))
            is_sent = (place for place in of_results if place >= since and not cut.edit.leaves_out(place))
            by_place |= {place: [of_results[place]] for place in is_sent}
        keys = [key for place_keys in by_place.values() for key in place_keys]

        def read(connection: Connection) -> dict[str, Block]:
            by_key = blocks.find(connection, keys, plan.limits.granted)
            if by_key and user_settings.find(connection, plan.scope.tenant, plan.scope.user).paused:
                raise _Skipped("paused")
            return by_key

        stored: dict[str, Block] = {}
        if keys:
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(self.options.recall_deadline / 2):
                    # Blocks are always read from the store, which alone knows what has been erased.
                    await self.chat_log.flush_blocks(keys)
                    stored = await self.database.read(read)
        return Replayed.of(request, by_place, stored)

    async def _new_block(
        self, plan: Plan, replayed: Replayed, budget: _Budget, cut: CutTurns | None, *, in_time: bool
    ) -> tuple[Recall, Replayed]:
        """Returns the turn's block, and the earlier blocks that stay beside it."""
        request = plan.transcript.request
        if request.place in replayed.blocks:
            return replayed.split_at(request.place)
        # A block cannot go before thinking that was written without it.
        is_bound = any(entry.thinks and entry.place not in replayed.unthink for entry in request.entries[request.at :])
        wants_one = plan.limits.mode != "write" and plan.transcript.has_content and not request.is_under_way
        is_compacted = request.place < request.first_seen
        if is_bound or is_compacted or not wants_one or not in_time:
            return Recall(), replayed

        held = request.at_provider.shown if request.at_provider else Recall()
        tokens = budget.block
        if held.tokens + tokens > budget.conversation:
            # The provider's chain only grows, so past the cap each block is kept small.
            tokens //= 4
        recall = partial(self._recall, plan.scope, plan.transcript, tokens, only_essentials=plan.is_held_out, cut=cut)
        recalled = await recall(replayed.shown + held)
        if replayed.blocks and replayed.shown.tokens + recalled.tokens > budget.conversation:
            return await recall(None), replayed.restarted(request.place)
        return recalled, replayed

    async def _recall(
        self,
        scope: Scope,
        transcript: Transcript,
        budget: int,
        shown: Recall | None,
        *,
        only_essentials: bool,
        embeds: bool = True,
        cut: CutTurns | None = None,
    ) -> Recall:
        def query(policy: Policy) -> RecallQuery:
            spoken = transcript.under(policy)
            # The history is hashed here, since this may run off the event loop.
            _ = spoken.key, spoken.recent
            recall_query = RecallQuery.of(spoken.turn, Position(scope, spoken), budget, shown)
            may_embed = embeds and not self.admission.has_long_line
            recall_query = replace(recall_query, embeds=may_embed, only_essentials=only_essentials)
            if cut:
                recall_query = recall_query.without(cut, transcript.turn)
            compacted = transcript.request.compacted_turns
            if compacted > (cut.count if cut else 0):
                recall_query = recall_query.seeing_from(compacted, transcript.turn)
            return recall_query

        recalled = await self.recaller.recall(scope, transcript.turn, query)
        if "timeout" in recalled.failed.values():
            self.admission.note_timeout()
        return recalled

    # Windows

    async def _within_window(self, plan: Plan, window: Window) -> Plan:
        try:
            plan = await self._cut_to_fit(plan, window)
        except (StoreError, TimeoutError, ErasedMeanwhile) as error:
            if not window.fits_uncut:
                how = "timeout" if isinstance(error, TimeoutError) else "error"
                raise _Skipped("window-memory-failing", {"store": how}) from error
            plan = await self._filled(plan, window, Cut())
        return replace(plan, tokens_sent=window.tokens(plan.edit))

    async def _cut_to_fit(self, plan: Plan, window: Window) -> Plan:
        """Cuts the history where the last request's was cut, until that no longer fits."""
        if plan.transcript.request.at_provider:
            if not window.fits_uncut:
                raise _Skipped("window-too-small")
            return await self._filled(plan, window, Cut())

        summary_room = int(_SUMMARY_SHARE * window.limit)
        last = await self.cuts.last(plan.scope, plan.transcript, window.key_at, summary_room)
        if last.settings.paused:
            raise _Skipped("paused")

        applied = window.applied(last.cut)
        has_blocks = True
        if window.tokens(applied.edit) <= window.limit and (window.is_mid_turn or not last.summary_came):
            tried = await self._with_blocks(plan, window.prefixes, self._window_budget(plan, last.cut), applied)
            _require_recall(tried, last.cut)
            if window.tokens(tried.edit) <= window.limit:
                return tried
            has_blocks = bool(tried.replayed.blocks)

        cut = await self._next_cut(plan, window, last)
        is_the_same = (cut.start, cut.steps_cut, cut.shortened) == (
            last.cut.start,
            last.cut.steps_cut,
            last.cut.shortened,
        )
        if not has_blocks and is_the_same:
            # A new cut would make no room.
            return await self._filled(plan, window, last.cut)
        if not plan.limits.only_counts:
            without_summary = window.applied(replace(cut, summary=""))
            room = window.limit - window.tokens(without_summary.edit) - PER_BLOCK
            cut = await self.cuts.keep(plan.scope, plan.transcript, cut, min(summary_room, room))
        return await self._filled(plan, window, cut)

    async def _next_cut(self, plan: Plan, window: Window, last: LastCut) -> Cut:
        size = plan.transcript.size
        cut = await run_by_size(size, partial(window.next_cut, last.cut))
        if not cut:
            raise _Skipped("window-too-small")
        if cut.start == last.cut.start or plan.limits.only_counts:
            return cut

        conversation_ids = await self._stored_in(plan, window, last, cut.start)
        if conversation_ids is not None:
            return replace(cut, conversation_ids=conversation_ids)

        # Turns that are not stored could not be recalled, so none may be cut.
        cut = await run_by_size(size, partial(window.next_cut, last.cut, cuts_turns=False))
        if not cut:
            raise _Skipped("window-not-stored")
        return cut

    async def _stored_in(self, plan: Plan, window: Window, last: LastCut, start: int) -> list[int] | None:
        """Returns the conversations that hold the turns before `start`, or None unless all of them are stored."""
        if plan.limits.mode == "read":
            return await self.cuts.find_history(plan.scope, plan.transcript, last, start)
        # What is too far back to be read can have been stored only if the first turn that is read was.
        if window.is_partial and await self.cuts.find_history(plan.scope, plan.transcript, last, 1) is None:
            return None
        return await self.cuts.store_history(plan.scope, plan.transcript, last, start, plan.limits.extractor)

    async def _filled(self, plan: Plan, window: Window, cut: Cut) -> Plan:
        """Returns the plan with this cut, and a block of no more than the room that is left."""
        applied = window.applied(cut)
        budget = self._window_budget(plan, cut)
        room = max(window.limit - window.tokens(applied.edit) - PER_BLOCK, 0)
        budget = replace(budget, block=min(budget.block, room))

        plan = await self._with_blocks(plan, window.prefixes, budget, applied)
        _require_recall(plan, cut)
        return plan if window.tokens(plan.edit) <= window.limit else plan.without_blocks()

    def _window_budget(self, plan: Plan, cut: Cut) -> _Budget:
        block = plan.limits.budget
        if block is None:
            usual = 2 * self.options.budget if cut.start else self.options.budget
            block = min(usual, int(_BLOCK_SHARE_OF_A_WINDOW * plan.limits.window))
        return _Budget(block, max(self.options.conversation_budget, block))


def _require_recall(plan: Plan, cut: Cut) -> None:
    """Gives up a cut whose turns cannot be recalled."""
    failed = plan.recalled.failed
    if cut.start and (any(part in failed for part in _NEEDED) or failed.keys() >= {"episodic", "working"}):
        raise _Skipped("window-memory-failing", dict(failed))


def _prompt_tokens(request: Request, context: int) -> int:
    results = (result.text for entry in request.entries for result in entry.results)
    text = "\n".join([*(entry.text for entry in request.entries), *results])
    # No token is shorter than a byte, so a prompt of few bytes need not be counted.
    is_short = len(text.encode(errors="replace")) < context / 4
    text_tokens = len(text) if is_short else count_tokens(text, context)
    return PER_MESSAGE * len(request.entries) + text_tokens


def _is_held_out(plan: Plan) -> bool:
    """Whether the conversation is in the holdout. It is known by its id, or else by its opening."""
    share = plan.limits.holdout_share
    if not share:
        return False
    turn = plan.transcript.turn
    opening = next((message.content for message in turn.history if message.role == "user"), turn.text)
    identity = turn.conversation or opening.strip()[:_LONGEST_OPENING]
    lot = digest(plan.scope.tenant, plan.scope.user, identity)
    return int(lot[:8], 16) < share * 16**8


def _messages_of_turn(connection: Connection, scope: Scope, key: str) -> list[StoredMessage]:
    tx = scopes.find(connection, scope)
    seen = turns.with_key(tx, key) if tx else None
    return messages.of_turn(tx, seen.id) if tx and seen else []
