"""Taking things out of a memory, so that nothing derived from them is left.

`removal` is the one place where messages go, with their passages, items, summaries and replay blocks. `parts` plans the
erasure of an item, a message or a conversation, and finds the `echoes` that repeat it. `scopes` erases a space, a user or
a tenant. The `eraser` runs both, and then empties the caches and the database's log.

`hidden` keeps a copy of what a user has had forgotten in a chat, so that it can be undone. `retention` erases by age.
"""
