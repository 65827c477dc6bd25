"""Makes text fit to be stored."""

from memlane_memory.text.lengths import LONGEST_MESSAGE, LONGEST_READ, clipped
from memlane_memory.text.markup import without_blocks
from memlane_memory.text.secrets import redact


def storable(text: str) -> str:
    return clipped(without_secrets(clipped(text, LONGEST_READ)), LONGEST_MESSAGE)


def without_secrets(text: str) -> str:
    return redact(without_blocks(text.encode(errors="replace").decode()))
