"""Loads the embedder that the settings name."""

import logging

from memlane_config import Settings, SettingsError
from memlane_memory import Embedder, EmbedderError, OnnxEmbedder
from memlane_memory.errors import EmbedderUnavailable

log = logging.getLogger("memlane")


def load_embedder(settings: Settings) -> Embedder | None:
    if settings.embedder == "none":
        return None
    try:
        return OnnxEmbedder(settings.embedder)
    except EmbedderUnavailable as error:
        log.warning(
            "%s. Serving with clue recall only; what is learnt meanwhile is embedded after a restart that finds "
            "the model. HF_ENDPOINT can name a mirror, and MEMLANE_EMBEDDER a local folder.",
            str(error).rstrip("."),
        )
        return None
    except EmbedderError as error:
        raise SettingsError(f"MEMLANE_EMBEDDER is wrong: {str(error)[0].lower()}{str(error)[1:]}") from error
