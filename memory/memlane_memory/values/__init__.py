"""The plain values that callers hand to the engine and get back from it. None of them does any I/O.

`chats` has turns and recalls, `views` a memory as its owner sees it, `receipts` what went into a request, `records` what
an import holds, and `operations` what an operator is shown. `options` and `policy` configure the engine.
"""
