"""The marks that bar a turn from the store: it was said off the record, or it has been erased.

A client goes on sending such a turn in its history, and the model may repeat it. A mark is only a hash.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from propcache import cached_property
from sqlalchemy import Connection

from memlane_memory.conversation.transcript import EarlierTurn, Transcript
from memlane_memory.store import messages, tombstones, turns
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.clues import clues_of
from memlane_memory.text.language import language_of
from memlane_memory.text.lengths import clipped
from memlane_memory.text.particulars import telling_clues
from memlane_memory.text.pastes import likely_pasted, stretches
from memlane_memory.text.sentences import sentence_spans
from memlane_memory.values.chats import Scope, words_hash

_LEFT_OUT = "[left out]"
_READ = 2000
_MOST_BARRED = 20
_FEW_WORDS = 4
"""If a barred message has no more words of its own than this, any one of them repeats it."""


def off_the_record(scope: Scope, texts: Sequence[str], *, only_read: bool = False) -> set[str]:
    """Returns the marks for messages that are not to be stored. `only_read` ones are no secret."""
    marks = {tombstones.of_unstored(scope, words_hash(text), only_read=only_read) for text in texts}
    return marks if only_read else marks | {tombstones.of_any_unstored(scope)}


def asks_off_the_record(text: str) -> bool:
    """Whether the user's own words plainly ask for this message not to be remembered."""
    ends = clipped(text, _READ)
    language = language_of(ends)
    if not language.has("off_the_record", ends):
        return False
    own = (part for part, is_pasted in stretches(ends, likely_pasted(ends)) if not is_pasted)
    return any(language.has("off_the_record", part) for part in own)


@dataclass(frozen=True)
class Marks:
    """The marks on some of a history's turns."""

    connection: Connection
    scope: Scope
    earlier: Sequence[EarlierTurn]
    pending: Collection[str] = ()
    """Marks that this process has yet to write."""

    def is_erased(self, turn: EarlierTurn) -> bool:
        return tombstones.of_turn(self.scope, turn.key) in self._found

    def is_off_the_record(self, turn: EarlierTurn) -> bool:
        """Whether it was said in mode `off`, or during a pause."""
        return not self._found.isdisjoint(self._unstored(turn, only_read=False))

    def was_only_read(self, turn: EarlierTurn) -> bool:
        return not self._found.isdisjoint(self._unstored(turn, only_read=True))

    def bar(self, turn: EarlierTurn) -> bool:
        return self.is_erased(turn) or self.is_off_the_record(turn) or self.was_only_read(turn)

    def _unstored(self, turn: EarlierTurn, *, only_read: bool) -> list[str]:
        hashes = [turn.said] if turn.sent is turn.message else [turn.said, words_hash(turn.sent.content)]
        return [tombstones.of_unstored(self.scope, each, only_read=only_read) for each in hashes]

    @cached_property
    def _found(self) -> set[str]:
        wanted = []
        for turn in self.earlier:
            wanted.append(tombstones.of_turn(self.scope, turn.key))
            wanted += self._unstored(turn, only_read=False) + self._unstored(turn, only_read=True)
        return {*tombstones.find(self.connection, wanted), *(each for each in wanted if each in self.pending)}


@dataclass(frozen=True)
class BarredWords:
    """The words that only the barred turns of a history have."""

    telling: frozenset[str] = frozenset()
    """Names, numbers and private terms. One of them repeats its turn."""
    others: frozenset[str] = frozenset()
    """Two of them do."""

    @classmethod
    def of(cls, tx: ScopeTransaction, scope: Scope, transcript: Transcript, pending: Collection[str]) -> "BarredWords":
        earlier = transcript.recent
        signs = [tombstones.of_any_part(tx.id), tombstones.of_any_unstored(scope)]
        if not earlier or not (signs[1] in pending or tombstones.find(tx.connection, signs)):
            return cls()
        said, replies = _barred_texts(tx, scope, Marks(tx.connection, scope, earlier, pending))
        if not said and not replies:
            return cls()

        standing = [transcript.turn.text, *(turn.text for turn in earlier if turn not in said)]
        standing += _what_is_left(tx, list(said))
        free = set[str]().union(*map(_clues, standing))
        telling, others = set[str](), set[str]()
        for text in [*(turn.text for turn in said[-_MOST_BARRED:]), *replies[-_MOST_BARRED:]]:
            telling |= telling_clues(clipped(text, _READ))
        for turn in said[-_MOST_BARRED:]:
            own = _clues(turn.text) - free
            (telling if len(own) <= _FEW_WORDS else others).update(own)
        return cls(frozenset(telling - free), frozenset(others))

    def taken_out_of(self, reply: str) -> str:
        """Returns the reply without the sentences that repeat a barred turn, or nothing if no other is left."""
        if not self.telling and not self.others:
            return reply
        sentences = [reply[start:end] for start, end in sentence_spans(reply)]
        repeats = [self._are_in(sentence) for sentence in sentences]
        if all(repeats):
            return ""
        kept = (f" {_LEFT_OUT}" if repeat else sentence for sentence, repeat in zip(sentences, repeats, strict=True))
        return "".join(kept).strip() if any(repeats) else reply

    def _are_in(self, sentence: str) -> bool:
        words = _clues(sentence)
        return not self.telling.isdisjoint(words) or len(self.others & words) > 1


def _barred_texts(tx: ScopeTransaction, scope: Scope, marks: Marks) -> tuple[list[EarlierTurn], list[str]]:
    """Returns the turns that are secret or erased, and the replies that are: theirs, and those that repeated them."""
    secret = [turn for turn in marks.earlier if marks.is_off_the_record(turn)]
    # The same words may have been said on the record in this chat.
    stored = turns.having(tx, "key", [turn.key for turn in secret])
    said = [turn for turn in marks.earlier if marks.is_erased(turn) or (turn in secret and turn.key not in stored)]

    subjects = {turn: tombstones.of_words(scope, words_hash(turn.reply)) for turn in marks.earlier if turn.reply}
    erased = tombstones.find(tx.connection, list(subjects.values()))
    return said, [turn.reply for turn, subject in subjects.items() if subject in erased or turn in said]


def _what_is_left(tx: ScopeTransaction, barred: Sequence[EarlierTurn]) -> list[str]:
    """Returns what is still stored of these turns' messages, after a fact was cut out of them."""
    rows = turns.having(tx, "key", [turn.key for turn in barred[-_MOST_BARRED:]]).values()
    return [each.content for row in rows for each in messages.of_turn(tx, row.id) if each.role == "user"]


def _clues(text: str) -> set[str]:
    return set(clues_of(clipped(text, _READ)).exact)
