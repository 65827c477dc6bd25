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
from memlane_memory.text.actions import ActionText
from memlane_memory.text.clues import clues_of
from memlane_memory.text.language import language_of
from memlane_memory.text.lengths import clipped
from memlane_memory.text.particulars import telling_clues
from memlane_memory.text.pastes import likely_pasted, stretches
from memlane_memory.text.sentences import sentence_spans
from memlane_memory.values.chats import Scope, words_hash

_LEFT_OUT = "[left out]"
_CHARACTERS_READ = 2000
"""A longer message is clipped to this many characters before it is examined."""
_MOST_BARRED = 20
"""How many of the latest barred turns a reply is checked against."""
_FEW_WORDS = 4
"""If a barred message has no more words of its own than this, any one of them repeats it."""


def off_the_record(scope: Scope, texts: Sequence[str], *, only_read: bool = False) -> set[str]:
    """Returns the marks for messages that are not to be stored. `only_read` ones are no secret."""
    marks = {tombstones.of_unstored(scope, words_hash(text), only_read=only_read) for text in texts}
    return marks if only_read else marks | {tombstones.of_any_unstored(scope)}


def asks_off_the_record(text: str) -> bool:
    """Whether the user's own words plainly ask for this message not to be remembered."""
    ends = clipped(text, _CHARACTERS_READ)
    language = language_of(ends)
    if not language.has("off_the_record", ends):
        return False
    own_words = (part for part, is_pasted in stretches(ends, likely_pasted(ends)) if not is_pasted)
    return any(language.has("off_the_record", part) for part in own_words)


@dataclass(frozen=True)
class Marks:
    """The marks on some of a history's turns."""

    connection: Connection
    scope: Scope
    earlier: Sequence[EarlierTurn]
    pending: Collection[str] = ()
    """Marks that this process has yet to write."""

    def is_erased(self, turn: EarlierTurn) -> bool:
        return tombstones.of_turn(self.scope, turn.key) in self._present

    def is_off_the_record(self, turn: EarlierTurn) -> bool:
        """Whether it was said in mode `off`, or during a pause."""
        return not self._present.isdisjoint(self._unstored(turn, only_read=False))

    def was_only_read(self, turn: EarlierTurn) -> bool:
        return not self._present.isdisjoint(self._unstored(turn, only_read=True))

    def bar(self, turn: EarlierTurn) -> bool:
        return self.is_erased(turn) or self.is_off_the_record(turn) or self.was_only_read(turn)

    def _unstored(self, turn: EarlierTurn, *, only_read: bool) -> list[str]:
        hashes = [turn.said]
        if turn.sent is not turn.message:
            hashes.append(words_hash(turn.sent.content))
        return [tombstones.of_unstored(self.scope, text_hash, only_read=only_read) for text_hash in hashes]

    @cached_property
    def _present(self) -> set[str]:
        wanted = []
        for turn in self.earlier:
            wanted.append(tombstones.of_turn(self.scope, turn.key))
            wanted += self._unstored(turn, only_read=False) + self._unstored(turn, only_read=True)
        stored = tombstones.find(self.connection, wanted)
        pending = [mark for mark in wanted if mark in self.pending]
        return {*stored, *pending}


@dataclass(frozen=True)
class BarredWords:
    """The words that only the barred turns of a history have."""

    telling: frozenset[str] = frozenset()
    """Names, numbers and private terms. One of them repeats its turn."""
    others: frozenset[str] = frozenset()
    """The other words. It takes two of them to repeat a turn."""

    @classmethod
    def of(cls, tx: ScopeTransaction, scope: Scope, transcript: Transcript, pending: Collection[str]) -> "BarredWords":
        earlier = transcript.recent
        if not earlier:
            return cls()
        any_erased = tombstones.of_any_part(tx.id)
        any_unstored = tombstones.of_any_unstored(scope)
        if any_unstored not in pending and not tombstones.find(tx.connection, [any_erased, any_unstored]):
            return cls()

        barred, replies = _barred_texts(tx, scope, Marks(tx.connection, scope, earlier, pending))
        if not barred and not replies:
            return cls()
        if transcript.request.users:
            done = (action for turn in barred[-_MOST_BARRED:] for action in transcript.request.actions_of(turn.number))
            replies += [" ".join(ActionText.of(each.name, each.arguments, each.note, ()).own_words for each in done)]

        allowed_texts = [transcript.turn.text, *(turn.text for turn in earlier if turn not in barred)]
        allowed_texts += _what_is_left(tx, barred)
        allowed = set[str]().union(*map(_clues, allowed_texts))

        latest = barred[-_MOST_BARRED:]
        telling: set[str] = set()
        for text in [*(turn.text for turn in latest), *replies[-_MOST_BARRED:]]:
            telling |= telling_clues(clipped(text, _CHARACTERS_READ))

        others: set[str] = set()
        for turn in latest:
            words = _clues(turn.text) - allowed
            if len(words) <= _FEW_WORDS:
                telling |= words
            else:
                others |= words
        return cls(frozenset(telling - allowed), frozenset(others))

    def taken_out_of(self, reply: str) -> str:
        """Returns the reply without the sentences that repeat a barred turn, or nothing if no other is left."""
        if not self.telling and not self.others:
            return reply
        sentences = [reply[start:end] for start, end in sentence_spans(reply)]
        repeats = [self.are_in(sentence) for sentence in sentences]
        if all(repeats):
            return ""
        if not any(repeats):
            return reply
        kept = (f" {_LEFT_OUT}" if repeat else sentence for sentence, repeat in zip(sentences, repeats, strict=True))
        return "".join(kept).strip()

    def are_in(self, sentence: str) -> bool:
        if not self.telling and not self.others:
            return False
        words = _clues(sentence)
        return not self.telling.isdisjoint(words) or len(self.others & words) > 1


def _barred_texts(tx: ScopeTransaction, scope: Scope, marks: Marks) -> tuple[list[EarlierTurn], list[str]]:
    """Returns the turns that are secret or erased, and the replies that are: theirs, and those that repeated them."""
    secret = [turn for turn in marks.earlier if marks.is_off_the_record(turn)]
    # The same words may have been said on the record in this chat.
    stored = turns.having(tx, "key", [turn.key for turn in secret])
    barred = [turn for turn in marks.earlier if marks.is_erased(turn) or (turn in secret and turn.key not in stored)]

    subjects = {turn: tombstones.of_words(scope, words_hash(turn.reply)) for turn in marks.earlier if turn.reply}
    erased = tombstones.find(tx.connection, list(subjects.values()))
    replies = [turn.reply for turn, subject in subjects.items() if subject in erased or turn in barred]
    return barred, replies


def _what_is_left(tx: ScopeTransaction, barred: Sequence[EarlierTurn]) -> list[str]:
    """Returns what is still stored of these turns' messages, after a fact was cut out of them."""
    rows = turns.having(tx, "key", [turn.key for turn in barred[-_MOST_BARRED:]]).values()
    return [message.content for row in rows for message in messages.of_turn(tx, row.id) if message.role == "user"]


def _clues(text: str) -> set[str]:
    return set(clues_of(clipped(text, _CHARACTERS_READ)).exact)
