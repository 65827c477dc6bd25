"""The background jobs that turn stored messages into memory, and the `importer`, which stores and queues past chats.

The `indexer` makes passages, provisional items and vectors, with no LLM. The `distiller` has an LLM, the extractor,
find facts in a `batch` of turns. The `reviewer` then looks for missed contradictions, the `merger` joins related facts,
and the `forgetter` carries out requests to forget. The `summariser` compacts old conversations, and the
`rereader` reads older messages again for lists.

`chat_models` chooses the extractor, and paces and caps its calls. The `flusher` hurries a scope's jobs and waits for
them. `policy_trial` shows what a policy would learn from a sample chat.
"""
