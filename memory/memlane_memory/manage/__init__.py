"""What an owner or an operator does with a memory outside a chat.

`listings` and `search` browse it, `lists` shows its lists and agenda, and `receipts` what went into requests. `editor`
changes items by hand, with the help of `corrections`, and `keyed_items` under the operator's own ids.
`export` writes a memory out, `restore` reads it back, and
`erasure_preview` shows what an erasure would take.
"""
