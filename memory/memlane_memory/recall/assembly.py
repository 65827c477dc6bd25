"""Makes one block, within one budget, from the user's spaces and the shared memories."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from memlane_memory.recall import block
from memlane_memory.recall.block import Group, PassageLine, SharedLine
from memlane_memory.recall.draft import Draft
from memlane_memory.recall.query import RecallQuery
from memlane_memory.recall.reasons import reasons_for
from memlane_memory.recall.selection import Source, select
from memlane_memory.recall.shared import SharedMatches, fitting
from memlane_memory.values.chats import Reason, Recall
from memlane_memory.values.receipts import Why

_FRAME = 38
_HANDOVER = 12
_SMALLEST_WITH_HANDOVER = 120
_FOR_LATER_SPACES = 0.3
_SESSIONS_A_SPACE = 2**32


def assemble(sources: Sequence[Source], shared: SharedMatches, query: RecallQuery, today: date) -> Recall:
    is_bare = query.turn.steered or query.budget < _SMALLEST_WITH_HANDOVER
    room = query.budget - _FRAME
    if not is_bare:
        room -= _HANDOVER
    sources = sorted(sources, key=lambda source: -source.ranking.need)
    offered = [] if query.only_essentials else [line for line in shared.nearest if line.item.text not in query.visible]

    drafts, used = _drafts(sources, query, room)
    free = room - sum(draft.tokens_for_always for draft in drafts)
    pinned, pinned_tokens = fitting(shared.pinned, free)
    allowance = max(room - used - pinned_tokens, _fair_share(offered, sources, free - pinned_tokens))
    nearest, nearest_tokens = fitting(offered, allowance, beside=pinned)
    if used + pinned_tokens + nearest_tokens > room >= used:
        drafts, _ = _drafts(sources, query, room - pinned_tokens - nearest_tokens)

    found = _written(drafts, [*pinned, *nearest], query, today, is_bare=is_bare)
    reasons = [reason for draft in drafts for reason in reasons_for(found, draft)]
    reasons += _shared_reasons([*shared.pinned, *offered], found, query)
    is_over = len(pinned) < len(shared.pinned) or any(map(_lacks_a_fixed_item, drafts))
    return replace(found, failed={"pinned": "over-budget"} if is_over else {}, reasons=reasons)


def _drafts(sources: Sequence[Source], query: RecallQuery, room: int) -> tuple[list[Draft], int]:
    """Returns a draft for each space, and the tokens that they take together."""
    drafts = []
    left = room
    for source in sources:
        own = left if source is sources[-1] else int(left * (1 - _FOR_LATER_SPACES))
        draft = select(source, query, own)
        drafts.append(draft)
        left -= own - draft.left
    return drafts, room - left


def _lacks_a_fixed_item(draft: Draft) -> bool:
    persona = draft.ranking.matches.persona
    return bool(persona and any(draft.item_reasons.get(item.id) == "no_room" for item in persona.fixed))


def _fair_share(nearest: Sequence[SharedLine], sources: Sequence[Source], free: int) -> float:
    """Returns the shared memories' tokens where not all fits. They go by how closely each side matches the request."""
    if not nearest:
        return 0
    own = 0.0
    for source in sources:
        ranking = source.ranking
        closeness = max(each.closeness.max(initial=0) for each in (ranking.facts, ranking.passages))
        own = max(own, ranking.need * closeness)
    theirs = nearest[0].score
    share = free * theirs / (theirs + own)
    if theirs >= own:
        return max(share, fitting(nearest[:1], free)[1])
    return share


def _shared_reasons(offered: Sequence[SharedLine], found: Recall, query: RecallQuery) -> list[Reason]:
    reasons = []
    for line in offered:
        is_shown = line.item.id in found.item_ids
        why: Why = "pinned" if line.item.pinned else "matches"
        if line.item.id not in query.shown.item_ids:
            score = round(line.score, 2)
            reasons.append(Reason("item", line.item.id, score, "shared", is_shown, why if is_shown else "no_room"))
    return reasons


def _written(
    drafts: Sequence[Draft], shared: Sequence[SharedLine], query: RecallQuery, today: date, *, is_bare: bool
) -> Recall:
    """Writes what earlier blocks of the conversation do not show yet."""
    passages = _new_passages(drafts, query.shown)
    items = [(line, draft) for draft in drafts for line in draft.items.values()]
    items = [(line, draft) for line, draft in items if line.item.id not in query.shown.item_ids]
    shared = [line for line in shared if line.item.id not in query.shown.item_ids]
    group = next((Group(draft.terms.asker) for draft in drafts if draft.is_group), None)

    # A draft's costs are close estimates. The budget is a promise, so the finished block is counted.
    while items or passages or shared:
        own = [line for line, _ in items]
        text, tokens = block.write(today, own, passages.values(), shared, bare=is_bare, group=group)
        if tokens <= query.budget:
            item_ids = (*(line.item.id for line in own), *(line.item.id for line in shared))
            return Recall(block=text, tokens=tokens, passage_ids=tuple(passages), item_ids=item_ids)
        if passages:
            passages.popitem()
        elif shared:
            shared.pop()
        else:
            line, draft = items.pop()
            del draft.items[line.item.id]
            draft.item_reasons[line.item.id] = "no_room"
    return Recall()


def _new_passages(drafts: Sequence[Draft], shown: Recall) -> dict[int, PassageLine]:
    """Returns by their ids the passages that add something to the earlier blocks."""
    found = {}
    for place, draft in enumerate(drafts):
        for row, line in draft.passages.items():
            number = draft.snapshot.passages["id"].item(row)
            if line.adds_to_itself or number not in shown.passage_ids:
                found[number] = line._replace(session=line.session + place * _SESSIONS_A_SPACE)
    return found
