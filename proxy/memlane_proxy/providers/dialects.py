"""What a server's refusal of an extraction call means, and what to send in its place."""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TypeAlias

from memlane_memory import support

Dialect: TypeAlias = frozenset[str]
"""How a call departs from the usual one: the parameters that it leaves out, and any of the names below."""

RESPONSES = "responses"
AZURE_KEY = "api-key"
COMPLETION_TOKENS = "max_completion_tokens"
BODY = "body:"
"""Before the name of one of the operator's extra parameters."""

_ABOUT_THE_TEXT = support.Pattern(
    r"(?i)content.?(?:filter|policy|management|exists risk)|responsibleai|moderat|safety|invalid_prompt"
    r"|data_inspection|context.?(?:length|window|size)|prompt is too long"
)
_ABOUT_OUR_LIMIT = support.Pattern(r"(?i)max.?(?:completion.|output.|new.)?tokens|in the completion")
# The first that a refusal names, and that has not been tried, is what it is about.
_NAMED = {
    RESPONSES: support.Pattern(r"(?i)\bresponses\b|operation.?(?:is )?(?:not.?|un)supported|unsupported_api"),
    COMPLETION_TOKENS: support.Pattern(r"(?is)(?=.*\bmax_tokens)(?=.*max_completion_tokens)"),
    "max_tokens": _ABOUT_OUR_LIMIT,
    "response_format": support.Pattern(
        r"(?i)response.?(?:format|schema)|json.?(?:schema|mode)|text\.format|structured"
    ),
    "temperature": support.Pattern(r"(?i)temperature"),
    "stream": support.Pattern(r"(?i)\bstream"),
}


def blames_the_text(message: str) -> bool:
    """A content filter, or a prompt that is too long by itself."""
    return bool(_ABOUT_THE_TEXT.search(message)) and not _ABOUT_OUR_LIMIT.search(message)


def named_by(status: int, message: str, dialect: Dialect, body: Collection[str]) -> Dialect | None:
    """The dialect that the refusal asks for, if it says."""
    if status == 401:
        named = [AZURE_KEY]
    elif status in (404, 405):
        named = [RESPONSES]
    elif status in (400, 422):
        named = [
            f"{BODY}{name}" for name in body if support.Pattern(rf"\b(?:{support.any_of([name])})\b").search(message)
        ]
        named += [name for name, pattern in _NAMED.items() if pattern.search(message)]
    else:
        named = []
    return next((dialect | {name} for name in named if name not in dialect), None)


def guesses(dialect: Dialect, body: Collection[str]) -> Iterator[Dialect]:
    """For a refusal that names nothing: the likely causes one by one, and then all of them."""
    extra, plain = {f"{BODY}{name}" for name in body}, {"response_format", "temperature", "max_tokens"}
    changes = ({"response_format"}, extra, {"stream"}, plain | extra, plain | extra | {"stream"})
    return iter(dict.fromkeys(dialect | change for change in changes if not change <= dialect))


def retry_after(headers: Mapping[str, str]) -> float:
    """In seconds, or 0."""
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError, OverflowError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0
