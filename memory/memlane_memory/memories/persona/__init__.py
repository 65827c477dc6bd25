"""Persona memory: who the user is (attributes) and what happened to them (events).

`statements` takes provisional items from the user's own words. `extraction` shows an LLM a `transcript`, and
`verification` checks its `findings`, with the help of `quoted` and `borrowed`. The `learner` enters them through
`writing`. `merging` refines related attributes, and `searching` recalls.
"""
