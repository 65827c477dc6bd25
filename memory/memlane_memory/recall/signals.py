"""The evidence that a passage is what a request needs, as named columns of numbers."""

from dataclasses import dataclass

import numpy as np

from memlane_memory.episodic import Episodes
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.persona.profile import Profile
from memlane_memory.ports import Floats, Ints
from memlane_memory.recall.request import Request
from memlane_memory.store.passages import Trait
from memlane_memory.working import Topics


@dataclass(frozen=True)
class Offers:
    """What each memory recalled. One that failed or is switched off is None."""

    persona: Profile | None = None
    working: Topics | None = None
    episodic: Episodes | None = None


def candidates(snapshot: Snapshot, offers: Offers) -> Ints:
    offered = [offer.rows for offer in (offers.working, offers.episodic) if offer]
    if offers.persona and offers.persona.sources:
        offered.append(np.flatnonzero(np.isin(snapshot.passages["message_id"], list(offers.persona.sources)))[-60:])
    if not offered:
        return np.empty(0, np.int64)
    leading = np.concatenate([rows[:20] for rows in offered])
    rows = np.unique(np.concatenate([*offered, *(snapshot.layout.neighbours(leading, step) for step in (-1, 1))]))
    return rows[rows >= 0]


def signals(snapshot: Snapshot, request: Request, offers: Offers, rows: Ints) -> dict[str, Floats]:
    passages, zero = snapshot.passages, np.zeros(len(rows), np.float32)
    found = {"words": zero, "meaning": zero}
    if offers.episodic:
        found["words"] = offers.episodic.exact[rows] / max(float(offers.episodic.exact.max()), 1e-9)
    if offers.working:
        found["meaning"] = offers.working.standardised(passages.cosines(offers.working.meaning.vector, rows))
    found["only_asks"] = zero + (passages["traits"][rows] & Trait.ONLY_ASKS > 0)
    found["preference"] = zero + (passages["traits"][rows] & Trait.PREFERENCE > 0) * ("advice" in request.cues)
    found["speaker"] = zero + np.isin(passages["speaker"][rows], request.speakers)
    found["by_user"] = zero + passages["by_user"][rows] * (not request.speakers)
    found["length"] = np.log(passages["tokens"][rows] + 4.0)
    return found
