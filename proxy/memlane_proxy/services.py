"""The long-lived parts that every request uses."""

import asyncio
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from memlane_config import Settings
from memlane_memory import Memory
from memlane_memory.for_proxy.store import Store
from memlane_proxy.auth.access import Access
from memlane_proxy.auth.front_ends import FrontEnds
from memlane_proxy.http.offload import Parsing
from memlane_proxy.providers.extractor import Extractors
from memlane_proxy.providers.ownership import Ownership
from memlane_proxy.providers.passthrough import Passthrough
from memlane_proxy.providers.router import Router
from memlane_proxy.providers.upstream import Upstream
from memlane_proxy.telemetry.observer import Observer


@dataclass(frozen=True, kw_only=True)
class Services:
    settings: Settings
    memory: Memory
    store: Store
    access: Access
    front_ends: FrontEnds
    router: Router
    upstream: Upstream
    extractors: Extractors
    ownership: Ownership
    passthrough: Passthrough
    observer: Observer
    parsing: Parsing = field(default_factory=Parsing)
    importing: WeakValueDictionary[tuple[str, str], asyncio.Lock] = field(default_factory=WeakValueDictionary)
    """A lock for each tenant and user, so that a user's files are read one at a time."""
