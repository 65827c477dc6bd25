"""One way to take a request: by itself, or as following from the turn before."""

from dataclasses import dataclass

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.memories.terms import SearchTerms
from memlane_memory.recall import last_time, overview
from memlane_memory.recall.ranking import Ranking, rank
from memlane_memory.recall.signals import Candidates


@dataclass(frozen=True)
class Reading:
    terms: SearchTerms
    candidates: Candidates
    ranking: Ranking

    @classmethod
    def of(cls, snapshot: Snapshot, terms: SearchTerms, candidates: Candidates) -> "Reading":
        return cls(terms, candidates, rank(snapshot, terms, candidates))

    @property
    def wants_last_time(self) -> bool:
        return last_time.is_wanted(self.terms, self.candidates)

    @property
    def wants_overview(self) -> bool:
        return overview.is_wanted(self.candidates)

    @property
    def need(self) -> float:
        """The chance that the request, so taken, needs memory."""
        return 1 if self.wants_last_time or self.wants_overview else self.ranking.need


def makes_sense_alone(terms: SearchTerms, candidates: Candidates) -> bool:
    """Unlike "and why?" or "make it shorter". Where its vector cannot tell, it must speak of the user."""
    if candidates.can_read:
        return candidates.reads("follow_up") < 0
    return terms.first_person or last_time.is_wanted(terms, candidates)
