"""From a turn to a block: `request`, then the three memories side by side in `recaller`, `ranking`, and `block`."""
