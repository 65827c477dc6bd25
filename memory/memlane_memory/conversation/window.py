"""Chooses where a history is cut to fit a window, and works out how a cut edits a request. It does no I/O.

A turn is numbered by the user's messages, from 0. A step is the number of tool results that a turn has had so far. A
place is a message's index in the request's body.
"""

from bisect import bisect_left
from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

from propcache import cached_property

from memlane_memory.conversation.request import HEADS, PER_MESSAGE, Edit, Entry, Request, Sizes, actions_in, tokens_of
from memlane_memory.conversation.transcript import Prefixes, Transcript
from memlane_memory.recall.block import write_cut_steps
from memlane_memory.recall.query import CutTurns
from memlane_memory.store.cuts import Cut
from memlane_memory.text.actions import ActionText
from memlane_memory.values.chats import Action, digest

PER_BLOCK = 2 * PER_MESSAGE
"""The tokens that joining a block to its message may add."""

_SHARE_AFTER_CUT = 1 / 4
"""The share of the available tokens that turns fill after a cut. The rest then fills up, until the next cut."""
_SHARES_FOR_LATEST_TURNS = (3 / 4, 1 / 2)
"""The larger shares that turns may fill in order to keep the previous turn, and the one before that."""
_ROOMY_SHARE = 1 / 2
"""Up to this share no turn is cut, since dropping the blocks makes enough room."""
_TURNS_BETWEEN_CUTS = 12
"""Blocks are paced so that the room that a cut frees lasts for about this many turns."""
_SLOWEST_PACE = 1 / 60
"""The smallest share of the window that each turn adds to the allowance for blocks."""
_TURNS_IN_ADVANCE = 2
"""The allowance for blocks runs this many turns ahead."""
_BURST_MESSAGES_KEPT = 4
"""Up to this many earlier messages of a burst count as part of the last turn."""
_SHARE_FOR_CUT_STEPS = 1 / 10
"""The share of the window in which the model is told of the steps that are left out."""
_STEPS_TOLD = 12
_LONGEST_STEP_TOLD = 120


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
    _step_lines: dict[Action, str] = field(default_factory=dict)

    def key_at(self, turn: int, step: int) -> str | None:
        """Returns the key of a cut that is made at this turn and step, or None if the history does not reach them.

        At step 0 the key leaves out the turn's own words, so that the cut holds for any other message in their place.
        """
        if turn >= len(self._starts):
            return None
        results = self._results_of(turn)
        if step > len(results):
            return None

        prefix = self.prefixes.before[self._starts[turn]]
        if not step:
            return digest(prefix, str(self.limit))

        entries = self._request.entries
        message = entries[self._request.users[turn]]
        result = entries[results[step - 1]]
        return digest(prefix, str(self.limit), message.text, *(each.call_id for each in result.results if each.call_id))

    def applied(self, cut: Cut) -> AppliedCut:
        """Returns what the cut changes in this request."""
        if not cut.key:
            return NO_CUT

        turn_place = self._starts[cut.turn]
        newest_place = turn_place
        if cut.step:
            result_index = self._results_of(cut.turn)[cut.step - 1]
            newest_place = self._request.entries[result_index].place

        summary = {self._starts[cut.start]: cut.summary} if cut.summary else {}
        # Thinking is bound to all that came before it, and that has changed.
        edit = self._edit(cut)
        edit = replace(edit, blocks=summary, unthink=range(newest_place)).with_blocks(edit.blocks, range(0))
        cut_turns = CutTurns(cut.start, cut.conversation_ids, self._allowance(cut))
        return AppliedCut(edit, turn_place, cut_turns)

    def tokens(self, edit: Edit | None) -> int:
        """Returns the tokens that the messages take once the edit is made."""
        sizes = self.sizes
        edit = edit or Edit()
        cut = sum(self._cuttable[places.stop] - self._cuttable[places.start] for places in (edit.cut, edit.cut_steps))
        shortened = sum(sizes.whole[place] - sizes.shortened[place][edit.head] for place in edit.shortened)
        thinking = sum(n for place, n in sizes.thinking.items() if place in edit.unthink and not edit.leaves_out(place))
        added = sum(PER_BLOCK + tokens_of(block) for block in edit.blocks.values())
        return sizes.total - cut - shortened - thinking + added

    def next_cut(self, last: Cut, *, cuts_turns: bool = True) -> Cut | None:
        """Returns a cut that is a large step on from the last one, or None if even the last turn alone is too long."""
        turn = len(self._starts) - 1
        step = len(self._results_of(turn))
        key = self.key_at(turn, step) or ""
        same_start = replace(last, key=key, turn=turn, step=step, shortened=0, head=HEADS[0])

        starts = [last.start]
        if cuts_turns:
            starts += [start for start in self._may_start if start > last.start]
        shortest = self._shortened(_starting_at(same_start, starts[-1], last))
        if self._size(shortest) > self.limit or (shortest.steps_cut and self._share(shortest) > _ROOMY_SHARE):
            return self._shortest_loop(shortest)

        # A tool loop's old results go before any turn does.
        if self._old_results(shortest):
            same_start = self._shortened(same_start)
        if self._share(same_start) <= _ROOMY_SHARE:
            return same_start
        return self._extended(shortest, starts[:-1], last)

    @property
    def fits_uncut(self) -> bool:
        return self.sizes.total <= self.limit

    @property
    def is_mid_turn(self) -> bool:
        return bool(self._results_of(len(self._starts) - 1))

    @property
    def is_partial(self) -> bool:
        """Whether the request has more messages than memory reads."""
        places_read = {entry.place for entry in self._request.entries} - {-1}
        return len(places_read) < len(self.sizes.whole)

    @property
    def _request(self) -> Request:
        return self.transcript.request

    def _extended(self, cut: Cut, earlier_starts: Sequence[int], last: Cut) -> Cut:
        """Returns the cut with its start moved back, for as long as the turns that it keeps stay within their share."""
        for back, start in enumerate(reversed(earlier_starts)):
            share = _SHARE_AFTER_CUT
            if back < len(_SHARES_FOR_LATEST_TURNS):
                share = _SHARES_FOR_LATEST_TURNS[back]

            longer = _starting_at(cut, start, last)
            added_results = len(self._old_results(longer)) - len(self._old_results(cut))
            if cut.shortened or (back == 0 and self._share(longer) > share):
                longer = replace(longer, shortened=cut.shortened + added_results)

            if cut.step:
                share = min(share, _ROOMY_SHARE)
            elif back == 0 and self._share(longer) > share:
                # The previous turn's request and reply are worth keeping, even without the steps between them.
                longer = self._with_steps_cut(longer)
            if self._share(longer) > share:
                break
            cut = longer
            if cut.steps_cut:
                break
        return cut

    def _shortest_loop(self, cut: Cut) -> Cut | None:
        """Returns the cut without a tool loop's early steps, or None if that is of no use.

        If the newest step is too long by itself, the window is exceeded by that much, and not by the whole loop.
        """
        shorter = self._with_steps_cut(cut)
        excess = self._size(shorter) - self.limit
        if excess <= 0:
            return shorter
        newest_step = self._cuttable[-1] - self._cuttable[self._steps_cut(shorter).stop]
        return shorter if shorter.steps_cut and excess <= newest_step else None

    def _with_steps_cut(self, cut: Cut) -> Cut:
        """Returns the cut with as many of its first tool loop's steps left out as it takes to leave room."""

        def without(count: int) -> Cut:
            fewer = replace(cut, steps_cut=count, head=HEADS[0])
            return replace(fewer, shortened=len(self._old_results(fewer)))

        counts = range(max(cut.steps_cut, 1), len(self._steps_from(cut.start)))
        if not counts:
            return cut
        first = bisect_left(counts[:-1], True, key=lambda count: self._share(without(count)) <= _SHARE_AFTER_CUT)
        return self._shortened(without(counts[first]))

    def _steps_from(self, start: int) -> list[int]:
        """Returns the place at which each step begins, in the first tool loop from this turn on."""
        return next((steps for turn, steps in self._loops.items() if turn >= start), [])

    def _steps_cut(self, cut: Cut) -> range:
        steps = self._steps_from(cut.start)[: cut.steps_cut + 1]
        return range(steps[0], steps[-1]) if len(steps) > 1 else range(0)

    def _in_place_of(self, places: range) -> dict[int, str]:
        """Returns the block that tells the model of the steps that are left out, by the place of their turn."""
        if not places:
            return {}
        actions = actions_in([entry for entry in self._request.entries if entry.place in places])
        lines = [self._step_line(action) for action in actions[-_STEPS_TOLD:]]
        turn_place = self._starts[bisect_left(self._starts, places.start) - 1]
        return {turn_place: write_cut_steps(len(actions), lines, int(_SHARE_FOR_CUT_STEPS * self.limit))}

    def _step_line(self, action: Action) -> str:
        """Returns a call and its outcome in brief. Each is written once, though many cuts are tried."""
        if action not in self._step_lines:
            written = ActionText.of(action.name, action.arguments, "", ())
            written = written.answered(action.result, action.failed, (), with_error=False)
            self._step_lines[action] = f"{written.call[:_LONGEST_STEP_TOLD]} {written.outcome_line}"
        return self._step_lines[action]

    def _shortened(self, cut: Cut) -> Cut:
        """Returns the cut with as many of its old tool results shortened as it takes to leave room."""

        def leaves_room(count: int) -> bool:
            return self._share(replace(cut, shortened=count)) <= _SHARE_AFTER_CUT

        count = bisect_left(range(len(self._old_results(cut))), True, key=leaves_room)
        shortened = replace(cut, shortened=count)
        if count and self._share(shortened) > _ROOMY_SHARE:
            return replace(shortened, head=HEADS[-1])
        return shortened

    def _share(self, cut: Cut) -> float:
        """Returns the share that the kept turns take of the room that the instructions and the summary leave."""
        fixed = self._instruction_tokens + self._cuttable[self._opening]
        room = max(self.limit - fixed - tokens_of(cut.summary), 1)
        return (self._size(cut) - fixed) / room

    def _size(self, cut: Cut) -> int:
        """Returns the tokens that the messages take after the cut, without any thinking, summary or recalled block."""
        every_place = range(len(self.sizes.whole))
        return self.tokens(replace(self._edit(cut), unthink=every_place))

    def _edit(self, cut: Cut) -> Edit:
        places = range(self._opening, self._starts[cut.start]) if cut.start else range(0)
        shortened = self._old_results(cut)[: cut.shortened]
        steps = self._steps_cut(cut)
        head = cut.head if shortened else 0
        return Edit(blocks=self._in_place_of(steps), cut=places, cut_steps=steps, shortened=shortened, head=head)

    def _allowance(self, cut: Cut) -> int:
        """Returns the tokens that the blocks since the cut may take by now.

        Each turn adds what it can spare, assuming that the turns to come are as long as those so far. What a turn does
        not use is saved for later ones.
        """
        kept = self._cuttable[self._starts[cut.turn]] - self._cuttable[self._starts[cut.start]]
        free = self.limit - self._instruction_tokens - kept - tokens_of(cut.summary)
        average_turn = self._cuttable[-1] / len(self._starts)
        spare = free / _TURNS_BETWEEN_CUTS - average_turn
        per_turn = max(spare, _SLOWEST_PACE * self.limit)
        turns_since_cut = len(self._starts) - cut.turn
        return int(per_turn * (turns_since_cut + _TURNS_IN_ADVANCE))

    def _old_results(self, cut: Cut) -> Sequence[int]:
        """Returns the places of the tool results that are sent, except those that the model has yet to answer."""
        first_place = self._starts[cut.start] if cut.start else 0
        steps = self._steps_cut(cut)
        return [place for place in self._answered[bisect_left(self._answered, first_place) :] if place not in steps]

    def _results_of(self, turn: int) -> list[int]:
        """Returns the indexes, among the entries, of the turn's tool results."""
        users = self._request.users
        entries = self._request.entries
        end = users[turn + 1] if turn + 1 < len(users) else len(entries)
        return [index for index in range(users[turn], end) if entries[index].role == "tool"]

    @property
    def _instruction_tokens(self) -> int:
        return self.sizes.total - self._cuttable[-1]

    @cached_property
    def _answered(self) -> list[int]:
        """The places of the tool results that come before the last reply."""
        replies = (entry.place for entry in reversed(self._request.entries) if entry.role == "assistant")
        last_reply = next(replies, 0)
        return [place for place in self.sizes.shortened if place < last_reply]

    @cached_property
    def _loops(self) -> dict[int, list[int]]:
        """The places at which steps begin, by turn, for the turns that have several."""
        users = self._request.users
        entries = self._request.entries
        loops = {}
        for turn, (first, end) in enumerate(pairwise([*users, len(entries)])):
            steps = _step_places(entries[first + 1 : end], self.sizes.instructions)
            if len(steps) > 1:
                loops[turn] = steps
        return loops

    @cached_property
    def _starts(self) -> list[int]:
        """The place of each turn's message."""
        return [self._request.entries[index].place for index in self._request.users]

    @cached_property
    def _cuttable(self) -> list[int]:
        """For each place, the tokens before it that are not instructions."""
        sizes = (0 if place in self.sizes.instructions else size for place, size in enumerate(self.sizes.whole))
        return list(accumulate(sizes, initial=0))

    @cached_property
    def _opening(self) -> int:
        """How many messages stay at the start. A program may put its instructions there, as the user's."""
        before = self._request.entries[: self._request.users[0]]
        is_opening = not self.is_partial and all(entry.role in ("system", "user") for entry in before)
        return self._starts[0] if is_opening else 0

    @cached_property
    def _may_start(self) -> list[int]:
        """The turns that can come first after a cut: they are not empty, and do not part a call from its result."""
        within_calls = _places_within_calls(self._request.entries)
        last_turn = len(self._starts) - 1 - min(self.transcript.turn.burst, _BURST_MESSAGES_KEPT)

        turns = []
        for turn, index in enumerate(self._request.users[: last_turn + 1]):
            entry = self._request.entries[index]
            if entry.place not in within_calls and (entry.text or entry.attachments):
                turns.append(turn)
        return turns


