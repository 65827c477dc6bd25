"""Makes text fit to be stored."""

from collections.abc import Sequence

from memlane_memory.text.lengths import LONGEST_MESSAGE, LONGEST_READ, clipped
from memlane_memory.text.markup import without_blocks
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.secrets import redact


def storable(text: str, keep: Sequence[Pattern] = ()) -> str:
    return clipped(without_secrets(clipped(text, LONGEST_READ), keep), LONGEST_MESSAGE)


def without_secrets(text: str, keep: Sequence[Pattern] = ()) -> str:
    return redact(without_blocks(text.encode(errors="replace").decode()), keep)
