"""A sentence model that is downloaded and loaded while chats go on."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Sequence

from memlane_memory.errors import EmbedderError, EmbedderLoading, EmbedderUnavailable
from memlane_memory.ports import Embedder, Floats

log = logging.getLogger("memlane")

_TRY_AGAIN = 300


class DeferredEmbedder:
    def __init__(self, identity: str, load: Callable[[], Embedder]) -> None:
        self.identity, self._load = identity, load
        self._loaded: Embedder | None = None
        self._failure, self._failed_at = "", 0.0
        self._loading = self._start()

    async def settled(self, patience: float) -> None:
        """Returns once the model is loaded or has failed to be, or after so many seconds."""
        end = time.monotonic() + patience
        while self._loading.is_alive() and time.monotonic() < end:
            await asyncio.sleep(0.02)

    async def embed(self, texts: Sequence[str], *, query: bool) -> Floats:
        if not self._loaded and not self._loading.is_alive() and time.monotonic() - self._failed_at > _TRY_AGAIN:
            self._loading = self._start()
        if self._loaded:
            return await self._loaded.embed(texts, query=query)
        if self._loading.is_alive():
            raise EmbedderLoading("The embedder is being downloaded or loaded.")
        raise EmbedderUnavailable(self._failure)

    def _start(self) -> threading.Thread:
        """A daemon, so that a download does not hold up the end of the process."""

        def load() -> None:
            try:
                self._loaded = self._load()
            except (EmbedderError, OSError) as error:
                self._failure, self._failed_at = str(error), time.monotonic()
                log.warning(
                    "%s. Serving with clue recall only, and trying again every five minutes. HF_ENDPOINT can name a "
                    "mirror, and MEMLANE_EMBEDDER a local folder.",
                    str(error).rstrip("."),
                )

        (thread := threading.Thread(target=load, name="memlane-model", daemon=True)).start()
        return thread
