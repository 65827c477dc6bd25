"""Memlane's engine: long-term memory of each user, after O-Mem (arXiv 2511.13593).

    recall:   turn -> recall/request -> persona | working | episodic -> recall/ranking -> recall/packing -> block
    remember: exchange -> encode/intake (one transaction) -> queue -> index -> embed -> distil -> merge

SQL (`store`) is the one source of truth. Each scope's in-process index (`index`) is an immutable snapshot that
catches up with it by revision. The embedder, the chat model and the clock are handed in (`ports`).

The names below are the public interface. Everything else may change between releases.
"""

import importlib
from typing import TYPE_CHECKING

from memlane_memory.errors import EmbedderError, ExtractionError, InvalidInput, MemlaneError, StoreError
from memlane_memory.model import Conversation, Imported, Message, Recall, Scope, Status, Turn, Usage
from memlane_memory.options import Options

# These take a second to import, which a process that needs only the values above is spared.
_HEAVY = {"OnnxEmbedder": "embedding.onnx", "Memory": "engine"}
_HEAVY |= dict.fromkeys(("ChatModel", "Clock", "Completion", "Embedder"), "ports")

if TYPE_CHECKING:
    from memlane_memory.embedding.onnx import OnnxEmbedder
    from memlane_memory.engine import Memory
    from memlane_memory.ports import ChatModel, Clock, Completion, Embedder
else:

    def __getattr__(name: str) -> object:
        if name not in _HEAVY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HEAVY[name]}"), name)


__all__ = [
    "ChatModel", "Clock", "Completion", "Conversation", "Embedder", "EmbedderError", "ExtractionError", "Imported",
    "InvalidInput", "MemlaneError", "Memory", "Message", "OnnxEmbedder", "Options", "Recall", "Scope", "Status",
    "StoreError", "Turn", "Usage",
]  # fmt: skip
