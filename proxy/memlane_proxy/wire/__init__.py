"""Wire formats. Each reads and writes the shared notion of a turn in `base`, and does no I/O."""
