"""Taking things out of a memory, so that nothing derived from them is left.

`removal` is the one place where messages go, with their passages, items, summaries and replay blocks. `parts` erases
an item, a message or a conversation: `redaction` cuts words out of a message, and `echoes` finds what repeats them.
`purge` erases a space, a user or a tenant. The `eraser` runs both kinds of erasure, and then empties the caches and the
database's log.

`hidden` keeps a copy of what a user has had forgotten in a chat, so that it can be undone. `retention` erases by age.
"""
