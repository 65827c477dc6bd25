"""Recall: from a request to the block that the model reads.

- `query` holds what recall needs of a turn, and `loader` reads the scope's state and snapshots.
- `recaller` searches the three memories under one deadline, and gathers their results in `matches`.
- `ranker` gives each fact and passage the chance that the request needs it, from `fact_features` and
  `passage_features`, with the small networks in `fit`. `cut_turns` ranks the turns that a window has cut.
- `privacy` estimates how likely each fact and clause is to be private, and decides what a request may be told.
- `digests` writes whole lists, periods, agendas and stories, for the requests in which `digest_labels` reads that wish.
- `selection` fills a `draft` with the `essentials`, any digest, and the lines that are worth their tokens. `exclusions`
  says which passages must stay out, and which need their correction beside them. `passage_lines` words each
  passage, and `summaries` adds a conversation's summary.
- `assembly` joins the drafts of several spaces with the `shared` memories. `block` writes the text, and `reasons`
  explains it for the receipt.
"""
