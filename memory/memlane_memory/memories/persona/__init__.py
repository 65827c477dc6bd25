"""Persona memory: who the user is (attributes) and what happened to them (events).

`statements` keeps the user's own words about themselves. `extraction` shows an LLM a `transcript`, `verification`
checks its `findings`, and `writing` stores both kinds. `merging` refines related attributes. `searching` recalls.
"""
