"""The local embedder, and what the engine adds to any embedder."""
