"""Makes one block, within one budget, of the user's memories and the shared ones."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from memlane_memory.model import Reason, Recall
from memlane_memory.recall import block
from memlane_memory.recall.block import BlockLine, Group, SharedLine
from memlane_memory.recall.composing import Source, packed
from memlane_memory.recall.packing import Packing
from memlane_memory.recall.query import RecallQuery
from memlane_memory.recall.reasons import reasons_for
from memlane_memory.recall.shared import SharedMatches, fitting
from memlane_memory.reports import ALWAYS

_FRAME = 38
_HANDOVER = 12
_FOR_LATER_SPACES = 0.3
_LITTLE = 0.25
_SESSIONS = 2**32


def assemble(sources: Sequence[Source], shared: SharedMatches, query: RecallQuery, today: date) -> Recall:
    bare = query.turn.steered or query.budget < 10 * _HANDOVER
    room, sources = query.budget - _FRAME - _HANDOVER * (not bare), sorted(sources, key=lambda each: -each.reading.need)
    offered = [
        [line for line in some if line.item.text not in query.visible] for some in (shared.pinned, shared.nearest)
    ]
    # Most often they take little, and then the user's memory need be packed only once.
    wanted = fitting([*offered[0], *offered[1]], room)[1]
    packings, used = _packed(sources, query, room - wanted if wanted <= _LITTLE * room else room)
    if wanted and _is_over(packings):
        packings, used = _packed(sources, query, room)
    free = room - sum(packing.for_always for packing in packings)
    pinned, cost = fitting(offered[0], free)
    allowance = max(room - used - cost, _share(offered[1], sources, free - cost))
    nearest, more = fitting(offered[1], allowance, beside=pinned)
    if cost + more and used + cost + more > room:
        packings, _ = _packed(sources, query, room - cost - more)
    found = _written(packings, lines := [*pinned, *nearest], query, today, bare=bare)
    reasons = [
        reason
        for source, packing in zip(sources, packings, strict=True)
        for reason in reasons_for(found, packing, source.reading.ranking)
    ]
    for line in (line for some in offered for line in some if line.item.id not in query.shown.item_ids):
        why = "no_room" if line not in lines else "pinned" if line.item.pinned else "matches"
        reasons.append(Reason("item", line.item.id, round(line.score, 2), "shared", line in lines, why))
    is_over = _is_over(packings) or len(pinned) < len(offered[0])
    return replace(found, failed={"pinned": "over-budget"} if is_over else {}, reasons=reasons)


def _packed(sources: Sequence[Source], query: RecallQuery, room: int) -> tuple[list[Packing], int]:
    """With the tokens that they take."""
    packings, left = [], room
    for source in sources:
        own = left if source is sources[-1] else int(left * (1 - _FOR_LATER_SPACES))
        packings.append(packing := packed(source, query, own))
        left -= own - packing.left - packing.unearned
    return packings, room - left


def _is_over(packings: Sequence[Packing]) -> bool:
    return any("no_room" in packing.why.values() for packing in packings)


def _share(nearest: Sequence[SharedLine], sources: Sequence[Source], free: int) -> float:
    """Where not all fits, the room goes by how closely each side's best matches the request."""
    if not nearest:
        return 0
    rankings = (source.reading.ranking for source in sources)
    theirs, own = nearest[0].score, max((each.earned * each.close[0] for each in rankings if len(each.rows)), default=0)
    return max(free * theirs / (theirs + own), fitting(nearest[:1], free)[1] * (theirs >= own))


def _written(
    packings: Sequence[Packing], shared: list[SharedLine], query: RecallQuery, today: date, *, bare: bool
) -> Recall:
    """What had to be taken out again is taken out of `shared` too."""
    shown, lines = query.shown, dict[int, BlockLine]()
    for place, packing in enumerate(packings):
        ids = packing.snapshot.passages["id"][list(packing.lines)].tolist()
        apart = (line._replace(session=line.session + place * _SESSIONS) for line in packing.lines.values())
        lines |= {each: line for each, line in zip(ids, apart, strict=True) if each not in shown.passage_ids}
    items = [(item, each) for each in packings for item, _ in each.items.values() if item.id not in shown.item_ids]
    shared[:] = [line for line in shared if line.item.id not in shown.item_ids]
    group = next((Group(packing.terms.asker) for packing in packings if packing.is_group), None)
    # The packing's costs are close estimates. The budget is a promise, so the finished block is counted.
    while items or lines or shared:
        own = [item for item, _ in items]
        text, tokens = block.write(today, own, lines.values(), shared, bare=bare, group=group)
        if tokens <= query.budget:
            item_ids = (*(item.id for item in own), *(line.item.id for line in shared))
            return Recall(block=text, tokens=tokens, passage_ids=tuple(lines), item_ids=item_ids)
        if lines:
            lines.popitem()
        elif shared:
            shared.pop()
        elif (packing := items[-1][1]).why["item", (item_id := items.pop()[0].id)] in ALWAYS:
            packing.why["item", item_id] = "no_room"
    return Recall()
