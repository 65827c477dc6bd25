"""From a turn to a block: `terms`, then the three memories side by side in `recaller`, `ranking`, and `block`."""
