"""Loads the embedder that the settings name: a local model, an OpenAI-compatible server, or one through litellm."""

import logging
from functools import partial

from memlane_config import Settings, SettingsError
from memlane_memory import Embedder, EmbedderError, OnnxEmbedder, hosting, support
from memlane_proxy.providers.relayed import Upstream
from memlane_proxy.providers.remote_embedder import LITELLM, RemoteEmbedder

log = logging.getLogger("memlane")

_DEFAULT = "multilingual"
_PATIENCE = 15


async def load_embedder(settings: Settings, upstream: Upstream, patience: float | None = _PATIENCE) -> Embedder | None:
    """The default one is large. If it is not ready within `patience` seconds, it is returned while it still loads."""
    if settings.embedder == "none":
        return None
    if settings.embedder_url or settings.embedder.startswith(LITELLM):
        if settings.embedder == _DEFAULT:
            raise SettingsError("MEMLANE_EMBEDDER_URL needs MEMLANE_EMBEDDER, to name that server's model.")
        return RemoteEmbedder(settings, upstream)
    load = partial(
        OnnxEmbedder,
        settings.embedder,
        file=settings.embedder_file,
        pooling=settings.embedder_pooling,
        query_prefix=settings.embedder_query_prefix,
        passage_prefix=settings.embedder_passage_prefix,
    )
    if settings.embedder == _DEFAULT and patience is not None:
        # Its vectors have to be named before its files are here.
        variant = settings.embedder_file, settings.embedder_pooling, settings.embedder_passage_prefix
        deferred = hosting.DeferredEmbedder(f"{hosting.PRESETS[_DEFAULT]} {variant}", load)
        await deferred.settled(patience)
        return deferred
    try:
        return load()
    except support.EmbedderUnavailable as error:
        log.warning(
            "%s. Serving with clue recall only; what is learnt meanwhile is embedded after a restart that finds "
            "the model. HF_ENDPOINT can name a mirror, and MEMLANE_EMBEDDER a local folder.",
            str(error).rstrip("."),
        )
        return None
    except EmbedderError as error:
        raise SettingsError(f"MEMLANE_EMBEDDER is wrong: {str(error)[0].lower()}{str(error)[1:]}") from error
