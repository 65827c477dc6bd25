"""Pure functions over text.

- Splitting and measuring: `sentences`, `tokens` and `lengths`.
- Words: `language` holds the word lists, `clues` the search terms, and `private_terms` the sensitive vocabulary.
  `case` folds a text for filters.
- Time: `dates` handles days and zones, and `mentions` finds the days that a text refers to.
- Sources: `quotes` locates a quotation, `particulars` checks names and numbers, and `pastes` finds pasted text.
- Cleaning: `secrets` removes credentials, `reasoning` drops a model's reasoning, and `markup` escapes stored text.
- `patterns` gives every regular expression a time limit.
"""
