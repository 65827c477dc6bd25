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
from memlane_memory.recall.summaries import summarised_ids
from memlane_memory.values.chats import Reason, Recall, checksum
from memlane_memory.values.receipts import ALWAYS, Why

_FRAME_TOKENS = 38
"""The tokens of a block's opening and closing."""
_HANDOVER_TOKENS = 12
_SMALLEST_WITH_HANDOVER = 120
"""With a smaller budget the block is bare: it does not end with the handover, which tells the model how to answer."""
_FOR_LATER_SPACES = 0.3
"""The share of the remaining tokens that a space must leave for the spaces after it."""
_SESSIONS_A_SPACE = 2**32
"""Session numbers are offset by this much for each space, so that those of two spaces never collide."""


def assemble(sources: Sequence[Source], shared: SharedMatches, query: RecallQuery, today: date) -> Recall:
    """Returns the block for a query, with the reasons why each line is shown or left out."""
    is_bare = query.turn.steered or query.budget < _SMALLEST_WITH_HANDOVER
    room = query.budget - _FRAME_TOKENS
    if not is_bare:
        room -= _HANDOVER_TOKENS

    sources = sorted(sources, key=lambda source: -source.ranking.need)
    offered = []
    if query.has_words and not query.only_essentials:
        offered = [line for line in shared.nearest if line.item.text not in query.visible]

    drafts, used = _drafts(sources, query, room)
    free = room - sum(draft.tokens_for_always for draft in drafts)
    standing = [line for line in shared.standing if line.item.pinned or not query.only_essentials]
    always, always_tokens = fitting(standing, free)
    fair_share = _fair_share(offered, sources, free - always_tokens)
    allowance = max(room - used - always_tokens, fair_share)
    nearest, nearest_tokens = fitting(offered, allowance, beside=always)

    # If the shared lines take tokens that the drafts have used, the drafts are made again in what remains.
    shared_tokens = always_tokens + nearest_tokens
    if used <= room < used + shared_tokens:
        drafts, _ = _drafts(sources, query, room - shared_tokens)

    recall = _write_block(drafts, [*always, *nearest], query, today, is_bare=is_bare)
    reasons = [reason for draft in drafts for reason in reasons_for(recall, draft)]
    reasons += _shared_reasons([*standing, *offered], recall, query)
    is_over_budget = len(always) < len(standing) or any(map(_lacks_a_fixed_item, drafts))
    failed = {"pinned": "over-budget"} if is_over_budget else {}
    return replace(recall, failed=failed, reasons=reasons)


def _drafts(sources: Sequence[Source], query: RecallQuery, room: int) -> tuple[list[Draft], int]:
    """Returns a draft for each space, and the tokens that they take together."""
    drafts = []
    left = room
    for source in sources:
        allowance = left
        if source is not sources[-1]:
            allowance = int(left * (1 - _FOR_LATER_SPACES))
        draft = select(source, query, allowance)
        drafts.append(draft)
        left -= allowance - draft.left
    return drafts, room - left


def _lacks_a_fixed_item(draft: Draft) -> bool:
    persona = draft.ranking.matches.persona
    if not persona:
        return False
    return any(draft.item_reasons.get(item.id) == "no_room" for item in persona.fixed)


def _fair_share(nearest: Sequence[SharedLine], sources: Sequence[Source], free: int) -> float:
    """Returns the tokens that the shared memories get when not everything fits.

    The free tokens are split by how closely the shared memories and the user's own match the request.
    """
    if not nearest:
        return 0

    user_score = 0.0
    for source in sources:
        ranking = source.ranking
        closeness = max(candidates.closeness.max(initial=0) for candidates in (ranking.facts, ranking.passages))
        user_score = max(user_score, ranking.need * closeness)

    shared_score = nearest[0].score
    share = free * shared_score / (shared_score + user_score)
    if shared_score >= user_score:
        _, best_line_tokens = fitting(nearest[:1], free)
        return max(share, best_line_tokens)
    return share


def _shared_reasons(offered: Sequence[SharedLine], recall: Recall, query: RecallQuery) -> list[Reason]:
    reasons = []
    for line in offered:
        if line.item.id in query.shown.item_ids:
            continue
        is_shown = line.item.id in recall.item_ids
        why: Why = "no_room"
        if is_shown and line.item.is_followed:
            why = "rule"
        elif is_shown:
            why = "pinned" if line.item.pinned else "matches"
        wording = checksum(line.item.text)
        reasons.append(Reason("item", line.item.id, round(line.score, 2), "shared", is_shown, why, wording))
    return reasons


def _write_block(
    drafts: Sequence[Draft], shared: Sequence[SharedLine], query: RecallQuery, today: date, *, is_bare: bool
) -> Recall:
    """Writes the lines that earlier blocks of the conversation do not show yet."""
    passages = _new_passages(drafts, query.shown)
    items = [(line, draft) for draft in drafts for line in draft.items.values()]
    items = [(line, draft) for line, draft in items if line.item.id not in query.shown.item_ids]
    shared = [line for line in shared if line.item.id not in query.shown.item_ids]
    group = next((Group(draft.terms.asker) for draft in drafts if draft.is_group), None)

    sections = [section for draft in drafts for section in draft.sections]

    # A draft's costs are close estimates. The budget is a promise, so the finished block is counted.
    while items or sections or passages or shared:
        item_lines = [line for line, _ in items]
        text, tokens = block.write(today, item_lines, sections, passages.values(), shared, bare=is_bare, group=group)
        if tokens <= query.budget:
            shown = [line.item for line in item_lines]
            shown += [item for section in sections for item in section.items]
            shown += [line.item for line in shared]
            return Recall(
                block=text,
                tokens=tokens,
                passage_ids=tuple(passages),
                item_ids=tuple(dict.fromkeys(item.id for item in shown)),
                counted_ids=tuple(item_id for section in sections for item_id in section.counted_ids),
                summarised_ids=tuple(passage_id for draft in drafts for passage_id in summarised_ids(draft)),
            )

        if passages:
            passages.popitem()
        elif shared:
            shared.pop()
        elif sections and all(draft.item_reasons[line.item.id] in ALWAYS for line, draft in items):
            sections.pop()
        else:
            line, draft = items.pop()
            del draft.items[line.item.id]
            draft.item_reasons[line.item.id] = "no_room"
    return Recall()


def _new_passages(drafts: Sequence[Draft], shown: Recall) -> dict[int, PassageLine]:
    """Returns the passages that add something to the earlier blocks, by their ids."""
    lines = {}
    for place, draft in enumerate(drafts):
        for row, line in draft.passages.items():
            passage_id = draft.snapshot.passages["id"].item(row)
            if passage_id in shown.passage_ids and not line.adds_to_itself:
                continue
            if place:
                line = line._replace(session=line.session + place * _SESSIONS_A_SPACE)
            lines[passage_id] = line
    return lines
