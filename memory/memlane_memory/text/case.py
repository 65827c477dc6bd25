"""The form in which a filter and the texts that it searches are compared."""

import unicodedata

_DOTTED_I = "İ".casefold()
"""Turkish's capital folds to an i with a second dot, which no one types."""


def folded(text: str) -> str:
    """Returns the text trimmed, and without differences of case or width in any script."""
    return unicodedata.normalize("NFKC", text).casefold().replace(_DOTTED_I, "i").strip()
