"""Loads at start-up what the first chat would otherwise wait for."""

import asyncio
from contextlib import suppress
from datetime import date

from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.recall.fit import fit_for
from memlane_memory.text.language import language, language_of
from memlane_memory.text.mentions import mentions_of
from memlane_memory.text.private_terms import has_private_term
from memlane_memory.text.tokens import count_tokens


def load_text_tools() -> None:
    """Each reads its data when it is first used."""
    count_tokens("")
    fit_for(None)
    has_private_term("")
    mentions_of("", language_of("Good morning."), date.min)


async def warm_embedder(vectorizer: Vectorizer | None, patience: float) -> None:
    if vectorizer:
        # A slow or broken embedder must not stop start-up. The first request that needs it will report it.
        with suppress(Exception):
            await asyncio.wait_for(vectorizer.scale(language("en")), patience)
