"""A conversation as it passes through memory: which turn a request is, what it is given, and what is kept of it.

`request` describes a request and its reply in any wire format. A client resends its whole history with each request.
`transcript` hashes that history once, and `alignment` says of each turn whether it is stored, edited, new or barred.
For the newest turn it asks `placement`, which recognises a retry, a regenerated reply, a branch or a fork. `marks`
knows what was said off the record, or has been erased.

`planner` makes a `plan` for the request: the earlier blocks from `replay`, a new block from recall, and a cut if the
history is longer than its `window`. `stored_cuts` stores each cut, and the turns that it leaves out. `admission` keeps
an overload from making every plan late.

When the reply has come, the `recorder` stores the exchange through `intake`, and `revisions` retires what it replaces.
The `spool` holds exchanges while the store cannot take them.
"""
