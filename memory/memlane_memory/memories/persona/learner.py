"""Add, Ignore, Update and End: how the extractor's verified findings change the persona."""

from collections.abc import Collection, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial

from memlane_memory.memories.persona.changes import Persona, repeats_it, shares_a_quote
from memlane_memory.memories.persona.entries import is_told_again
from memlane_memory.memories.persona.findings import Finding
from memlane_memory.store.items import Item
from memlane_memory.text.amounts import states
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.text.language import language_of
from memlane_memory.text.mentions import mentions_of


@dataclass(frozen=True)
class Learner:
    """Learns the findings of one answer, in order."""

    persona: Persona
    shown: Set[int] = frozenset()
    """The ids of the known facts that the model was shown."""
    _learnt: dict[Finding, int] = field(default_factory=dict)
    """The id of the item that each finding so far has become."""

    def target_of(self, finding: Finding) -> Item | None:
        target = finding.target
        if isinstance(target, Finding):
            return self.persona.get(self._learnt.get(target))
        return self.persona.get(target.id) if target else None

    def learn(self, finding: Finding) -> None:
        persona = self.persona
        target = self.target_of(finding)
        if finding.action == "ignore" and not target:
            return

        verbatim = [old for old in persona.related(finding.item) if _refines(finding.item, old) and old != target]
        new = _completed(finding, verbatim, target)
        stored: Item | None
        if target and finding.action == "ignore":
            stored = persona.reinforce(persona.whole_of(target), new)
            if new.list or new.repeats:
                persona.fill_in(stored, new)
        elif target and persona.whole_of(target).fixed:
            stored = persona.enter(replace(new, claim=True), verbatim)
        elif finding.action == "end":
            stored = self._end(new, target)
        else:
            stored = persona.enter(new, verbatim, self._current_part(target), partial(self._repeats, finding))

        if stored:
            self._learnt[finding] = stored.id
            persona.close([old for old in verbatim if old.id != stored.id], "absorbed", stored)

    def reconcile(self, first: Item, second: Item) -> None:
        """Settles two stored facts that cannot both hold: the later supersedes the earlier."""
        earlier, later = sorted((first, second), key=lambda item: (item.valid_from, item.id))
        if self.persona.whole_of(later).status == "current" and not self.persona.whole_of(earlier).fixed:
            self.persona.close(self._current_part(earlier), "superseded", later)

    def _repeats(self, finding: Finding, new: Item, old: Item) -> bool:
        if not new.list:
            return repeats_it(new, old)
        # An entry must get onto its list, even if an item that is on none has the same words.
        if not old.list or finding.is_another:
            return False
        return is_told_again(new, old, self.shown | set(self._learnt.values()))

    def _current_part(self, target: Item | None) -> list[Item]:
        """Returns the item by itself, taken out of any merged one, if it still holds."""
        part = self.persona.apart(target) if target else None
        return [part] if part and part.status == "current" else []

    def _end(self, new: Item, target: Item | None) -> Item | None:
        """Ends the target, and returns the item that records its ending. Returns None if nothing was ended."""
        if not target or self.persona.last_set(target) > new.valid_from:
            return None
        ended = self._current_part(target)
        if not ended:
            return None
        ending = self.persona.add(replace(new, status="superseded", valid_until=new.valid_from, temporary=False))
        self.persona.close(ended, "superseded", ending)
        return ending


def _refines(new: Item, old: Item) -> bool:
    """Whether `new` was distilled from the very words that `old` keeps verbatim."""
    if old.origin != "verbatim" or old.fixed or old.status != "current":
        return False
    return shares_a_quote(new, old)


def _completed(finding: Finding, verbatim: Sequence[Item], target: Item | None) -> Item:
    """Returns the finding's item with what the model left out, taken from the event it corrects or a verbatim item."""
    new = finding.item
    if target and finding.action == "update":
        new = _as_a_correction(new, target, finding.unstated)
    if not verbatim:
        return new

    old = max(verbatim, key=lambda item: item.importance)
    if "importance" in finding.unstated:
        new = replace(new, importance=old.importance)

    # An allergy must not pass with the sprain that was told in the same breath.
    words = stem_prefixes(old.text)
    if 2 * len(words & stem_prefixes(new.text)) > len(words):
        if "type" in finding.unstated:
            new = replace(new, type=old.type)
        if "lasts" in finding.unstated:
            new = replace(new, expires_at=old.expires_at)

    # Only the user can have marked a verbatim item.
    marks = [item.private for item in verbatim if item.private is not None]
    return replace(new, private=any(marks)) if marks else new


def _as_a_correction(new: Item, old: Item, unstated: Collection[str]) -> Item:
    """Returns `new` with the days, the list and the amount of the item that it corrects, where it gives none."""
    has_a_new_day = _names_a_day(new)
    if new.type == old.type == "event" and not has_a_new_day:
        new = replace(new, date_note=old.date_note, expires_at=old.expires_at or new.expires_at)
        new = replace(new, date=old.date, until=old.until, repeats=old.repeats)
        if old.amount is not None and not old.date:
            new = replace(new, date=old.day.isoformat())

    is_same_habit = has_a_new_day or 2 * len(new.clues & old.clues) >= len(old.clues)
    if old.repeats and not new.repeats and "repeats" in unstated and is_same_habit:
        new = replace(new, repeats=old.repeats, date=new.date or old.date, expires_at=old.expires_at)

    gives_no_amount = new.amount is None and not new.amount_unchecked
    if old.amount is not None and gives_no_amount and (has_a_new_day or states(new.text, old.amount)):
        new = replace(new, amount=old.amount, unit=old.unit)

    # An update that names no list, amount or day to come may be the news that a task is done.
    if old.list and (new.amount is not None or new.amount_unchecked or new.day > new.day_said):
        new = replace(new, list=new.list or old.list, unit=new.unit or old.unit, object=new.object or old.object)
    return replace(new, expires_at=None) if new.list else new


def _names_a_day(item: Item) -> bool:
    return bool(item.date or item.date_note or mentions_of(item.text, language_of(item.text), item.day_said))
