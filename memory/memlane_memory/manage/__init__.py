"""What an owner or an operator does with a memory outside a chat.

`lists` and `search` browse it, and `receipts` shows what went into requests. `editor` changes items by hand, and
`keyed_items` under the operator's own ids. `export` writes a memory out, `restore` reads it back, and
`erasure_preview` shows what an erasure would take.
"""
