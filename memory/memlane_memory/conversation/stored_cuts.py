"""Reads and stores where a history was cut to fit its window, and stores the turns that a new cut leaves out."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection

from memlane_memory.conversation.actions import Answer, steps_of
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
from memlane_memory.values.views import StoredRole, UserSettings

T = TypeVar("T")

_MOST_SUMMARIES = 8
_MATCHING_TIMEOUT = 30
"""In seconds. The time that matching takes grows with the history and with the user's memory."""
_TURNS_AT_ONCE = 24
_CHARACTERS_AT_ONCE = 24_000
_TURN_SPACING = 0.001
"""The seconds between the times that are given to the turns of a history."""


@dataclass(frozen=True)
class LastCut:
    """A history's latest cut, with the user's settings and the ticket that were read beside it."""

    settings: UserSettings
    ticket: int
    cut: Cut
    """It cuts nothing if the history has never been cut."""
    summary_came: bool = False
    """Whether the cut turns had no summary when the cut was made, and have one now."""


@dataclass(frozen=True)
class _Unseen:
    """An earlier turn, with those of its messages that are yet to be stored."""

    match: Match
    missing: Sequence[StoredMessage]


@dataclass(frozen=True, kw_only=True)
class StoredCuts:
    """The store's part in a window. Calls raise TimeoutError if it does not answer within the recall deadline."""

    database: Database
    chat_log: ChatLog
    models: ChatModels
    worker: Worker
    clock: Clock
    options: Options

    async def last(
        self, scope: Scope, transcript: Transcript, key_at: Callable[[int, int], str | None], summary_room: int
    ) -> LastCut:
        """Returns the latest cut that was made for this history. `key_at` is `Window.key_at`."""

        def read(connection: Connection) -> LastCut:
            settings = user_settings.find(connection, scope.tenant, scope.user)
            ticket = tombstones.ticket(connection)
            tx = scopes.find(connection, scope)
            cut = cuts.latest(tx, key_at) if tx else None
            if not tx or not cut:
                return LastCut(settings, ticket, Cut())

            summary_came = not cut.summary and bool(_summary(tx, transcript, cut, summary_room))
            return LastCut(settings, ticket, cut, summary_came)

        async with asyncio.timeout(self.options.recall_deadline):
            return await self.database.read(read)

    async def keep(self, scope: Scope, transcript: Transcript, cut: Cut, summary_room: int) -> Cut:
        """Stores the cut, and returns it with the summary that its turns have now, if that fits in `summary_room`."""

        def write(connection: Connection) -> Cut:
            tx = scopes.find(connection, scope)
            if not tx:
                return cut
            summarised = replace(cut, summary=_summary(tx, transcript, cut, summary_room))
            cuts.keep(tx, summarised, self.clock.now())
            return summarised

        return await self._write(write)

    async def store_history(
        self, scope: Scope, transcript: Transcript, last: LastCut, start: int, model: ChatModel | None
    ) -> list[int]:
        """Stores the turns that the store lacks, and waits until they are indexed.

        Returns the ids of the conversations that hold the turns before `start`.
        """
        named_policy, matches = await self._matches(scope, transcript, last, list)
        zone = transcript.turn.timezone or last.settings.zone
        batches = await run_in_background(
            lambda: list(_batches(transcript, matches, named_policy, zone, self.clock.now())), HEAD_START
        )

        conversation_by_key = {match.turn.key: match.conversation_id for match in matches}
        conversation_id = next((match.row.conversation_id for match in reversed(matches) if match.row), None)
        for batch in batches:
            write = partial(self._store, scope, transcript, last.ticket, named_policy, model, batch, conversation_id)
            scope_id, stored_in = await self._write(write, durable=batch is batches[-1])
            keys = [unseen.match.turn.key for unseen in batch]
            conversation_by_key.update(zip(keys, stored_in, strict=True))
            conversation_id = stored_in[-1]
            if model:
                self.models.lend(scope_id, model)
            self.worker.wake("import")
        if batches:
            await self._until_indexed(scope)

        conversation_ids = [conversation_by_key[match.turn.key] for match in matches if match.turn.number < start]
        return _distinct_conversations(last.cut, conversation_ids)

    async def find_history(self, scope: Scope, transcript: Transcript, last: LastCut, start: int) -> list[int] | None:
        """Returns the ids of the conversations that hold the turns before `start`, and stores nothing.

        Returns None unless each of those turns either is stored or must never be.
        """

        def conversations(matches: Iterable[Match]) -> list[int] | None:
            ids = []
            for match in matches:
                if match.turn.number >= start:
                    break
                if match.missing or match.only_read:
                    return None
                ids.append(match.conversation_id)
            return _distinct_conversations(last.cut, ids)

        _, conversation_ids = await self._matches(scope, transcript, last, conversations)
        return conversation_ids

    async def _matches(
        self, scope: Scope, transcript: Transcript, last: LastCut, gather: Callable[[Iterable[Match]], T]
    ) -> tuple[Named, T]:
        """Returns the policy, and what `gather` makes of the matches of the turns that the last cut kept."""
        pending_marks = self.chat_log.pending_marks

        def read(connection: Connection) -> tuple[Named, T]:
            name, policy = policies.applying(connection, scope.tenant, transcript.turn.policy)
            alignment = align(connection, scope, transcript.under(policy), self.clock.now())
            matches = alignment.earlier(policy, last.cut.start, pending_marks)
            return (name, policy), gather(matches)

        async with asyncio.timeout(_MATCHING_TIMEOUT):
            return await self.database.read_long(read)

    def _store(
        self,
        scope: Scope,
        transcript: Transcript,
        ticket: int,
        named_policy: Named,
        model: ChatModel | None,
        batch: Sequence[_Unseen],
        conversation_id: int | None,
        connection: Connection,
    ) -> tuple[int, list[int]]:
        """Stores one batch of turns with its jobs. Returns the scope's id, and the id of each turn's conversation."""
        now = self.clock.now()
        name = transcript.turn.conversation
        _, policy = named_policy

        tx = tombstones.unless_erased(connection, scope, ticket)
        subjects = [tombstones.of_any_part(tx.id)]
        if name:
            subjects.append(tombstones.of_conversation(scope, name))
        if tombstones.since(connection, ticket, subjects):
            raise ErasedMeanwhile("Part of this memory was erased while a history was being stored.")

        barred = BarredWords.of(tx, scope, transcript.under(policy), self.chat_log.pending_marks)
        cleaned = [_without_barred_words(barred, unseen) for unseen in batch]
        added, stored_in = _add_turns(tx, cleaned, name, conversation_id)

        jobs.add(tx, "import", now, list(added))
        if self.options.extraction:
            assignment = self.models.assignment(model)
            tx.update(schema.messages, list(added), extractor=assignment.extractor)
            roles = ("user", *policy.sources)
            to_distil = [message_id for message_id, message in added.items() if message.role in roles]
            queue_distils(tx, to_distil, now, assignment, self.options.queue_limit)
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


