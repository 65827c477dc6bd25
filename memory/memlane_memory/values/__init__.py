"""The plain values that callers hand to the engine and get back from it.

`chats` has scopes, turns and recalls, and `speakers` works out who said what in a turn. `views` has a memory as its
owner sees it, `receipts` what went into a request, `records` what an import holds, and `operations` what an operator
is shown. `options` and `policy` configure the engine. None of them uses the store or the network.
"""
