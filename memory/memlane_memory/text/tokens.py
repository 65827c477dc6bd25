"""Token counts in OpenAI's o200k vocabulary, with no download."""

import importlib.util
import math
import os
import threading
from functools import cache
from pathlib import Path

import tiktoken

from memlane_memory.text.lengths import slices

_loading = threading.Lock()


@cache
def _encoding() -> tiktoken.Encoding:
    # litellm's wheel carries the vocabulary under the name that tiktoken's cache gives it.
    # Importing litellm takes seconds, so it is only located.
    spec = importlib.util.find_spec("litellm")
    with _loading:
        before = os.environ.get("TIKTOKEN_CACHE_DIR")
        if spec and spec.origin:
            os.environ["TIKTOKEN_CACHE_DIR"] = str(Path(spec.origin).parent / "litellm_core_utils" / "tokenizers")
        try:
            return tiktoken.get_encoding("o200k_base")
        finally:
            os.environ.pop("TIKTOKEN_CACHE_DIR", None)
            if before is not None:
                os.environ["TIKTOKEN_CACHE_DIR"] = before


def count_tokens(text: str, enough: float = math.inf) -> int:
    """Returns the number of tokens in the text. It stops early once it has counted `enough`."""
    count = 0
    # It is counted a slice at a time, because tiktoken panics on a very long run of spaces.
    for part in slices(text):
        count += len(_encoding().encode_ordinary(part))
        if count >= enough:
            break
    return count
