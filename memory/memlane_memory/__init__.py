"""Memlane's engine: long-term memory of each user, after O-Mem (arXiv 2511.13593).

    recall:   turn -> recall/query -> memories/ (persona | working | episodic) -> recall/ranking -> packing -> block
    remember: exchange -> learn/intake (one transaction) -> queue -> indexing -> embedding -> distilling -> refining

SQL (`store`) is the one source of truth. Each scope's in-process index (`index`) is an immutable snapshot that
catches up with it by revision. The embedder, the chat model and the clock are handed in (`ports`).

The names below are all that other packages may import. They are public, except `hosting` and `support`.
"""

import importlib
from typing import TYPE_CHECKING

from memlane_memory.errors import (
    Backlog,
    EmbedderError,
    ErasedMeanwhile,
    ExtractionError,
    InvalidInput,
    Locked,
    MemlaneError,
    ModelRefused,
    ModelUnavailable,
    NotFound,
    OverLimit,
    StoreError,
)
from memlane_memory.values.chats import (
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
from memlane_memory.values.operations import AuditEntry, Costs, Key, KeyRole, QueueDepth, QueueView, TenantView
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
    "values.records": "ExportRecord Fact KeyedItem",
    "values.receipts": "ReceiptSummary ReceiptView Statistics",
}

if TYPE_CHECKING:
    from memlane_memory.admin import Admin
    from memlane_memory.embedding.onnx import OnnxEmbedder
    from memlane_memory.engine import Memory
    from memlane_memory.learn.importer import Import
    from memlane_memory.protocols import ChatModel, Clock, Completion, Embedder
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
    "Admin", "AuditEntry", "Backlog", "Category", "Change", "ChatModel", "Clock", "Completion", "Conversation",
    "ConversationView", "Costs", "Due", "Embedder", "EmbedderError", "ErasedMeanwhile", "ErasurePreview",
    "ExportRecord", "ExtractionError", "Fact", "Filter", "Forgotten", "Hit", "Import", "ImportProgress", "Imported",
    "InvalidInput", "ItemStatus", "ItemType", "ItemView", "Key", "KeyRole", "KeyedItem", "Locked", "MemlaneError",
    "Memory", "Message", "MessageRecord", "MessageView", "ModelRefused", "ModelUnavailable", "NotFound", "OnnxEmbedder",
    "Options", "OverLimit", "Policy", "PolicyTrial", "QueueDepth", "QueueView", "Recall", "ReceiptSummary",
    "ReceiptView", "Scope", "SharedView", "SpeakerView", "Statistics", "Status", "StoreError", "Synced", "TenantView",
    "TopicView", "Triple", "Turn", "Usage", "UserSettings", "UserView",
]  # fmt: skip
