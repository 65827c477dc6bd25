"""Writes a passage as a line of a block: its speaker, its words, and notes on their dates and on what has changed."""

from collections.abc import Iterable, Sequence

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.recall import block
from memlane_memory.recall.block import PassageLine
from memlane_memory.recall.privacy.disclosure import Disclosure, Verdict
from memlane_memory.store.items import Item
from memlane_memory.store.passages import Trait
from memlane_memory.text.dates import local_day
from memlane_memory.text.markup import PASTED, noted, speaker_label
from memlane_memory.text.tokens import count_tokens


def passage_line(
    disclosure: Disclosure, row: int, verdict: Verdict, outdated: Sequence[Item], *, is_cut: bool = False
) -> PassageLine:
    """Returns the line for the part of a passage that may be shown. `outdated` are the superseded items in it."""
    snapshot = disclosure.ranking.snapshot
    passages = snapshot.passages
    offset = passages["utc_offset"].item(row)
    traits = passages["traits"].item(row)
    speaker = PASTED
    if not traits & Trait.PASTED:
        speaker = speaker_label(snapshot.speakers[passages["speaker"].item(row)], passages["role"][row])

    notes = _changes(snapshot, row, verdict.text, outdated, offset)
    if traits & Trait.FICTION:
        notes.append(block.IN_A_STORY)
    is_whole = verdict.text == passages["text"][row]
    date_note = passages["date_note"][row]
    if not is_whole:
        date_note = _dates_in(verdict.text, date_note)
    text = noted(verdict.text, date_note, *notes)

    tokens = passages["tokens"].item(row)
    if notes or not is_whole:
        tokens = count_tokens(f"{speaker}: {text}\n")

    return PassageLine(
        local_day(passages["created_at"].item(row), offset),
        snapshot.layout.session.item(row),
        snapshot.layout.place.item(row),
        speaker,
        text,
        verdict.text,
        tokens,
        is_cut=is_cut,
        adds_to_itself=verdict.why == "asked" and disclosure.has_harmless_part(row),
    )


def _changes(snapshot: Snapshot, row: int, text: str, outdated: Sequence[Item], offset: int) -> list[str]:
    """Returns the notes that say what no longer holds. If more of the passage stands, they name the words."""
    if not outdated:
        return []
    others_stand = any(item.status == "current" for item in snapshot.facts_in(row))
    if not others_stand or quoted_length(outdated) == len(text):
        return [f"superseded {local_day(outdated[0].valid_until or 0, offset)}"]

    ends_by_quote = {}
    for item in outdated:
        quote = next(source.quote for source in item.evidence if source.quote in text)
        ends_by_quote[quote] = item.valid_until or 0
    return [f'"{quote}" held only until {local_day(until, offset)}' for quote, until in ends_by_quote.items()]


def _dates_in(text: str, date_note: str) -> str:
    """Returns the entries of a date note, each of the form "words = date", whose words are in the text."""
    lowered = text.lower()
    return "; ".join(entry for entry in date_note.split("; ") if entry.partition(" = ")[0] in lowered)


def quoted_length(items: Iterable[Item]) -> int:
    """Returns the characters that the items' first quotes have together."""
    return sum(len(item.evidence[0].quote) for item in items)
