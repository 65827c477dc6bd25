"""What is handed to the engine: an embedder, a chat model and a clock."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from memlane_memory.errors import ModelRefused

Floats: TypeAlias = NDArray[np.floating[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Ints: TypeAlias = NDArray[np.integer[Any]]


class Embedder(Protocol):
    @property
    def identity(self) -> str:
        """Returns a name that changes whenever stored vectors stop being comparable with new ones."""

    async def embed(self, texts: Sequence[str], *, query: bool) -> Floats:
        """Returns one row for each text. With `query`, a request is waiting. All else is background work."""


@dataclass(frozen=True)
class Completion:
    text: str
    tokens: int | None = None
    """The tokens of the prompt and the answer together, if the provider counted them."""
    input_tokens: int | None = None
    """Those of the prompt alone."""
    cached_tokens: int = 0
    """Those of the prompt that the provider had in its cache."""


class AnswerStopped(ModelRefused):
    """The provider has stopped its answer, and bills the call all the same."""

    def __init__(self, message: str, billed: Completion) -> None:
        super().__init__(message)
        self.billed = billed


class ChatModel(Protocol):
    async def complete(self, messages: Sequence[Mapping[str, str]], schema: Mapping[str, Any]) -> Completion:
        """Answers the messages, in JSON of this schema if the model can be held to one."""


@dataclass(frozen=True)
class Account:
    """Where a chat model's calls go. A model may have one as `account`; all that have none are taken to share one."""

    id: str = ""
    """Identifies the provider and the key. Models with the same id share one rate limit."""
    model: str = ""
    callers_own: bool = False
    """Whether the key came with a request, so that the operator does not pay."""
    named: bool = False
    """Whether the operator has named it as the extractor, so that it may read turns that were sent to others."""


class Clock(Protocol):
    def now(self) -> float:
        """Returns the seconds since the Unix epoch."""


class SystemClock:
    def now(self) -> float:
        return time.time()
