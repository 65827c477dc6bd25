"""Digests: the parts of a block for requests that need all the facts on something, and not only the nearest.

`lists` writes the lists that `list_choice` picks, with their totals, `days` the events of a
period and the agenda, and `story` the history of a subject. `lines` has what they share.
"""
