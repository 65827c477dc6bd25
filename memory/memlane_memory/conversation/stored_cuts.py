"""The store's part in a window: where a history was last cut, and storing the turns that a new cut leaves out."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from functools import partial
from itertools import takewhile
from typing import TypeVar

from sqlalchemy import Connection

from memlane_memory.conversation.alignment import Match, align
from memlane_memory.conversation.marks import BarredWords
from memlane_memory.conversation.transcript import Transcript, reply_hash
from memlane_memory.errors import ErasedMeanwhile
from memlane_memory.learn.chat_models import ChatModels
from memlane_memory.learn.importer import queue_distils
from memlane_memory.priority import HEAD_START, run_in_background
from memlane_memory.protocols import ChatModel, Clock
from memlane_memory.queue import jobs
from memlane_memory.queue.worker import Worker
from memlane_memory.recall import block
from memlane_memory.store import cuts, messages, policies, schema, scopes, summaries, tombstones, turns, user_settings
from memlane_memory.store.chat_log import ChatLog
from memlane_memory.store.cuts import Cut
from memlane_memory.store.database import Database
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.policies import Named
from memlane_memory.store.scopes import ScopeTransaction, by_weight
from memlane_memory.store.summaries import Summary
from memlane_memory.text.dates import utc_offset
from memlane_memory.text.lengths import MAX_ID_LENGTH
from memlane_memory.values.chats import Scope, digest, words_hash
from memlane_memory.values.options import Options
from memlane_memory.values.views import UserSettings

T = TypeVar("T")

_MOST_SUMMARIES = 8
_LONGEST_MATCHING = 30
"""Seconds. Matching grows with the history and with the user's memory."""
_TURNS_AT_ONCE = 24
_CHARACTERS_AT_ONCE = 24_000
_A_MOMENT = 0.001


@dataclass(frozen=True)
class LastCut:
    settings: UserSettings
    ticket: int
    cut: Cut
    """The history's latest, or one that cuts nothing."""
    summary_came: bool = False
    """Whether the cut turns had no summary then, and have one now."""


@dataclass(frozen=True)
class _Unseen:
    """An earlier turn, with those of its messages that are yet to be stored."""

    match: Match
    said: Sequence[StoredMessage]


