"""Benchmarks. Run each from the checkout, as in `python -m bench.recall --help`. docs/benchmarks.md has the results."""
