"""Pure functions over text: sentences, clue words, dates, secrets and tokens."""
