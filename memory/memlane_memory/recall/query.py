"""The query that a block is recalled for. It holds all that recall needs of a turn, cut to a bounded size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from sqlalchemy import Connection

from memlane_memory.priority import with_pauses
from memlane_memory.store.scope_state import ScopeState
from memlane_memory.text.lengths import LONGEST_MESSAGE, clipped
from memlane_memory.text.markup import without_blocks
from memlane_memory.values.chats import Message, Recall, Turn, burst_of

_MOST_CHARACTERS = 8000
"""A longer request is read only near its two ends."""
_MOST_OF_A_BURST = 4
"""The messages of a burst that are read besides its last. A client that keeps no replies sends a whole chat as one."""


class Position(Protocol):
    """Where a request stands in its conversation."""

    @property
    def key(self) -> str: ...

    @property
    def parent_key(self) -> str | None: ...

    def hidden_messages(self, connection: Connection, state: ScopeState, now: float) -> set[int]:
        """Returns the stored messages that the request replaces, and that must not be recalled for it."""


@dataclass(frozen=True)
class CutTurns:
    """The turns of the history that the model will not see."""

    count: int
    conversation_ids: Sequence[int]
    """The conversations in which the turns are stored."""
    allowance: int
    """The tokens that the blocks since the cut can take by now, without bringing the next cut too soon."""


@dataclass(frozen=True)
class RecallQuery:
    turn: Turn
    """The turn, shortened. Its history holds only the user's last message."""
    position: Position
    visible: str
    """The text that the model can already see."""
    budget: int
    shown: Recall
    """What earlier blocks show. It takes its share of the budget but is not written again, so a repeat adds nothing."""
    embeds: bool = True
    cut: CutTurns | None = None
    cut_text: str = ""
    only_essentials: bool = False
    """Whether to give only locked and pinned items, and facts of the highest importance."""

    @classmethod
    def of(cls, turn: Turn, position: Position, budget: int, shown: Recall | None = None) -> "RecallQuery":
        visible = _visible(turn, turn.history)
        burst = [message.content for message in burst_of(turn)[-_MOST_OF_A_BURST:]]
        before = turn.history[: len(turn.history) - len(burst)]
        earlier = next((message.content for message in reversed(before) if message.role == "user"), "")
        short = replace(
            turn,
            text=_shortened("\n".join([*burst, turn.text])),
            burst=0,
            history=[Message("user", _shortened(earlier))],
            context="",
            tool_results=(),
            actions=(),
        )
        return cls(short, position, visible, budget, shown or Recall())

    @property
    def has_words(self) -> bool:
        """False for a picture or a recording by itself. There is nothing to search by then."""
        return bool(self.turn.text)

    def without(self, cut: CutTurns, turn: Turn) -> "RecallQuery":
        """Returns the query for a model that will not see the cut turns.

        `turn` must be the turn as it came, since that is how its history was counted.
        """
        cut_text = "\n".join(message.content for message in turn.history[: _start_of(cut.count, turn)])
        return replace(self.seeing_from(cut.count, turn), cut=cut, cut_text=cut_text)

    def seeing_from(self, first_turn: int, turn: Turn) -> "RecallQuery":
        """Returns the query for a model that sees the history only from the turn with this number on."""
        return replace(self, visible=_visible(turn, turn.history[_start_of(first_turn, turn) :]))


def _start_of(number: int, turn: Turn) -> int:
    """Returns the index in the history at which the turn with this number begins. The first has any greeting."""
    if not number:
        return 0
    starts = [index for index, message in enumerate(turn.history) if message.role == "user"]
    return [*starts, len(turn.history)][number]


def _visible(turn: Turn, history: Sequence[Message]) -> str:
    texts = [turn.context, *(message.content for message in with_pauses(history)), turn.text]
    return clipped("\n".join(texts), LONGEST_MESSAGE)


def _shortened(text: str) -> str:
    text = clipped(text, LONGEST_MESSAGE)
    text = without_blocks(text).strip()
    return clipped(text, _MOST_CHARACTERS)
