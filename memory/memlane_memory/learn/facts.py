"""Imports another memory layer's facts as items."""

from collections import Counter, defaultdict
from datetime import UTC, datetime
from functools import partial

from memlane_memory.manage import editing
from memlane_memory.ports import Clock
from memlane_memory.priority import run_by_size, wait_for_requests
from memlane_memory.records import Fact
from memlane_memory.store import items
from memlane_memory.store.items import Item
from memlane_memory.store.scope_store import ScopeStore


class FactImporter:
    def __init__(self, store: ScopeStore, clock: Clock, item_limit: int) -> None:
        self._store, self._clock, self._item_limit = store, clock, item_limit
        self._by_text: dict[str, list[Item]] | None = None

    async def add(self, fact: Fact) -> Counter[str]:
        if self._by_text is None:
            self._by_text = defaultdict(list)
            for item in await self._store.read_long(items.every):
                self._by_text[item.text].append(item)
        text = await run_by_size(len(fact.text), partial(editing.cleaned, fact.text))
        now, alike = self._clock.now(), self._by_text[text]
        moment = fact.moment or datetime.fromtimestamp(now, UTC)
        add = partial(
            editing.add,
            text=text,
            moment=moment.replace(tzinfo=moment.tzinfo or UTC),
            now=now,
            limit=self._item_limit,
            among=alike,
        )
        await wait_for_requests()
        item = await self._store.write(partial(add, type=fact.type, importance=0.5))
        counted = "already_stored" if item in alike else "items"
        alike.append(item)
        return Counter([counted])
