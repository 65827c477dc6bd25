"""Reads and edits requests and replies in each API's wire format. Nothing here does I/O.

`base` defines the interface, which `chat_completions`, `responses` and `messages` implement. `outline` uses it to
reduce a body to what memory works on, to count its tokens, and to apply memory's edits.
"""
