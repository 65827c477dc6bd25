"""Persona memory: who the user is (attributes) and what happened to them (events).

`statements` keeps the user's own words about themselves. `extraction` asks an LLM for findings, `verification` checks
them against those words, and `writing` applies them. `merging` refines near-duplicates. `searching` recalls.
"""
