"""Persona memory: who the user is (attributes) and what happened to them (events).

`statements` keeps the user's own words about themselves. `extraction` asks an LLM for findings, `support` checks them
against those words, and `changes` applies them. `merging` refines near-duplicates. `profile` recalls.
"""