def _batches(
    transcript: Transcript, matches: Sequence[Match], named_policy: Named, zone: tzinfo, now: float
) -> Iterator[list[_Unseen]]:
    """Returns the unseen turns in batches. A history has no times, so each turn is dated just before the next."""
    newest_first = []
    moment = now
    for match in reversed(matches):
        moment = match.row.seen_at if match.row else moment - _TURN_SPACING
        missing = _missing_messages(transcript, match, named_policy, zone, moment)
        if missing:
            newest_first.append(_Unseen(match, missing))
    return by_weight(reversed(newest_first), _characters, _TURNS_AT_ONCE, _CHARACTERS_AT_ONCE)


def _missing_messages(
    transcript: Transcript, match: Match, named_policy: Named, zone: tzinfo, moment: float
) -> list[StoredMessage]:
    """Returns the turn's messages that the store lacks, ready to be stored. A new turn's actions follow the user's."""
    policy_name, policy = named_policy

    def stored(role: StoredRole, text: str, name: str | None = None, *marks: str) -> StoredMessage:
        return StoredMessage(
            role=role,
            content=text,
            name=(name or "")[:MAX_ID_LENGTH],
            created_at=moment,
            utc_offset=utc_offset(datetime.fromtimestamp(moment, zone)),
            fingerprint=digest(match.turn.key, match.turn.exchange, role, text, *marks),
            policy=policy_name,
            fiction=policy.fiction,
            project=policy.project_for(transcript.turn.project),
        )

    said = [stored(missing.message.role, missing.text, missing.message.name) for missing in match.missing]
    roles = [message.role for message in said]
    if match.state == "new" and "user" in roles:
        steps = steps_of(transcript.request.actions_of(match.turn.number), 0, Answer(), policy)
        done = [stored("action", step.written.text, None, str(step.number)) for step in steps if step.written.call]
        after_user = roles.index("user") + 1
        said[after_user:after_user] = done
    return said


