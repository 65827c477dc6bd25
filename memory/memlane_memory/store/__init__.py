"""The SQL store, which is the one source of truth. Most modules hold the queries of one table or a few close ones.

- Transactions: `database` runs them on a `backend`, which is `sqlite` or `postgres`. `scopes` and `scope_store` confine
  them to one scope, and `scope_state` reads what a chat needs first.
- Format: `schema` has the tables, `upgrade` runs the `migrations`, and `backups` copies a whole store. `codec` encrypts
  values, and `encryption` changes the master key.
- What is remembered: `messages`, `turns`, `passages`, `items`, `topics`, `summaries` and their `vectors`.
- What is kept of requests: `blocks`, `cuts`, `receipts` and `provider_ids`. `chat_log` buffers blocks and receipts.
- Erasure: `tombstones`, `tickets`, `forgettings` and `removals`.
- Administration: `keys`, `policies`, `user_settings`, `usage`, `audit` and `store_metadata`.
"""
