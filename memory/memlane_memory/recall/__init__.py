"""From a turn to a block: `query`, `loading`, the three memories side by side, `ranking`, `packing` and `block`."""