def _starting_at(cut: Cut, start: int, last: Cut) -> Cut:
    """Returns the cut with another first turn. Steps that the last cut left out of that turn stay out."""
    return replace(cut, start=start, steps_cut=last.steps_cut if start == last.start else 0)


def _step_places(entries: Sequence[Entry], instructions: Set[int]) -> list[int]:
    """Returns the place at which each of a turn's steps begins. A step is a reply with all the results of its calls."""
    places = []
    next_step = None
    is_between_steps = True
    unanswered = 0
    last_place = None
    for entry in entries:
        if is_between_steps and next_step is None and entry.place != last_place and entry.place not in instructions:
            next_step = entry.place
        if entry.role == "assistant" and next_step is not None:
            places.append(next_step)
            next_step = None
            is_between_steps = False

        unanswered += len(entry.calls)
        if entry.role == "tool":
            unanswered = max(unanswered - len(entry.results), 0)
            is_between_steps = not unanswered
            next_step = None
        last_place = entry.place
    return places


def _places_within_calls(entries: Sequence[Entry]) -> set[int]:
    """Returns the places after each tool call, up to and including that of its result."""
    call_places: dict[str, int] = {}
    first_call_by_result: dict[int, int] = {}
    for entry in entries:
        call_places |= {call.id: entry.place for call in entry.calls}
        if entry.role == "tool":
            # A result that names no known call is taken to answer the latest one.
            latest = next(reversed(call_places.values()), 0)
            answered = (call_places.get(result.call_id, latest) for result in entry.results)
            first_call_by_result[entry.place] = min(answered, default=latest)
    return {place for result, call in first_call_by_result.items() for place in range(call + 1, result + 1)}
