"""The third step: the edit that puts the blocks into the request, and how it is amended if the provider objects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from memlane_memory import Recall, support
from memlane_proxy.chat.recalling import Recalled
from memlane_proxy.chat.status import MemoryStatus
from memlane_proxy.wire.base import Entry
from memlane_proxy.wire.outline import Edit

_TOO_LONG = support.Pattern(r"(?i)context.{0,20}(length|window|size)|too (long|large|many tokens)|exceeds the maximum")
_UNBOUND_THINKING = support.Pattern(r"(?i)thinking.{0,200}(signature|bound|modified)|signature.{0,200}thinking")


@dataclass(frozen=True)
class Injection:
    recalled: Recalled
    edit: Edit | None

    @property
    def shown(self) -> Recall:
        """All the blocks that are sent."""
        return self.recalled.enrichment.shown if self.recalled.enrichment and self.edit else Recall()

    def amended(self, entries: Sequence[Entry] | None, answer: bytes) -> "Injection | None":
        """None unless the provider's refusal is of something that memory did."""
        refusal, enrichment = answer[: support.SMALL].decode(errors="replace"), self.recalled.enrichment
        if enrichment and self.shown.tokens and _TOO_LONG.search(refusal):
            return inject(
                replace(self.recalled, enrichment=enrichment.emptied(), status=MemoryStatus.skipped("context-too-long"))
            )
        if entries and _UNBOUND_THINKING.search(refusal) and any(entry.thinks for entry in entries):
            return replace(self, edit=replace(self.edit or Edit(), unthink=range(entries[-1].place + 1)))
        return None


def inject(recalled: Recalled) -> Injection:
    return Injection(recalled, recalled.enrichment.edit if recalled.enrichment and not recalled.only_watched else None)