@dataclass(frozen=True, kw_only=True)
class StoredCuts:
    """Its calls raise TimeoutError if the store does not answer within the recall deadline."""

    database: Database
    chat_log: ChatLog
    models: ChatModels
    worker: Worker
    clock: Clock
    options: Options

    async def last(
        self, scope: Scope, transcript: Transcript, key_at: Callable[[int, int], str | None], summary_room: int
    ) -> LastCut:
        def read(connection: Connection) -> LastCut:
            settings = user_settings.find(connection, scope.tenant, scope.user)
            ticket = tombstones.ticket(connection)
            tx = scopes.find(connection, scope)
            cut = cuts.latest(tx, key_at) if tx else None
            if not tx or not cut:
                return LastCut(settings, ticket, Cut())
            return LastCut(settings, ticket, cut, not cut.summary and bool(_summary(tx, transcript, cut, summary_room)))

        async with asyncio.timeout(self.options.recall_deadline):
            return await self.database.read(read)

    async def keep(self, scope: Scope, transcript: Transcript, cut: Cut, summary_room: int) -> Cut:
        """Stores the cut, and returns it with the summary that its turns have now, if that fits in so many tokens."""

        def write(connection: Connection) -> Cut:
            tx = scopes.find(connection, scope)
            if not tx:
                return cut
            whole = replace(cut, summary=_summary(tx, transcript, cut, summary_room))
            cuts.keep(tx, whole, self.clock.now())
            return whole

        return await self._write(write)

    async def store_history(
        self, scope: Scope, transcript: Transcript, last: LastCut, start: int, model: ChatModel | None
    ) -> list[int]:
        """Stores what is unseen, and waits for its index. Returns the conversations of the turns before `start`."""
        policy, matches = await self._matches(scope, transcript, last, list)
        zone = transcript.turn.timezone or last.settings.zone
        batches = await run_in_background(lambda: list(_batches(matches, policy, zone, self.clock.now())), HEAD_START)
        homes = {each.turn.key: each.conversation_id for each in matches}
        home = next((each.row.conversation_id for each in reversed(matches) if each.row), None)
        for batch in batches:
            write = partial(self._store, scope, transcript, last.ticket, policy, model, batch, home)
            scope_id, stored_in = await self._write(write, durable=batch is batches[-1])
            homes |= zip((unseen.match.turn.key for unseen in batch), stored_in, strict=True)
            home = stored_in[-1]
            if model:
                self.models.lend(scope_id, model)
            self.worker.wake("import")
        if batches:
            await self._until_indexed(scope)
        return _in_order(last.cut, [homes[each.turn.key] for each in matches if each.turn.number < start])

    async def find_history(self, scope: Scope, transcript: Transcript, last: LastCut, start: int) -> list[int] | None:
        """Returns the same without storing, or None unless each of those turns is stored or must never be."""

        def conversations(matches: Iterable[Match]) -> list[int] | None:
            found = []
            for match in takewhile(lambda each: each.turn.number < start, matches):
                if match.missing or match.only_read:
                    return None
                found.append(match.conversation_id)
            return _in_order(last.cut, found)

        _, found = await self._matches(scope, transcript, last, conversations)
        return found

    async def _matches(
        self, scope: Scope, transcript: Transcript, last: LastCut, gather: Callable[[Iterable[Match]], T]
    ) -> tuple[Named, T]:
        """Gathers the matches of the turns that the last cut left, and returns that with the policy."""

        def read(connection: Connection) -> tuple[Named, T]:
            name, policy = policies.applying(connection, scope.tenant, transcript.turn.policy)
            alignment = align(connection, scope, transcript.under(policy), self.clock.now())
            return (name, policy), gather(alignment.earlier(policy, last.cut.start, pending_marks))

        pending_marks = self.chat_log.pending_marks
        async with asyncio.timeout(_LONGEST_MATCHING):
            return await self.database.read_long(read)

    def _store(
        self,
        scope: Scope,
        transcript: Transcript,
        ticket: int,
        policy: Named,
        model: ChatModel | None,
        batch: Sequence[_Unseen],
        home: int | None,
        connection: Connection,
    ) -> tuple[int, list[int]]:
        """Returns the scope's id, and each turn's conversation."""
        now = self.clock.now()
        name = transcript.turn.conversation
        tx = tombstones.unless_erased(connection, scope, ticket)
        own = [tombstones.of_conversation(scope, name)] if name else []
        if tombstones.since(connection, ticket, [tombstones.of_any_part(tx.id), *own]):
            raise ErasedMeanwhile("Part of this memory was erased while a history was being stored.")

        barred = BarredWords.of(tx, scope, transcript.under(policy[1]), self.chat_log.pending_marks)
        added, stored_in = _add_turns(tx, [_without(barred, unseen) for unseen in batch], name, home)
        jobs.add(tx, "import", now, list(added))
        if self.options.extraction:
            to = self.models.assignment(model)
            tx.update(schema.messages, list(added), extractor=to.extractor)
            read = [number for number, said in added.items() if said.role in ("user", *policy[1].learn_from)]
            queue_distils(tx, read, now, to, self.options.queue_limit)
        return tx.id, stored_in

    async def _write(self, work: Callable[[Connection], T], *, durable: bool = False) -> T:
        async with asyncio.timeout(self.options.recall_deadline):
            return await self.database.write(work, durable=durable)

    async def _until_indexed(self, scope: Scope) -> None:
        def is_waiting(connection: Connection) -> bool:
            tx = scopes.find(connection, scope)
            return bool(tx and jobs.waiting(tx, "import"))

        with suppress(TimeoutError):
            async with asyncio.timeout(self.options.recall_wait):
                while await self.database.read(is_waiting):
                    await self.worker.progress(0.1)


