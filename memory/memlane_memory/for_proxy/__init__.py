"""What the proxy needs of the engine beside its public names. The proxy imports nothing else, and none of it is public.

`chat` has the types that `Memory.prepare` and `Memory.commit` take. `store` opens the database without an engine.
`models` loads and tries an embedder or an extractor. `helpers` is quick to import, for parsers and commands.
"""
