"""What a server needs of the engine beside `Memory`. It is not public."""

from memlane_memory.conversation.plan import PROMPT_SHARE, Limits, Plan
from memlane_memory.conversation.transcript import Transcript
from memlane_memory.embedding.deferred import DeferredEmbedder
from memlane_memory.embedding.files import PRESETS
from memlane_memory.memories.persona.extraction import estimated_tokens
from memlane_memory.ports import Account, Floats
from memlane_memory.standalone import Store
from memlane_memory.store.keys import KEY_PREFIX
from memlane_memory.store.provider_ids import ResponseOwner
from memlane_memory.store.receipts import Receipt
from memlane_memory.store.usage import Caps
from memlane_memory.trials import try_chroma, try_embedder, try_extraction

__all__ = [
    "KEY_PREFIX", "PRESETS", "PROMPT_SHARE", "Account", "Caps", "DeferredEmbedder", "Floats", "Limits", "Plan", "Receipt",
    "ResponseOwner", "Store", "Transcript", "estimated_tokens", "try_chroma", "try_embedder", "try_extraction",
]  # fmt: skip
