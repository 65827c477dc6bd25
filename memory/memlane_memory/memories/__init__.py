"""O-Mem's three memories. In each, `writing` is how it is written and `searching` how it is searched, by `terms`."""
