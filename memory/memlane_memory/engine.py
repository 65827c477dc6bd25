"""`Memory`: all that a chat needs, and all that the owner of a user's memory needs."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, tzinfo
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

from memlane_memory.admin import Admin
from memlane_memory.conversation.actions import Answer
from memlane_memory.conversation.admission import Admission
from memlane_memory.conversation.plan import Limits, Plan
from memlane_memory.conversation.planner import Planner
from memlane_memory.conversation.recorder import Recorder
from memlane_memory.conversation.request import Reply
from memlane_memory.conversation.spool import Spool
from memlane_memory.conversation.stored_cuts import StoredCuts
from memlane_memory.conversation.transcript import Transcript
from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.erasure import hidden, retention
from memlane_memory.erasure.eraser import Eraser
from memlane_memory.erasure.parts import Target
from memlane_memory.errors import InvalidInput
from memlane_memory.index.indexes import Indexes, vector_index
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.learn import rereader
from memlane_memory.learn.chat_models import ChatModels
from memlane_memory.learn.flusher import Flusher
from memlane_memory.learn.importer import Import
from memlane_memory.learn.meter import Meter
from memlane_memory.lifecycle.lanes import lanes_of
from memlane_memory.lifecycle.maintenance import Maintenance, load_text_tools, warm_embedder
from memlane_memory.manage import erasure_preview, export, listings, lists, projects
from memlane_memory.manage.editor import Editor
from memlane_memory.manage.keyed_items import KeyedItems
from memlane_memory.manage.listings import IsPrivate, item_view
from memlane_memory.manage.receipts import Receipts
from memlane_memory.priority import HEAD_START, run_in_background
from memlane_memory.protocols import ChatModel, Clock, Embedder, SystemClock
from memlane_memory.queue import jobs
from memlane_memory.queue.room import QueueRoom
from memlane_memory.queue.worker import Worker
from memlane_memory.recall.loader import Loader
from memlane_memory.recall.recaller import Recaller
from memlane_memory.store import user_settings
from memlane_memory.store.backend import Node
from memlane_memory.store.chat_log import ChatLog
from memlane_memory.store.codec import Keyring
from memlane_memory.store.costs import ChatCost
from memlane_memory.store.database import Database
from memlane_memory.store.items import Item
from memlane_memory.store.policies import Policies, applying
from memlane_memory.store.receipts import Receipt
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.store.tickets import Tickets
from memlane_memory.values.chats import Conversation, Imported, ImportProgress, Recall, Scope, Status, Turn
from memlane_memory.values.entries import entry_fields
from memlane_memory.values.lists import AgendaEntry, ListView, Rereading, Totals
from memlane_memory.values.operations import AuditEvent
from memlane_memory.values.options import Options
from memlane_memory.values.receipts import ReceiptSummary, ReceiptView
from memlane_memory.values.records import KeyedItem
from memlane_memory.values.views import (
    Change,
    ConversationView,
    Due,
    ErasurePreview,
    Filter,
    Forgotten,
    Hit,
    ItemChanges,
    ItemDetails,
    ItemStatus,
    ItemView,
    MessageView,
    ProjectView,
    SettingsChanges,
    SpeakerView,
    Synced,
    TopicView,
    Triple,
    UserSettings,
)

T = TypeVar("T")


class Memory:
    """Long-term memory of each user, kept in a folder or a database.

    Use it as `async with Memory(folder, embedder=...) as memory`. The background worker runs inside that block.

    Without an embedder, recall rests on clue words. Without a model, the persona holds verbatim statements.
    `database_url` names a PostgreSQL database that several processes can share, or another SQLite file.
    With `master_keys`, all data is encrypted under the first. The others are earlier keys that data may still be under.
    An `actor` is the name under which a call stands in the audit log. A call `as_user` cannot change a locked item,
    or lock one.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        embedder: Embedder | None = None,
        model: ChatModel | None = None,
        clock: Clock | None = None,
        options: Options | None = None,
        database_url: str | None = None,
        master_keys: Sequence[str] = (),
    ) -> None:
        self._options = options = options or Options()
        self._clock = clock = clock or SystemClock()
        self._database = database = Database(Path(folder), database_url, Keyring(master_keys))
        self._vectorizer = vectorizer = Vectorizer(embedder) if embedder else None
        embedder_name = vectorizer.name if vectorizer else ""
        node_id = Node().id
        self._tickets = tickets = Tickets(database, options.recall_deadline / 2)
        policies = Policies(database, clock, options.recall_deadline / 4)
        self._indexes = indexes = Indexes(
            database,
            vector_index(database, Path(folder), embedder_name, options),
            lambda: vectorizer.identity if vectorizer else "",
            options.cache_bytes,
        )

        self._models = models = ChatModels(model, Meter(database, clock, options), clock, options, node_id)
        lanes = lanes_of(models, indexes, vectorizer, clock, options)
        self._worker = worker = Worker(database, clock, lanes, options.retry_delay, node_id)
        self._spool = Spool()
        self._loader = Loader(database, indexes, worker, clock)
        self._chat_log = chat_log = ChatLog(database, clock, options.receipt_limit)
        self._maintenance = Maintenance(
            database=database,
            tickets=tickets,
            models=models,
            worker=worker,
            indexes=indexes,
            clock=clock,
            options=options,
            node_id=node_id,
            vectorizer=vectorizer,
        )

        self._recaller = Recaller(self._loader, indexes, vectorizer, tickets, policies, clock, options)
        self._recorder = Recorder(
            database=database,
            tickets=tickets,
            policies=policies,
            spool=self._spool,
            chat_log=chat_log,
            models=models,
            worker=worker,
            clock=clock,
            options=options,
        )
        self._flusher = Flusher(
            database=database,
            spooled=self._spool.waiting,
            worker=worker,
            models=models,
            loader=self._loader,
            indexes=indexes,
            clock=clock,
        )
        self._planner = Planner(
            database=database,
            chat_log=chat_log,
            tickets=tickets,
            policies=policies,
            recaller=self._recaller,
            cuts=StoredCuts(
                database=database, chat_log=chat_log, models=models, worker=worker, clock=clock, options=options
            ),
            admission=Admission(options.recall_wait, options.recall_deadline),
            options=options,
        )

        self._editor = Editor(database, worker, clock, options.item_limit)
        self._keyed = KeyedItems(database, worker, clock, options.item_limit)
        self._eraser = Eraser(
            database=database,
            indexes=indexes,
            chat_log=chat_log,
            worker=worker,
            clock=clock,
            on_scope_erased=models.forget,
        )
        self._receipts = Receipts(database, chat_log, clock, options.receipt_days)
        self.admin = Admin(database, policies, self._eraser, self._receipts, models, lanes, clock, options)

    @property
    def stalled(self) -> bool:
        """Whether exchanges wait in RAM because the store is not taking writes."""
        return self._spool.stalled

    async def __aenter__(self) -> Self:
        try:
            await asyncio.gather(self._maintenance.start(), asyncio.to_thread(load_text_tools))
            await warm_embedder(self._vectorizer, self._options.recall_deadline)
        except BaseException:
            self._close()
            raise
        self._worker.start(self._maintenance.run())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._spool.close(timeout=5)
        await self._chat_log.close()
        await self._worker.stop()
        await self._worker.hand_back()
        self._close()

    # A proxy's requests. These four methods are not public.

    async def prepare(self, scope: Scope, transcript: Transcript, limits: Limits) -> Plan:
        """Returns what to change in a request: its earlier blocks, a new one, and any cut that its window needs."""
        return await self._planner.prepare(scope, transcript, limits)

    async def commit(self, plan: Plan, reply: Reply, *, may_learn: bool = True) -> None:
        """Keeps the plan's block for replay, and stores the exchange or bars it, as the plan's mode says.

        Raises TimeoutError if the store has taken nothing within the recall deadline. The exchange then waits in RAM.
        """
        await self._recorder.commit(plan, reply, may_learn=may_learn)

    async def resume(self, tenant: str, response_id: str, shown: Recall, model: ChatModel | None) -> Plan | None:
        """Returns the plan to commit when a background response has its reply, if a turn waits for that."""
        return await self._recorder.resume(tenant, response_id, shown, model)

    async def open_receipt(self, plan: Plan | None) -> Callable[[Receipt, ChatCost | None], None]:
        """Returns the function that keeps a request's receipt and its cost. A request that memory skipped has no plan.

        The receipt is stored soon after that call, unless its user has been erased since this one.
        """
        at = self._clock.now()
        if plan is None or plan.ticket is None:
            ticket = await self._tickets.take()
        else:
            ticket = plan.ticket
        return lambda receipt, cost: self._chat_log.keep_receipt(replace(receipt, at=at), cost, ticket)

    # A program's chats

    async def recall(
        self,
        scope: Scope,
        turn: Turn,
        *,
        budget: int | None = None,
        shown: Recall | None = None,
        embed: bool = True,
        only_essentials: bool = False,
    ) -> Recall:
        """Returns a block of memories for the turn. It never raises, and returns within the deadline.

        What is `shown` earlier in the prompt is not repeated. Without `embed` it goes by words alone, which takes much
        less time. With `only_essentials` it gives nothing but locked and pinned items, and facts of the highest
        importance that are not private.
        """
        if budget is None:
            budget = self._options.budget
        return await self._planner.recall(
            scope, Transcript.of(turn), budget, shown, embeds=embed, only_essentials=only_essentials
        )

    async def remember(
        self,
        scope: Scope,
        turn: Turn,
        reply: str,
        *,
        recalled: Recall | None = None,
        model: ChatModel | None = None,
        patience: float | None = None,
    ) -> None:
        """Stores an exchange, and returns once it is on disk. If the caller stops waiting, it is stored all the same.

        `recalled` is what the reply was written from. If the user or the conversation has been erased since that
        recall, nothing is stored. `model` distils this turn if the engine has none. With `patience`, it raises
        TimeoutError once the store has taken nothing for so many seconds.
        """
        if scope.is_shared:
            raise InvalidInput("A chat cannot write to a shared memory.")
        storing = self._recorder.remember(scope, Transcript.of(turn), Answer(reply), recalled or Recall(), model)
        if patience is None:
            await storing
        else:
            await self._spool.wait_for(storing, patience)

    async def flush(self, scope: Scope, *, timeout: float = 30) -> Status:
        """Distils any partial batch now, and waits until the scope's jobs are done or the time is up."""
        return await self._flusher.flush(scope, timeout)

    async def import_progress(self, scope: Scope) -> ImportProgress:
        embedder = self._vectorizer.identity if self._vectorizer else ""
        return await self._flusher.import_progress(scope, embedder)

    async def receipt(self, scope: Scope, receipt_id: str, *, granted: Collection[str] | None = None) -> ReceiptView:
        """Returns a receipt. With `granted`, it leaves out the entries of all other shared memories."""
        return await self._receipts.find(scope.tenant, scope.user, receipt_id, granted)

    async def receipts(
        self, scope: Scope, *, where: Filter | None = None, before: int | None = None, limit: int = 50
    ) -> list[ReceiptSummary]:
        """Returns the space's receipts, or all of the user's if no space is named. `where` filters only by time."""
        return await self._receipts.page(
            (scope.tenant, scope.user, scope.space or None), where or Filter(), before, limit
        )

    async def rate(self, scope: Scope, receipt_id: str, rating: float) -> None:
        await self._receipts.rate(scope, receipt_id, rating)

    # Reading. Lists come newest first, and `before` is the last id, or `cursor`, of the page before.

    async def profile(self, scope: Scope) -> list[ItemView]:
        """Returns all items that hold today: pinned ones first, then by importance."""
        return await self._store(scope).read_long(partial(listings.profile, now=self._clock.now()))

    async def search(self, scope: Scope, text: str, *, where: Filter | None = None, limit: int = 20) -> list[Hit]:
        """Returns the items and messages that match the text by words or by meaning, best first."""
        return await self._recaller.search(scope, text, where or Filter(), limit)

    async def item(self, scope: Scope, item_id: int) -> ItemView:
        return await self._store(scope).read(lambda tx: item_view(listings.item(tx, item_id)))

    async def item_by_key(self, scope: Scope, key: str) -> ItemView:
        return await self._keyed.get(scope, key)

    async def items(
        self,
        scope: Scope,
        *,
        where: Filter | None = None,
        status: ItemStatus | None = "current",
        before: int | None = None,
        limit: int = 50,
    ) -> list[ItemView]:
        return await self._among_items(scope, where, partial(listings.page, status=status, before=before, limit=limit))

    async def item_counts(self, scope: Scope, *, where: Filter | None = None) -> dict[str, int]:
        """Returns the number of current items of each type. Pinned and locked ones are counted apart, as `pinned`."""
        return await self._among_items(scope, where, lambda items, _: listings.counts(items))

    async def timeline(self, scope: Scope, *, skip: int = 0, limit: int = 50) -> list[Change]:
        """Returns events, and facts that have changed, ordered by when they happened or changed."""
        snapshot = await self._loader.items(scope)
        return await run_in_background(partial(listings.timeline, snapshot, skip, limit), HEAD_START)

    async def lists(self, scope: Scope, *, discreet: bool = False, fiction: bool = False) -> list[Totals]:
        """Returns each list's count and totals. If `discreet`, the lists of private matters are left out."""
        snapshot = await self._loader.items(scope)
        is_private = await self._secrets_of(snapshot, discreet=discreet)
        overview = partial(lists.overview, snapshot, self._clock.now(), is_private, fiction=fiction)
        return await run_in_background(overview, HEAD_START)

    async def list_entries(
        self,
        scope: Scope,
        name: str,
        *,
        since: date | None = None,
        until: date | None = None,
        limit: int | None = None,
        discreet: bool = False,
        fiction: bool = False,
    ) -> ListView:
        """Returns a list's totals and entries from one day to another, both included. `limit` keeps the latest entries.

        If `discreet`, private entries are counted and not shown, unless the list is of that very matter. Projects'
        entries are then left out, here and in `lists` and `agenda`.
        """
        snapshot = await self._loader.items(scope)
        is_private = await self._secrets_of(snapshot, discreet=discreet)

        def view() -> ListView:
            whole = lists.named(snapshot, name, self._clock.now(), fiction=fiction, projects=not discreet)
            return lists.list_view(whole, since, until, limit, is_private)

        return await run_in_background(view, HEAD_START)

    async def agenda(
        self,
        scope: Scope,
        *,
        since: date | None = None,
        until: date | None = None,
        timezone: tzinfo | None = None,
        discreet: bool = False,
        fiction: bool = False,
    ) -> list[AgendaEntry]:
        """Returns what happens from one day to another, both included, with each repeat by itself.

        By default that is the 30 days from today, which is taken in `timezone`, or else in the user's zone.
        If `discreet`, the only private things in it are appointments that are yet to come.
        """
        zone = timezone or (await self.settings(scope)).zone
        today = datetime.fromtimestamp(self._clock.now(), zone).date()
        snapshot = await self._loader.items(scope)
        is_private = await self._secrets_of(snapshot, discreet=discreet)
        entries = partial(lists.agenda_of, snapshot, since or today, until, today, is_private, fiction=fiction)
        return await run_in_background(entries, HEAD_START)

    async def history(self, scope: Scope, item_id: int) -> list[ItemView]:
        """Returns the item as it stands today, then all the items that it replaced or absorbed."""
        return await self._store(scope).read_long(partial(listings.history, item_id=item_id))

    async def sources(self, scope: Scope, item_id: int) -> list[MessageView]:
        return await self._store(scope).read_long(partial(listings.sources, item_id=item_id))

    async def triples(self, scope: Scope, *, subject: str = "", object: str = "") -> list[Triple]:
        return await self._store(scope).read_long(lambda tx: listings.triples(tx, subject, object, self._clock.now()))

    async def topics(self, scope: Scope) -> list[TopicView]:
        return await self._store(scope).read_long(listings.topics)

    async def message(self, scope: Scope, message_id: int) -> MessageView:
        return await self._store(scope).read_long(partial(listings.message, message_id=message_id))

    async def messages(
        self, scope: Scope, *, where: Filter | None = None, before: int | None = None, limit: int = 50
    ) -> list[MessageView]:
        return await self._store(scope).read_long(
            lambda tx: listings.message_page(tx, where or Filter(), before, limit)
        )

    async def conversations(
        self,
        scope: Scope,
        *,
        where: Filter | None = None,
        before: int | None = None,
        limit: int = 50,
        by_time: bool = False,
    ) -> list[ConversationView]:
        """Returns conversations ordered by when they were first stored, or with `by_time` by their last message."""
        return await self._store(scope).read_long(
            lambda tx: listings.conversation_page(tx, where or Filter(), before, limit, by_time=by_time)
        )

    async def speakers(self, scope: Scope) -> list[SpeakerView]:
        return await self._store(scope).read_long(listings.speakers)

    async def projects(self, scope: Scope) -> list[ProjectView]:
        """Returns the working directories that coding agents have worked in, the latest first."""
        return await self._store(scope).read_long(partial(projects.listed, now=self._clock.now()))

    async def settings(self, scope: Scope) -> UserSettings:
        return await self._database.read(partial(user_settings.find, tenant=scope.tenant, user=scope.user))

    async def forgotten(self, scope: Scope) -> list[Forgotten]:
        """Returns what is hidden because the user asked in a chat to have it forgotten."""
        return await self._store(scope).read_long(hidden.listed)

    # Changing

    async def undo_forgetting(self, scope: Scope, forgotten_id: int, *, actor: str = "library") -> dict[str, int]:
        return await self._eraser.settle(scope, partial(hidden.undo, forgetting_id=forgotten_id, actor=actor))

    async def add(
        self,
        scope: Scope,
        text: str,
        *,
        happened_at: datetime | None = None,
        timezone: tzinfo | None = None,
        actor: str = "library",
        **details: Unpack[ItemDetails],
    ) -> ItemView:
        """Adds an item. The same text is added only once: its item takes the type and importance that are given.

        A time without a zone is in UTC. Today's date is taken in `timezone`, or else in the user's zone.
        """
        return await self._editor.add(scope, text, happened_at, details, actor, timezone)

    async def put(self, scope: Scope, item: KeyedItem, *, as_user: bool = False, actor: str = "library") -> ItemView:
        """Creates or replaces the item with this key. It keeps its id, and its old text stays in its history."""
        await self._keyed.put([(scope, item)], actor, as_user=as_user)
        return await self._keyed.get(scope, item.key)

    async def put_all(
        self, items: Sequence[tuple[Scope, KeyedItem]], *, as_user: bool = False, actor: str = "library"
    ) -> Synced:
        """Creates or replaces up to 1,000 keyed items: all of them, or none."""
        return await self._keyed.put(items, actor, as_user=as_user)

    async def edit(
        self,
        scope: Scope,
        item_id: int,
        *,
        text: str | None = None,
        timezone: tzinfo | None = None,
        as_user: bool = False,
        actor: str = "library",
        **changes: Unpack[ItemChanges],
    ) -> ItemView:
        """Changes an item. It keeps its id, and its old text stays in its history."""
        return await self._editor.edit(scope, item_id, text, changes, actor, timezone, as_user=as_user)

    async def rename_list(self, scope: Scope, name: str, new_name: str, *, actor: str = "library") -> Totals:
        """Renames a list. If another has the new name, the two become one. Entries with a key stay as they were put."""
        new_name = entry_fields({"list": new_name})["list"]
        if not new_name:
            raise InvalidInput("The name is empty.", reason="empty")
        snapshot = await self._loader.items(scope)
        whole = lists.named(snapshot, name, self._clock.now(), fiction=False)
        entry_ids = [item.id for item in whole.entries if not item.key]
        if not entry_ids:
            raise InvalidInput(
                "All of this list's entries have keys. Put them again under the new name.", reason="keyed_list"
            )

        await self._editor.rename_list(scope, entry_ids, new_name, actor)
        view = await self.list_entries(scope, new_name, limit=0)
        return Totals(name=view.name, count=view.count, totals=view.totals, unchecked=view.unchecked)

    async def reread(
        self, scope: Scope, *, dry_run: bool = False, model: ChatModel | None = None, actor: str = "library"
    ) -> Rereading:
        """Queues the messages that were distilled before lists existed, to be read again. A dry run only estimates.

        `model` reads them if the engine has none.
        """
        rereading = await rereader.request(
            self._store(scope), self._models, self._options, self._clock.now(), dry_run=dry_run, model=model
        )
        if rereading.queued and not dry_run:
            self._worker.wake_all()
            await self._audit(actor, "change", scope, {"reread": rereading.queued})
        return rereading

    async def change_settings(
        self, scope: Scope, *, actor: str = "library", **changes: Unpack[SettingsChanges]
    ) -> UserSettings:
        """Changes the user's settings, which hold in all of their spaces."""
        return await self._editor.change_settings(scope, changes, actor)

    # Erasing. When a call returns, with counts of what went, the text is in no table, cache or file.

    async def preview_erasure(
        self,
        scope: Scope,
        *,
        item_id: int | None = None,
        message_id: int | None = None,
        conversation: str | None = None,
        as_user: bool = False,
    ) -> ErasurePreview:
        """Returns all that would go if the one item, message or conversation were erased. It changes nothing."""
        if sum(argument is not None for argument in (item_id, message_id, conversation)) != 1:
            raise InvalidInput("Name one item, message or conversation.")

        items = [] if item_id is None else [item_id]
        messages = [] if message_id is None else [message_id]
        target = Target(items=items, messages=messages, conversation=conversation, as_user=as_user)
        return await self._store(scope).read_long(partial(erasure_preview.preview, scope=scope, target=target))

    async def forget(
        self, scope: Scope, item_id: int, *, as_user: bool = False, actor: str = "library"
    ) -> dict[str, int]:
        """Erases an item, the words that it came from, and the replies that repeated it."""
        event = AuditEvent.of(actor, "erase", scope, f"item {item_id}")
        return await self._eraser.erase_part(scope, Target(items=[item_id], as_user=as_user), event)

    async def erase_message(
        self, scope: Scope, message_id: int, *, as_user: bool = False, actor: str = "library"
    ) -> dict[str, int]:
        event = AuditEvent.of(actor, "erase", scope, f"message {message_id}")
        return await self._eraser.erase_part(scope, Target(messages=[message_id], as_user=as_user), event)

    async def erase_conversation(
        self, scope: Scope, conversation: str, *, as_user: bool = False, actor: str = "library"
    ) -> dict[str, int]:
        # A conversation's id may be its title, so the audit log does not get it.
        event = AuditEvent.of(actor, "erase", scope, "conversation")
        return await self._eraser.erase_part(scope, Target(conversation=conversation, as_user=as_user), event)

    async def erase_speaker(self, scope: Scope, name: str, *, actor: str = "library") -> dict[str, int]:
        """Erases one speaker's messages, what was learnt from them, and the replies that repeated them."""
        event = AuditEvent.of(actor, "erase", scope, "speaker")
        return await self._eraser.erase_part(scope, Target(speaker=name), event)

    async def erase_project(self, scope: Scope, name: str, *, actor: str = "library") -> dict[str, int]:
        """Erases all that was said and learnt in a project, except the facts about the person."""
        if not name:
            raise InvalidInput("The project's name is empty.")
        if any(project.name == name for project in await self.projects(scope)):
            await self._store(scope).write(partial(projects.spare_the_person, project=name, now=self._clock.now()))
        event = AuditEvent.of(actor, "erase", scope, "project")
        return await self._eraser.erase_part(scope, Target(project=name), event)

    async def erase_forgotten(self, scope: Scope, forgotten_id: int, *, actor: str = "library") -> dict[str, int]:
        return await self._eraser.settle(scope, partial(hidden.delete_copy, forgetting_id=forgotten_id, actor=actor))

    async def erase(self, scope: Scope, *, all_spaces: bool = False, actor: str = "library") -> dict[str, int]:
        """Erases a space or a shared memory. With `all_spaces`, it erases the whole of a user's memory."""
        space: str | None = scope.space
        if scope.is_shared:
            target = "shared"
        elif all_spaces:
            target = "user"
            space = None
        else:
            target = "space"

        event = AuditEvent.of(actor, "erase", scope, target)
        return await self._eraser.erase_whole(replace(event, space=space))

    async def tend(self, scope: Scope, *, dry_run: bool = False, model: ChatModel | None = None) -> Due:
        """Returns what is due for retention and compaction. Unless it is a dry run, that work is queued now."""

        def queue(tx: ScopeTransaction) -> None:
            jobs.add_once(tx, "tend", self._clock.now())
            if model and self._models.key_holder:
                self._models.lend(tx.id, model)
                self._models.take_over(tx, model)

        due = await self._store(scope).read_long(partial(retention.due, options=self._options, now=self._clock.now()))
        if any(vars(due).values()) and not dry_run:
            await self._store(scope).write(queue)
            self._worker.wake_all()
        return due

    # Moving in and out. These are in the audit log only if an actor is named.

    async def export(
        self, scope: Scope, *, all_spaces: bool = False, actor: str | None = None
    ) -> AsyncIterator[dict[str, Any]]:
        await self._audit(actor, "export", scope, {})
        async for record in export.records(self._database, scope, all_spaces):
            yield record

    async def import_conversations(self, scope: Scope, conversations: Sequence[Conversation]) -> Imported:
        """Imports past chats. Stored messages are skipped, so an import that was cut short can be sent again."""
        importer = await self.begin_import(scope)
        return await importer.conversations(conversations)

    async def begin_import(
        self, scope: Scope, *, policy: str | None = None, as_user: bool = False, actor: str | None = None
    ) -> Import:
        """Starts an import. Call it before the records are fetched, so that an erasure meanwhile stops the import."""
        ticket = await self._tickets.read()
        waiting = await self._store(scope).read(partial(jobs.waiting, kind="import"))
        return Import(
            scope,
            ticket,
            QueueRoom(waiting, self._options.queue_limit),
            partial(self._audit, actor, "import", scope),
            policy=await self._database.read(partial(applying, tenant=scope.tenant, name=policy)),
            as_user=as_user,
            database=self._database,
            models=self._models,
            worker=self._worker,
            clock=self._clock,
            item_limit=self._options.item_limit,
        )

    async def _among_items(
        self, scope: Scope, where: Filter | None, gather: Callable[[Iterator[Item], IsPrivate], T]
    ) -> T:
        """Returns what `gather` makes of the scope's items that match the filter."""
        snapshot = await self._loader.items(scope)
        wanted = where or Filter()
        is_private = await self._recaller.privacy_of(snapshot)
        return await self._store(scope).read_long(
            lambda tx: gather(listings.matching(tx, snapshot, wanted, is_private), is_private)
        )

    async def _secrets_of(self, snapshot: Snapshot, *, discreet: bool) -> IsPrivate | None:
        """Returns a test of whether an item is private, if the caller is to be `discreet`."""
        return await self._recaller.privacy_of(snapshot) if discreet else None

    def _store(self, scope: Scope) -> ScopeStore:
        return ScopeStore.named(self._database, scope)

    async def _audit(self, actor: str | None, action: str, scope: Scope, counts: Mapping[str, int]) -> None:
        if actor:
            await self._recorder.audit(scope, replace(AuditEvent.of(actor, action, scope), counts=counts))

    def _close(self) -> None:
        for part in (self._recaller, self._vectorizer, self._indexes, self._database, self._maintenance):
            if part:
                part.close()
