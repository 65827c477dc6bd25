"""What a server needs of the engine beside `Memory`. It is not public."""

from memlane_memory.embedding.deferred import DeferredEmbedder
from memlane_memory.embedding.files import PRESETS
from memlane_memory.memories.persona.extraction import estimated_tokens
from memlane_memory.ports import Account, Floats
from memlane_memory.recall.query import CutTurns
from memlane_memory.standalone import Store
from memlane_memory.store.blocks import Block
from memlane_memory.store.cuts import Cut
from memlane_memory.store.keys import KEY_PREFIX
from memlane_memory.store.provider_ids import ResponseOwner
from memlane_memory.store.receipts import Receipt
from memlane_memory.store.usage import Caps
from memlane_memory.trials import try_chroma, try_embedder, try_extraction
from memlane_memory.window.windows import WindowState

__all__ = [
    "KEY_PREFIX", "PRESETS", "Account", "Block", "Caps", "Cut", "CutTurns", "DeferredEmbedder", "Floats", "Receipt",
    "ResponseOwner", "Store", "WindowState", "estimated_tokens", "try_chroma", "try_embedder", "try_extraction",
]  # fmt: skip
