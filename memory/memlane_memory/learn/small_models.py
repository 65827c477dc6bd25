"""Tells the models that are too small for the extractor's contract: by their name, or by their answers."""

import logging
from collections import Counter

from memlane_memory.text.patterns import Pattern

log = logging.getLogger("memlane")

# Up to three billion parameters, as in "qwen3:1.7b" or "gemma-3-270m". "a3b" counts only those in use at once.
_SMALL = Pattern(r"(?i)smollm|tinyllama|(?<![a-z\d.])(?:[0-3](?:\.\d+)?b|\d{3}m)(?![a-z\d])")
_ENOUGH_ANSWERS = 3
_MOST_MODELS = 1000


class SmallModels:
    def __init__(self, detail: str) -> None:
        self._detail = detail
        self._confused = Counter[str]()
        """By name, how far its confused answers outnumber the others."""

    def __contains__(self, name: str) -> bool:
        if self._detail != "auto":
            return self._detail == "brief"
        return self._confused[name] >= _ENOUGH_ANSWERS or bool(_SMALL.search(name))

    def note(self, name: str, *, confused: bool) -> None:
        """A good record counts for something, so that one user's odd turns cannot discredit everyone's model."""
        if name in self._confused or len(self._confused) < _MOST_MODELS:
            self._confused[name] = max(self._confused[name] + (1 if confused else -1), -100)
            if self._detail == "auto" and self._confused[name] == _ENOUGH_ANSWERS:
                log.warning("An extraction model keeps failing the checks, and from now on only picks sentences.")
