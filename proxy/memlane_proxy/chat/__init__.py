"""Serves chat requests.

`handler` takes a request through every step. `request` reads it, `turns` finds the user's turn in it, `memory` plans
what to add and stores the exchange, and `status` makes the headers that tell the client what memory did.
"""
