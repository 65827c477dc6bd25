"""What the proxy needs to load an embedder or an extractor, and a check of each part that the settings name.

Each `try_` function tries one part by itself, and raises MemlaneError if it does not work.
"""

import asyncio
import time
from contextlib import closing

from memlane_memory.embedding.model_files import PRESETS
from memlane_memory.embedding.onnx import DeferredEmbedder
from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.errors import AccountEmpty, MemlaneError
from memlane_memory.index.chroma_backends import ChromaServer
from memlane_memory.memories.persona import extraction
from memlane_memory.memories.persona.extraction import BatchText, estimated_tokens, read_answer
from memlane_memory.memories.persona.verification import Verifier
from memlane_memory.protocols import Account, AnswerStopped, ChatModel, Embedder, Floats
from memlane_memory.store.messages import StoredMessage
from memlane_memory.values.policy import Policy

__all__ = [
    "PRESETS",
    "Account",
    "AccountEmpty",
    "AnswerStopped",
    "DeferredEmbedder",
    "Floats",
    "estimated_tokens",
    "try_chroma",
    "try_embedder",
    "try_extraction",
]

SENTENCE = "I live in Lyon and I'm allergic to walnuts."


async def try_embedder(embedder: Embedder) -> int:
    """Embeds a sample sentence, and returns the number of dimensions."""
    vectors = await Vectorizer(embedder).vectors([SENTENCE], query=True)
    return vectors.size


async def try_extraction(model: ChatModel, name: str) -> list[str]:
    """Returns the facts that the model finds in a sample sentence. Finding none is an error."""
    message = StoredMessage(role="user", content=SENTENCE, created_at=time.time(), utc_offset=0)
    batch_text = BatchText.of([message], {message.id})
    completion = await model.complete(extraction.prompt(batch_text, Policy()), extraction.SCHEMA)
    _, answer = read_answer(completion.text, "findings")

    facts = [finding.item.text for finding in Verifier(batch_text, answer, Policy()).kept]
    if not facts:
        raise MemlaneError(f'{name} found nothing in "{SENTENCE}"')
    return facts


async def try_chroma(url: str) -> None:
    with closing(ChromaServer(url, str)) as server:
        await asyncio.to_thread(server.call, "GET", "?limit=1")