def _characters(unseen: _Unseen) -> int:
    return sum(len(message.content) for message in unseen.missing)


def _without_barred_words(barred: BarredWords, unseen: _Unseen) -> _Unseen:
    """Returns the turn without the sentences of its replies that repeat a barred turn."""
    kept = []
    for message in unseen.missing:
        content = message.content
        if message.role != "user":
            content = barred.taken_out_of(content)
        if content:
            kept.append(replace(message, content=content))
    return replace(unseen, missing=kept)


def _add_turns(
    tx: ScopeTransaction, batch: Sequence[_Unseen], name: str | None, conversation_id: int | None
) -> tuple[dict[int, StoredMessage], list[int]]:
    """Stores the turns. Returns the new messages by id, and the id of each turn's conversation.

    A turn with no conversation name and no stored parent goes where the turn before it went. For the first turn, that
    is `conversation_id`.
    """
    fingerprints = [message.fingerprint for unseen in batch for message in unseen.missing]
    known = messages.known_fingerprints(tx, fingerprints)

    added: dict[int, StoredMessage] = {}
    conversation_ids = []
    for unseen in batch:
        turn = unseen.match.turn
        # Another request with the same history may have come first.
        new_messages = [message for message in unseen.missing if message.fingerprint not in known]
        row = unseen.match.row
        if not row and not new_messages:
            row = turns.with_key(tx, turn.key)

        if row:
            conversation_id = row.conversation_id
            turn_id = row.id
        else:
            parent = turns.with_key(tx, turn.parent_key) if turn.parent_key else None
            if parent:
                conversation_id = parent.conversation_id
            elif name or not conversation_id:
                conversation_id = messages.conversation_named(tx, name)
            turn_id = turns.add(
                tx,
                conversation_id=conversation_id,
                parent_id=parent.id if parent else None,
                key=turn.key,
                said=turn.said,
                exchange=turn.exchange,
                replies=[reply_hash(reply.content) for reply in turn.replies],
                seen_at=unseen.missing[0].created_at if unseen.missing else 0,
            )

        message_ids = messages.add(tx, new_messages, conversation_id, turn_id)
        added.update(zip(message_ids, new_messages, strict=True))
        conversation_ids.append(conversation_id)
    return added, conversation_ids


def _distinct_conversations(last_cut: Cut, conversation_ids: Sequence[int | None]) -> list[int]:
    """Returns the last cut's conversation ids followed by these, each only once."""
    ids = [*last_cut.conversation_ids, *conversation_ids]
    return list(dict.fromkeys(filter(None, ids)))


def _summary(tx: ScopeTransaction, transcript: Transcript, cut: Cut, room: int) -> str:
    """Returns the summaries of the conversations that have the cut turns, but none that goes on past this history."""
    latest_ids = cut.conversation_ids[-_MOST_SUMMARIES:]
    stored = summaries.whole(tx, latest_ids) if latest_ids else []
    by_conversation = {summary.conversation_id: summary for summary in stored}

    texts = []
    for conversation_id in latest_ids:
        summary = by_conversation.get(conversation_id)
        if summary and _ends_within(tx, summary, transcript):
            texts.append(summary.text)
    return block.write_summary(texts, room)


def _ends_within(tx: ScopeTransaction, summary: Summary, transcript: Transcript) -> bool:
    """Whether the last message that a summary covers is in this conversation. A fork lacks the other's later turns."""
    name = transcript.turn.conversation
    if name and messages.conversation_id(tx, name) == summary.conversation_id:
        return True

    hashes = {transcript.said, *(turn.said for turn in transcript.earlier)}
    for message in messages.by_ids(tx, [summary.message_id]):
        turn = turns.by_id(tx, message.turn_id)
        return bool(turn and turn.said in hashes) or words_hash(message.content) in hashes
    return False
