"""Applies the table of front ends to a request."""

from collections.abc import Iterable, Sequence

import jwt

from memlane_config import Settings
from memlane_config.front_ends import known_front_ends
from memlane_config.values import revealed
from memlane_proxy.http.call import Call
from memlane_proxy.http.errors import Skip

_CLOCK_SKEW = 60


class FrontEnds:
    def __init__(self, settings: Settings) -> None:
        self._rows = [*settings.front_ends, *known_front_ends()]
        self._secret = revealed(settings.front_end_secret)
        self.headers = frozenset(name for row in self._rows for name in row.headers)
        self.user_headers = [row.user_header for row in self._rows if row.user_header]
        self.conversation_headers = [row.conversation_header for row in self._rows if row.conversation_header]

    def signed_user(self, call: Call) -> str:
        """A token that cannot be checked names nobody, and no weaker source is asked in its place."""
        tokens = (call.single(row.token_header) for row in self._rows if row.token_header)
        if not (token := next(filter(None, tokens), "")):
            return ""
        if not self._secret:
            raise Skip("unchecked-token")
        try:
            return str(jwt.decode(token, self._secret, ["HS256"], {"require": ["sub"]}, leeway=_CLOCK_SKEW)["sub"])
        except jwt.PyJWTError:
            raise Skip("invalid-token") from None

    def is_temporary(self, conversation: str | None) -> bool:
        return bool(conversation and any(conversation.startswith(tuple(row.temporary_prefixes)) for row in self._rows))

    def is_background(self, call: Call, text: str, system: str) -> bool:
        """`text` is unwrapped first, since a document may hold anything."""
        return any(
            (row.task_header and call.headers.get(row.task_header, "").strip()[:2] not in ("", "{{"))
            or _any_marked(text, row.background)
            or _any_marked(system, row.background_system)
            for row in self._rows
        )

    def own_words(self, text: str) -> str:
        for row in self._rows:
            for opening, closing in row.wrappers:
                # A background call may quote a wrapped message. Then its own tag closes after the wrapper has.
                after = text.rpartition(closing)[2]
                if closing in text and _has(text, opening) and not _quoted_in_background(text, after, row.background):
                    text = after.strip()
            for opening, closing in row.additions:
                first, *rest = text.split(opening)
                if rest:
                    kept = (part.partition(closing)[2] if closing in part else opening + part for part in rest)
                    text = (first + "".join(kept)).strip()
        return text


def _quoted_in_background(text: str, after: str, background: Sequence[Sequence[str]]) -> bool:
    closings = (f"</{mark[1:]}" for marks in background for mark in marks if mark.startswith("<"))
    return _any_marked(text, background) and any(closing in after for closing in closings)


def _any_marked(text: str, lists: Iterable[Sequence[str]]) -> bool:
    return any(all(_has(text, mark) for mark in marks) for marks in lists)


def _has(text: str, mark: str) -> bool:
    return text.lstrip().startswith(mark[1:]) if mark.startswith("^") else mark in text
