"""Chooses where a history is cut to fit a window, and tells what a cut makes of a request. It does no I/O."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from propcache import cached_property

from memlane_memory.conversation.request import HEADS, PER_MESSAGE, Edit, Request, Sizes, tokens_of
from memlane_memory.conversation.transcript import Prefixes, Transcript
from memlane_memory.recall.query import CutTurns
from memlane_memory.store.cuts import Cut
from memlane_memory.values.chats import digest

PER_BLOCK = 2 * PER_MESSAGE
"""The tokens that joining a block to its message may add."""

_AFTER_A_CUT = 1 / 4
"""Of the room that the instructions leave. The rest then fills up, until the next cut."""
_FOR_THE_LATEST = (3 / 4, 1 / 2)
"""So much may be taken in order to keep the turn before, and the one before that."""
_ROOMY = 1 / 2
"""Up to this share no turn is cut, since dropping the blocks makes room enough."""
_TURNS_BETWEEN_CUTS = 12
_SLOWEST_PACE = 1 / 60
_ADVANCE = 2
_TOGETHER = 4
"""Of a burst, so many messages count as the last turn besides its own."""


@dataclass(frozen=True)
class AppliedCut:
    """A cut, as it falls in one request."""

    edit: Edit = field(default_factory=Edit)
    since: int = 0
    """The place of the first message whose block is still sent."""
    cut_turns: CutTurns | None = None


NO_CUT = AppliedCut()


@dataclass(frozen=True)
class Window:
    """A request's messages, and the most tokens that they may take."""

    transcript: Transcript
    prefixes: Prefixes
    sizes: Sizes
    limit: int

    def key_at(self, turn: int, step: int) -> str | None:
        """Before its first step a turn's own words are left out, so that a cut holds for any other in its place."""
        if turn >= len(self._starts) or step > len(results := self._results_of(turn)):
            return None
        entries, before = self._request.entries, self.prefixes.before[self._starts[turn]]
        own = [entries[self._request.users[turn]].text, *entries[results[step - 1]].answers] if step else []
        return digest(before, str(self.limit), *own)

    def applied(self, cut: Cut) -> AppliedCut:
        if not cut.key:
            return NO_CUT
        made_at = self._starts[cut.turn]
        newest = self._request.entries[self._results_of(cut.turn)[cut.step - 1]].place if cut.step else made_at
        summary = {self._starts[cut.start]: cut.summary} if cut.summary else {}
        # Thinking is bound to all that came before it, and that has changed.
        edit = replace(self._edit(cut), blocks=summary, unthink=range(newest))
        return AppliedCut(edit, made_at, CutTurns(cut.start, cut.conversation_ids, self._allowance(cut)))

    def tokens(self, edit: Edit | None) -> int:
        """Of the messages, once they are so edited."""
        sizes, edit = self.sizes, edit or Edit()
        left_out = self._cuttable[edit.cut.stop] - self._cuttable[edit.cut.start]
        left_out += sum(sizes.whole[place] - sizes.shortened[place][edit.head] for place in edit.shortened)
        left_out += sum(n for place, n in sizes.thinking.items() if place in edit.unthink and place not in edit.cut)
        return sizes.total - left_out + sum(PER_BLOCK + tokens_of(block) for block in edit.blocks.values())

    def next_cut(self, last: Cut, *, cuts_turns: bool = True) -> Cut | None:
        """A large step on from the last. None if even the last turn alone is too long."""
        turn = len(self._starts) - 1
        step = len(self._results_of(turn))
        uncut = replace(last, key=self.key_at(turn, step) or "", turn=turn, step=step, shortened=0, head=HEADS[0])
        later = [start for start in self._may_start if start > last.start and cuts_turns]
        starts = [last.start, *later]
        if self._size(chosen := self._shortened(replace(uncut, start=starts[-1]))) > self.limit:
            return None
        # A tool loop's old results go before any turn does.
        if self._share(uncut := self._shortened(uncut) if self._old_results(chosen) else uncut) <= _ROOMY:
            return uncut
        for back, start in enumerate(reversed(starts[:-1])):
            share = _FOR_THE_LATEST[back] if back < len(_FOR_THE_LATEST) else _AFTER_A_CUT
            longer = replace(chosen, start=start)
            added = len(self._old_results(longer)) - len(self._old_results(chosen))
            if chosen.shortened or (not back and self._share(longer) > share):
                longer = replace(longer, shortened=chosen.shortened + added)
            if self._share(longer) > (min(share, _ROOMY) if step else share):
                break
            chosen = longer
        return chosen

    @property
    def fits_uncut(self) -> bool:
        return self.sizes.total <= self.limit

    @property
    def is_mid_turn(self) -> bool:
        return bool(self._results_of(len(self._starts) - 1))

    @property
    def is_partial(self) -> bool:
        """Whether it is longer than memory reads."""
        return len({entry.place for entry in self._request.entries} - {-1}) < len(self.sizes.whole)

    @property
    def _request(self) -> Request:
        return self.transcript.request

    def _shortened(self, cut: Cut) -> Cut:
        """With as many of its old tool results shortened as it takes to leave room."""
        counts = range(len(self._old_results(cut)))
        count = bisect_left(counts, True, key=lambda n: self._share(replace(cut, shortened=n)) <= _AFTER_A_CUT)
        cut = replace(cut, shortened=count)
        return cut if not count or self._share(cut) <= _ROOMY else replace(cut, head=HEADS[-1])

    def _share(self, cut: Cut) -> float:
        """That its turns take, of the room that the instructions and the summary leave."""
        fixed = self.sizes.total - self._cuttable[-1] + self._cuttable[self._opening]
        return (self._size(cut) - fixed) / max(self.limit - fixed - tokens_of(cut.summary), 1)

    def _size(self, cut: Cut) -> int:
        return self.tokens(replace(self._edit(cut), unthink=range(len(self.sizes.whole))))

    def _edit(self, cut: Cut) -> Edit:
        places = range(self._opening, self._starts[cut.start]) if cut.start else range(0)
        shortened = self._old_results(cut)[: cut.shortened]
        return Edit(cut=places, shortened=shortened, head=cut.head if shortened else 0)

    def _allowance(self, cut: Cut) -> int:
        """Each turn adds what it can spare, if those to come are as long as those so far. What is not used is saved."""
        kept = self._cuttable[self._starts[cut.turn]] - self._cuttable[self._starts[cut.start]]
        free = self.limit - (self.sizes.total - self._cuttable[-1]) - kept - tokens_of(cut.summary)
        spare = free / _TURNS_BETWEEN_CUTS - self._cuttable[-1] / len(self._starts)
        return int(max(spare, _SLOWEST_PACE * self.limit) * (len(self._starts) - cut.turn + _ADVANCE))

    def _old_results(self, cut: Cut) -> Sequence[int]:
        """The places of the tool results that are sent, but for those that the model has yet to answer."""
        return self._answered[bisect_left(self._answered, self._starts[cut.start] if cut.start else 0) :]

    def _results_of(self, turn: int) -> list[int]:
        """Which entries they are."""
        users, entries = self._request.users, self._request.entries
        end = users[turn + 1] if turn + 1 < len(users) else len(entries)
        return [at for at in range(users[turn], end) if entries[at].role == "tool"]

    @cached_property
    def _answered(self) -> list[int]:
        last_reply = next((entry.place for entry in reversed(self._request.entries) if entry.role == "assistant"), 0)
        return [place for place in self.sizes.shortened if place < last_reply]

    @cached_property
    def _starts(self) -> list[int]:
        """By turn, the place of its message."""
        return [self._request.entries[at].place for at in self._request.users]

    @cached_property
    def _cuttable(self) -> list[int]:
        """By place, the tokens before it that are not instructions."""
        sizes = (0 if at in self.sizes.instructions else each for at, each in enumerate(self.sizes.whole))
        return list(accumulate(sizes, initial=0))

    @cached_property
    def _opening(self) -> int:
        """How many messages stay at the start. A program may put its instructions there, as the user's."""
        before = self._request.entries[: self._request.users[0]]
        is_opening = not self.is_partial and all(entry.role in ("system", "user") for entry in before)
        return self._starts[0] if is_opening else 0

    @cached_property
    def _may_start(self) -> list[int]:
        """The turns that can come first: not empty, and with no call before them whose result is in or after them."""
        called, spans = dict[str, int](), dict[int, int]()
        for entry in self._request.entries:
            called |= dict.fromkeys(entry.calls, entry.place)
            if entry.role == "tool":
                latest = next(reversed(called.values()), 0)
                spans[entry.place] = min((called.get(call, latest) for call in entry.answers), default=latest)
        within = {place for end, start in spans.items() for place in range(start + 1, end + 1)}
        last = len(self._starts) - 1 - min(self.transcript.turn.burst, _TOGETHER)
        said = enumerate(self._request.entries[at] for at in self._request.users[: last + 1])
        return [turn for turn, entry in said if entry.place not in within and (entry.text or entry.attachments)]
