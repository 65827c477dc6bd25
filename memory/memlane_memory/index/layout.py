"""Where each passage stands in its conversation."""

from dataclasses import dataclass

import numpy as np

from memlane_memory.index.postings import ranges
from memlane_memory.index.tables import ColumnTable
from memlane_memory.protocols import Ints

_PAUSE = 3600
"""A silence of more than this many seconds ends a session."""
_SEGMENT = 6
"""The most passages in a segment."""


@dataclass(frozen=True)
class Layout:
    """The passages in reading order, divided into sessions and segments.

    A session is a conversation up to a long pause. A segment is a few passages of a session, and serves as a topic
    without a name.
    """

    order: Ints
    """The rows, in reading order."""
    place: Ints
    """Each row's place in that order. `session`, `segment` and `depth` are indexed by row too."""
    session: Ints
    segment: Ints
    depth: Ints
    """How many passages of the session come before."""
    segment_bounds: Ints
    """The place at which each segment starts, followed by the end of the last one."""
    by_message: Ints
    """The rows, in the order of their messages' ids."""
    message_ids: Ints
    """The message id of each row in `by_message`."""

    @classmethod
    def of(cls, passages: ColumnTable) -> "Layout":
        order = np.lexsort((passages["message_id"], passages["conversation_id"]))
        place = np.empty_like(order)
        place[order] = np.arange(len(order))

        # These arrays are in reading order. Indexing one with `place` puts it in the order of the rows.
        opens_session = np.ones(len(order), bool)
        opens_session[1:] = np.diff(passages["conversation_id"][order]) != 0
        opens_session[1:] |= np.diff(passages["created_at"][order]) > _PAUSE
        session = np.cumsum(opens_session) - 1
        depth = np.arange(len(order)) - np.flatnonzero(opens_session)[session]
        opens_segment = depth % _SEGMENT == 0
        segment = np.cumsum(opens_segment) - 1

        by_message = np.argsort(passages["message_id"], kind="stable")
        return cls(
            order=order,
            place=place,
            session=session[place],
            segment=segment[place],
            depth=depth[place],
            segment_bounds=np.append(np.flatnonzero(opens_segment), len(order)),
            by_message=by_message,
            message_ids=passages["message_id"][by_message],
        )

    def neighbours(self, rows: Ints, step: int) -> Ints:
        """Returns, for each row, the row that is `step` passages further on in the same session, or -1."""
        places = self.place[rows] + step
        neighbours = self.order.take(places, mode="clip")
        is_in_bounds = self.place[neighbours] == places
        is_in_session = self.session[neighbours] == self.session[rows]
        return np.where(is_in_bounds & is_in_session, neighbours, -1)

    def openings(self, rows: Ints) -> Ints:
        """Returns, for each row, the first row of its session."""
        return self.order.take(self.place[rows] - self.depth[rows])

    def end_of_message(self, passages: ColumnTable, row: int) -> int:
        """Returns the last row of the message that has this one, or -1 for -1."""
        return int(self.rows_of_messages([passages["message_id"].item(row)])[-1]) if row >= 0 else -1

    def rows_of_messages(self, ids: list[int]) -> Ints:
        starts = self.message_ids.searchsorted(ids)
        ends = self.message_ids.searchsorted(ids, "right")
        return self.by_message[ranges(starts, ends)]

    def answering(self, passages: ColumnTable) -> Ints:
        """Returns, for each row, the user's last passage up to it in the same session, or -1."""
        user_places = np.where(passages["by_user"][self.order], np.arange(len(self.order)), -1)
        last_places = np.maximum.accumulate(user_places)[self.place]
        last_rows = self.order[last_places]
        is_in_session = self.session[last_rows] == self.session
        return np.where((last_places >= 0) & is_in_session, last_rows, -1)

    def rows_in(self, segments: Ints) -> Ints:
        return self.order[ranges(self.segment_bounds[segments], self.segment_bounds[segments + 1])]
