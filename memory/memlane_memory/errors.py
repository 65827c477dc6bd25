"""The engine's errors. Other libraries' exceptions are converted to these at the boundary."""


class MemlaneError(Exception):
    """The root of every error that Memlane raises on purpose."""


class InvalidInput(MemlaneError):
    """The caller's input cannot be used. Nothing was changed."""


class StoreError(MemlaneError):
    """The database cannot be opened, read or written."""


class EmbedderError(MemlaneError):
    """The embedder cannot be loaded, or gave no usable vectors."""


class EmbedderUnavailable(EmbedderError):
    """The model is not here and cannot be downloaded now."""


class ExtractionError(MemlaneError):
    """The chat model failed, or its answer cannot be read."""


def describe(error: BaseException) -> str:
    """A line for logs. Foreign errors may quote their input, so only their type is given."""
    return str(error) if isinstance(error, MemlaneError) else type(error).__name__