def _batches(matches: Sequence[Match], policy: Named, zone: tzinfo, now: float) -> Iterator[list[_Unseen]]:
    """Returns the unseen turns in batches. A history has no times, so each turn is dated just before the next."""
    found = []
    moment = now
    for match in reversed(matches):
        moment = match.row.seen_at if match.row else moment - _A_MOMENT
        said = [
            StoredMessage(
                role=each.message.role,
                content=each.text,
                name=(each.message.name or "")[:MAX_ID_LENGTH],
                created_at=moment,
                utc_offset=utc_offset(datetime.fromtimestamp(moment, zone)),
                fingerprint=digest(match.turn.key, match.turn.exchange, each.message.role, each.text),
                policy=policy[0],
                fiction=policy[1].fiction,
            )
            for each in match.missing
        ]
        if said:
            found.append(_Unseen(match, said))
    return by_weight(reversed(found), _characters, _TURNS_AT_ONCE, _CHARACTERS_AT_ONCE)


def _characters(unseen: _Unseen) -> int:
    return sum(len(each.content) for each in unseen.said)


def _without(barred: BarredWords, unseen: _Unseen) -> _Unseen:
    said = []
    for message in unseen.said:
        content = message.content if message.role == "user" else barred.taken_out_of(message.content)
        if content:
            said.append(replace(message, content=content))
    return replace(unseen, said=said)


def _add_turns(
    tx: ScopeTransaction, batch: Sequence[_Unseen], name: str | None, home: int | None
) -> tuple[dict[int, StoredMessage], list[int]]:
    """Returns the new messages by id, and each turn's conversation. `home` is for a turn with no name and no parent."""
    known = messages.known_fingerprints(tx, [each.fingerprint for unseen in batch for each in unseen.said])
    added: dict[int, StoredMessage] = {}
    conversation_ids = []
    for unseen in batch:
        turn = unseen.match.turn
        # Another request with the same history may have come first.
        said = [each for each in unseen.said if each.fingerprint not in known]
        row = unseen.match.row or (None if said else turns.with_key(tx, turn.key))
        if row:
            home = row.conversation_id
            turn_id = row.id
        else:
            parent = turns.with_key(tx, turn.parent_key) if turn.parent_key else None
            if parent:
                home = parent.conversation_id
            elif name or not home:
                home = messages.conversation_named(tx, name)
            turn_id = turns.add(
                tx,
                conversation_id=home,
                parent_id=parent.id if parent else None,
                key=turn.key,
                said=turn.said,
                exchange=turn.exchange,
                replies=[reply_hash(each.content) for each in turn.replies],
                seen_at=unseen.said[0].created_at if unseen.said else 0,
            )
        added |= zip(messages.add(tx, said, home, turn_id), said, strict=True)
        conversation_ids.append(home)
    return added, conversation_ids


def _in_order(before: Cut, conversation_ids: Sequence[int | None]) -> list[int]:
    return list(dict.fromkeys(filter(None, [*before.conversation_ids, *conversation_ids])))


def _summary(tx: ScopeTransaction, transcript: Transcript, cut: Cut, room: int) -> str:
    """Returns the summaries of the conversations that have the cut turns, but none that goes on past this history."""
    latest = cut.conversation_ids[-_MOST_SUMMARIES:]
    found = {each.conversation_id: each for each in summaries.whole(tx, latest)} if latest else {}
    own = [found[each].text for each in latest if each in found and _ends_within(tx, found[each], transcript)]
    return block.write_summary(own, room)


def _ends_within(tx: ScopeTransaction, summary: Summary, transcript: Transcript) -> bool:
    """Whether the last message that a summary covers is in this conversation. A fork lacks the other's later turns."""
    name = transcript.turn.conversation
    if name and messages.conversation_id(tx, name) == summary.conversation_id:
        return True
    said = {transcript.said, *(turn.said for turn in transcript.earlier)}
    for message in messages.by_ids(tx, [summary.message_id]):
        turn = turns.by_id(tx, message.turn_id)
        return bool(turn and turn.said in said) or words_hash(message.content) in said
    return False
