"""Memlane's engine: long-term memory of each user, after O-Mem (arXiv 2511.13593).

From the top layer down. Each imports only those below it, which `pyproject.toml` enforces.

    engine, for_proxy   `Memory`, which wires the parts together; what else the proxy may import
    admin, lifecycle    `Admin`, for operators; start-up, periodic maintenance and the table of job lanes
    conversation        which turn a request is, what is added to it or cut from it, and how it is stored
    learn               imports, and the background jobs that turn messages into passages, items and summaries
    recall              ranks what the memories find, and writes the block of text that the model reads
    manage              lists, search, edits, receipts, export and restore
    erasure             erases data with all that was derived from it, on request or by age
    memories            O-Mem's three: persona (facts and events), working (topics) and episodic (clue words)
    queue               durable jobs, and the worker that runs them
    index, embedding    an immutable snapshot of each scope, which catches up with the store; the local embedder
    store               SQL, the one source of truth
    values, text        the plain values that callers pass and get back; pure functions over text
    protocols           the embedder, chat model and clock that are handed to the engine
    errors, priority    the tree of exceptions; the pauses that let requests go before bulk work

The proxy hands each chat request to `Memory.prepare`. `conversation` finds the turn among the stored ones, puts back
the blocks of earlier turns, asks `recall` for a new block, and cuts a history that exceeds its window. The result is a
`Plan`, which the proxy applies before it calls the provider. `Memory.commit` then takes the plan and the reply. It
keeps the block for replay, and stores the exchange and its jobs in one transaction. In the background, `learn` indexes,
embeds and distils the exchange for later requests. A program calls `Memory.recall` and `Memory.remember` instead.

Other packages may import only the names in `__all__`, which are public, and `for_proxy`, which is not.
`Memory.prepare`, `commit`, `resume` and `open_receipt` are not public either.
"""

import importlib
from typing import TYPE_CHECKING

from memlane_memory.errors import (
    Backlog,
    ChangedMeanwhile,
    EmbedderError,
    ErasedMeanwhile,
    ExtractionError,
    InvalidInput,
    Locked,
    MemlaneError,
    ModelRefused,
    ModelUnavailable,
    NotFound,
    OverCap,
    OverLimit,
    StoreError,
)
from memlane_memory.values.chats import (
    Action,
    Conversation,
    Imported,
    ImportProgress,
    Message,
    Recall,
    Scope,
    Status,
    Turn,
    Usage,
)
from memlane_memory.values.lists import AgendaEntry, ListView, Rereading, Totals
from memlane_memory.values.operations import AuditEntry, Costs, Key, KeyRole, Price, QueueDepth, QueueView, TenantView
from memlane_memory.values.options import Options
from memlane_memory.values.views import (
    Category,
    Change,
    ConversationView,
    Due,
    ErasurePreview,
    Filter,
    Forgotten,
    Hit,
    ItemStatus,
    ItemType,
    ItemView,
    MessageRecord,
    MessageView,
    PolicyTrial,
    ProjectView,
    Repeats,
    SharedView,
    SpeakerView,
    Synced,
    TopicView,
    Triple,
    UserSettings,
    UserView,
)

# By module, the names that take long to import. A client, which needs only those above, is spared them.
_ON_DEMAND = {
    "admin": "Admin",
    "embedding.onnx": "OnnxEmbedder",
    "engine": "Memory",
    "learn.importer": "Import",
    "values.policy": "Policy",
    "protocols": "ChatModel Clock Completion Embedder",
    "values.entries": "EntryFields",
    "values.records": "ExportRecord Fact KeyedItem",
    "values.receipts": "ReceiptSummary ReceiptView Statistics",
}

if TYPE_CHECKING:
    from memlane_memory.admin import Admin
    from memlane_memory.embedding.onnx import OnnxEmbedder
    from memlane_memory.engine import Memory
    from memlane_memory.learn.importer import Import
    from memlane_memory.protocols import ChatModel, Clock, Completion, Embedder
    from memlane_memory.values.entries import EntryFields
    from memlane_memory.values.policy import Policy
    from memlane_memory.values.receipts import ReceiptSummary, ReceiptView, Statistics
    from memlane_memory.values.records import ExportRecord, Fact, KeyedItem
else:

    def __getattr__(name: str) -> object:
        for module, names in _ON_DEMAND.items():
            if name in names.split():
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "Action", "Admin", "AgendaEntry", "AuditEntry", "Backlog", "Category", "Change", "ChangedMeanwhile",
    "ChatModel", "Clock", "Completion",
    "Conversation", "ConversationView", "Costs", "Due", "Embedder", "EmbedderError", "EntryFields", "ErasedMeanwhile",
    "ErasurePreview", "ExportRecord", "ExtractionError", "Fact", "Filter", "Forgotten", "Hit", "Import",
    "ImportProgress", "Imported", "InvalidInput", "ItemStatus", "ItemType", "ItemView", "Key", "KeyRole", "KeyedItem",
    "ListView", "Locked", "MemlaneError", "Memory", "Message", "MessageRecord", "MessageView", "ModelRefused",
    "ModelUnavailable", "NotFound", "OnnxEmbedder", "Options", "OverCap", "OverLimit", "Policy", "PolicyTrial", "Price",
    "ProjectView", "QueueDepth", "QueueView", "Recall", "ReceiptSummary", "ReceiptView", "Repeats", "Rereading",
    "Scope", "SharedView", "SpeakerView", "Statistics", "Status", "StoreError", "Synced", "TenantView", "TopicView",
    "Totals", "Triple", "Turn", "Usage", "UserSettings", "UserView",
]  # fmt: skip
