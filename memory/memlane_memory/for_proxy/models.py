"""Tries the parts that settings name, each by itself. A part that does not work raises MemlaneError."""

import asyncio
import time
from contextlib import closing

from memlane_memory.embedding.model_files import PRESETS
from memlane_memory.embedding.onnx import DeferredEmbedder
from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.errors import MemlaneError
from memlane_memory.index.chroma_backends import ChromaServer
from memlane_memory.memories.persona import extraction
from memlane_memory.memories.persona.extraction import BatchText, estimated_tokens, read_answer
from memlane_memory.memories.persona.verification import Verifier
from memlane_memory.protocols import Account, ChatModel, Embedder, Floats
from memlane_memory.store.messages import StoredMessage
from memlane_memory.values.policy import Policy

__all__ = [
    "PRESETS",
    "Account",
    "DeferredEmbedder",
    "Floats",
    "estimated_tokens",
    "try_chroma",
    "try_embedder",
    "try_extraction",
]

SENTENCE = "I live in Lyon and I'm allergic to walnuts."


async def try_embedder(embedder: Embedder) -> int:
    """The number of its dimensions."""
    return (await Vectorizer(embedder).vectors([SENTENCE], query=True)).size


async def try_extraction(model: ChatModel, name: str) -> list[str]:
    said = StoredMessage(role="user", content=SENTENCE, created_at=time.time(), utc_offset=0)
    transcript = BatchText.of([said], {said.id})
    completion = await model.complete(extraction.prompt(transcript, Policy()), extraction.SCHEMA)
    _, answer = read_answer(completion.text, "findings")
    if not (kept := [found.item.text for found in Verifier(transcript, answer, Policy()).kept]):
        raise MemlaneError(f'{name} found nothing in "{SENTENCE}"')
    return kept


async def try_chroma(url: str) -> None:
    with closing(ChromaServer(url, str)) as server:
        await asyncio.to_thread(server.call, "GET", "?limit=1")
