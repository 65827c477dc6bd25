"""Add, Ignore and Update: how the extractor's verified findings enter the persona."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from memlane_memory.memories.persona.extraction import Action
from memlane_memory.memories.persona.statements import HOME
from memlane_memory.memories.persona.writing import Persona
from memlane_memory.store.items import USER, Item
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.text.quotes import overlap


@dataclass(frozen=True, eq=False)
class Finding:
    action: Action
    item: Item
    target: "Item | Finding | None" = None
    """A known item, or an earlier finding of the same answer."""
    unstated: Collection[str] = ()
    """The fields that the model left out."""


@dataclass(frozen=True)
class Learner:
    """For the findings of one answer, in order."""

    persona: Persona
    shown: Collection[int]
    """The items that the model could have named."""
    _learnt: dict[Finding, int] = field(default_factory=dict)

    def target_of(self, finding: Finding) -> Item | None:
        if isinstance(target := finding.target, Finding):
            return self.persona.get(self._learnt.get(target))
        return self.persona.get(target.id) if target else None

    def learn(self, finding: Finding) -> None:
        persona, target = self.persona, self.target_of(finding)
        if finding.action == "ignore" and not target:
            return
        verbatim = [old for old in persona.related(finding.item) if _refines(finding.item, old) and old != target]
        new = _completed(finding, verbatim)
        passed_on = self._undo_updates(new, verbatim)
        target = self.target_of(finding)
        if target and finding.action == "ignore":
            stored: Item | None = persona.reinforce(persona.whole_of(target), new)
        elif target and persona.whole_of(target).fixed:
            stored = persona.enter(replace(new, claim=True), verbatim)
        elif finding.action == "end":
            stored = self._end(new, target)
        else:
            stored = persona.enter(new, verbatim, self._rivals(new, target, verbatim))
        if stored:
            self._learnt[finding] = stored.id
            persona.close([old for old in verbatim if old.id != stored.id], "absorbed", stored)
            persona.close(passed_on, "superseded", stored)

    def _undo_updates(self, new: Item, verbatim: Sequence[Item]) -> list[Item]:
        """Returns those that stand: the model was not shown the old home, and it agrees on the new one."""
        standing = []
        for old in verbatim:
            for earlier in self.persona.superseded_by(old):
                if earlier.id not in self.shown and _same_home(new, old):
                    standing.append(earlier)
                else:
                    self.persona.reopen(earlier)
        return standing

    def _rivals(self, new: Item, target: Item | None, verbatim: Sequence[Item]) -> list[Item]:
        """With any later home, by which indexing has already superseded these very words."""
        moves = (old.successor_id for old in verbatim if old.status == "superseded" and _same_home(new, old))
        later = [item for item in map(self.persona.get, moves) if item]
        return later + ([target] if target and (target := self.persona.apart(target)).status == "current" else [])

    def _end(self, new: Item, target: Item | None) -> Item | None:
        if not target or target.valid_from > new.valid_from:
            return None
        if (target := self.persona.apart(target)).status != "current":
            return None
        ending = self.persona.add(replace(new, status="superseded", valid_until=new.valid_from, temporary=False))
        self.persona.close([target], "superseded", ending)
        return ending


def _refines(new: Item, old: Item) -> bool:
    """Whether `new` was distilled from the very words that `old` keeps verbatim."""
    if old.origin != "verbatim" or old.fixed or old.status not in ("current", "superseded"):
        return False
    source, first = new.evidence[0], old.evidence[0]
    return first.message_id == source.message_id and overlap(first.quote, source.quote)


def _same_home(new: Item, old: Item) -> bool:
    lasting = new.subject == USER and not new.expires_at
    return lasting and old.predicate == HOME and stem_prefixes(old.object) <= stem_prefixes(new.text)


def _completed(finding: Finding, verbatim: Sequence[Item]) -> Item:
    """What the model left out is taken from what indexing made of the same words."""
    new, unstated = finding.item, finding.unstated
    if not (old := max(verbatim, key=lambda item: item.importance, default=None)):
        return new
    fields = {"type": "type", "importance": "importance", "lasts": "expires_at"}
    # An allergy must not pass with the sprain that was told in the same breath.
    words = stem_prefixes(old.text)
    taken = unstated if 2 * len(words & stem_prefixes(new.text)) > len(words) else {"importance"}.intersection(unstated)
    if marks := [each.private for each in verbatim if each.private is not None]:
        new = replace(new, private=any(marks))  # Only the user can have set that.
    new = replace(new, **{fields[name]: getattr(old, fields[name]) for name in taken})
    return replace(new, predicate=HOME, object=old.object) if not new.predicate and _same_home(new, old) else new
