"""Where each passage stands in its conversation."""

from dataclasses import dataclass

import numpy as np

from memlane_memory.index.postings import ranges
from memlane_memory.index.tables import ColumnTable
from memlane_memory.protocols import Ints

_PAUSE = 3600
_SEGMENT = 6


@dataclass(frozen=True)
class Layout:
    """A session is a conversation up to a long pause. A segment is a few passages of one: a topic without a name."""

    order: Ints
    """The rows, in reading order."""
    place: Ints
    """Each row's place in that order. The arrays below go by row too."""
    session: Ints
    segment: Ints
    depth: Ints
    """How many passages of the session come before."""
    segment_bounds: Ints
    by_message: Ints
    message_ids: Ints
    """The rows in the order of their messages, and the message of each."""

    @classmethod
    def of(cls, passages: ColumnTable) -> "Layout":
        order = np.lexsort((passages["message_id"], passages["conversation_id"]))
        place = np.empty_like(order)
        place[order] = np.arange(len(order))
        opens = np.ones(len(order), bool)
        opens[1:] = np.diff(passages["conversation_id"][order]) != 0
        opens[1:] |= np.diff(passages["created_at"][order]) > _PAUSE
        session = np.cumsum(opens) - 1
        depth = np.arange(len(order)) - np.flatnonzero(opens)[session]
        starts = depth % _SEGMENT == 0
        bounds = np.append(np.flatnonzero(starts), len(order))
        segment, by_message = (np.cumsum(starts) - 1)[place], np.argsort(passages["message_id"], kind="stable")
        return cls(
            order, place, session[place], segment, depth[place], bounds, by_message, passages["message_id"][by_message]
        )

    def neighbours(self, rows: Ints, step: int) -> Ints:
        """The row so many passages on in the same session, or -1."""
        places = self.place[rows] + step
        found = self.order.take(places, mode="clip")
        return np.where((self.place[found] == places) & (self.session[found] == self.session[rows]), found, -1)

    def openings(self, rows: Ints) -> Ints:
        return self.order.take(self.place[rows] - self.depth[rows])

    def rows_of_messages(self, ids: list[int]) -> Ints:
        return self.by_message[ranges(self.message_ids.searchsorted(ids), self.message_ids.searchsorted(ids, "right"))]

    def answering(self, passages: ColumnTable) -> Ints:
        """By row, the user's last passage up to it in the same session, or -1."""
        places = np.maximum.accumulate(np.where(passages["by_user"][self.order], np.arange(len(self.order)), -1))[
            self.place
        ]
        return np.where((places >= 0) & (self.session[self.order[places]] == self.session), self.order[places], -1)

    def rows_in(self, segments: Ints) -> Ints:
        return self.order[ranges(self.segment_bounds[segments], self.segment_bounds[segments + 1])]
