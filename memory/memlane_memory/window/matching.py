"""Tells of each earlier turn whether it is stored, must never be, or is yet to be."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from propcache import cached_property
from sqlalchemy import Connection

from memlane_memory.model import Scope
from memlane_memory.priority import with_pauses
from memlane_memory.store import erasures, messages, turns
from memlane_memory.store.history import said_digest
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.store.turns import TurnRow
from memlane_memory.window.past import PastMessage, PastTurn

_TELLING = 40
"""Characters. A shorter message, such as "yes", may have been said in any conversation."""


@dataclass(frozen=True)
class Match:
    turn: PastTurn
    row: TurnRow | None = None
    """If it was stored as this very turn."""
    conversation_id: int | None = None
    """Where it is stored, as far as that can be told."""
    missing: Sequence[PastMessage] = ()
    """Those of its messages that are yet to be stored."""
    only_read: bool = False
    """Whether it was said in mode `read`, and so is not stored."""


@dataclass(frozen=True)
class Matcher:
    connection: Connection
    tx: ScopeTransaction | None
    scope: Scope
    past: Sequence[PastTurn]
    edited: Collection[str]
    """The messages that the request itself stores, as edits of stored ones."""

    def matches(self) -> Iterator[Match]:
        # What came before an erased turn may tell the same thing, or belong to a conversation that was erased whole.
        erased = (at for at, turn in enumerate(self.past) if erasures.of_turn(self.scope, turn.key) in self._marks)
        last_erased = max(erased, default=-1)
        for at, turn in with_pauses(enumerate(self.past)):
            match = self._match(turn)
            if at <= last_erased or self._was_unstored(turn) or turn.said.message.content in self.edited:
                yield replace(match, missing=())
            elif self._was_unstored(turn, only_read=True):
                yield replace(match, missing=(), only_read=turn.said in match.missing)
            else:
                yield match

    def _match(self, turn: PastTurn) -> Match:
        row = self._by_key.get(turn.key)
        if row and not turn.parent_key and row.replies and not any(each.digest in row.replies for each in turn.replies):
            row = row if row.conversation_id in {each.conversation_id for each in self._later_rows} else None
        if known := row or self._by_exchange.get(turn.exchange):
            others = [each for each in turn.replies if each.digest not in (known.replies or ())]
            # A reply in other words than the stored one may repeat what has been erased since.
            missing = self._unknown([*turn.greeting, *others]) if known.seen_at > self._erased_at else []
            size = sum(len(each.message.content) for each in (turn.said, *turn.replies))
            return Match(turn, row, known.conversation_id if row or size >= _TELLING else None, missing)
        missing, stored_in = self._unknown([*turn.greeting, turn.said, *turn.replies]), self._where(turn.said)
        if not stored_in and turn.said.text and turn.said not in missing:
            return Match(turn)  # It was erased, and its reply may repeat it.
        if not stored_in or len(turn.said.text) >= _TELLING:
            return Match(turn, None, stored_in, missing)
        if missing:
            said = (*turn.greeting, turn.said, *turn.replies)
            return Match(turn, missing=[each for each in said if each is turn.said or each in missing])
        return Match(turn, None, next((self._where(each) for each in turn.replies if len(each.text) >= _TELLING), None))

    def _unknown(self, said: Sequence[PastMessage]) -> list[PastMessage]:
        """Those that are neither stored nor erased."""
        absent = [each for each in said if each.text and not self._where(each)]
        subjects = [[erasures.of_words(self.scope, wording) for wording in each.wordings] for each in absent]
        erased = erasures.find(self.connection, [subject for some in subjects for subject in some])
        return [each for each, own in zip(absent, subjects, strict=True) if erased.keys().isdisjoint(own)]

    def _where(self, said: PastMessage) -> int | None:
        return next(filter(None, map(self._by_words.get, said.wordings)), None)

    def _was_unstored(self, turn: PastTurn, *, only_read: bool = False) -> bool:
        return any(subject in self._marks for subject in self._unstored(turn, only_read))

    def _unstored(self, turn: PastTurn, only_read: bool) -> Iterator[str]:
        subject = partial(erasures.of_unstored, self.scope, only_read=only_read)
        return map(subject, {turn.whole, turn.said.digest or ""})

    @cached_property
    def _marks(self) -> Collection[str]:
        subjects = [erasures.of_turn(self.scope, turn.key) for turn in self.past]
        subjects += [each for turn in self.past for read in (False, True) for each in self._unstored(turn, read)]
        return erasures.find(self.connection, subjects)

    @cached_property
    def _erased_at(self) -> float:
        found = erasures.find(self.connection, [erasures.of_any_part(self.tx.id)] if self.tx else [])
        return max((each.at for each in found.values()), default=0)

    @cached_property
    def _by_key(self) -> Mapping[str, TurnRow]:
        return turns.having(self.tx, "key", [turn.key for turn in self.past]) if self.tx else {}

    @cached_property
    def _later_rows(self) -> list[TurnRow]:
        """Unlike the first, they cannot belong to another chat that opened with the same words."""
        return [self._by_key[turn.key] for turn in self.past if turn.parent_key and turn.key in self._by_key]

    @cached_property
    def _by_exchange(self) -> Mapping[str, TurnRow]:
        """For a history that the client has changed further up, or has given another id."""
        return turns.having(self.tx, "exchange", [turn.exchange for turn in self.past]) if self.tx else {}

    @cached_property
    def _by_words(self) -> Mapping[str, int]:
        """The conversation of each stored text. It reads them all, and only imports and unseen turns need it."""
        stored = messages.texts(self.tx, ["user", "assistant"]) if self.tx else ()
        return {said_digest(text): conversation_id for _, conversation_id, text in stored}
