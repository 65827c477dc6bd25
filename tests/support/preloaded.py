"""What the processes of `forking` begin with."""

import gc

import memlane_proxy.cli
import memlane_proxy.server  # noqa: F401
from memlane_memory.lifecycle.maintenance import load_text_tools

load_text_tools()
gc.freeze()
