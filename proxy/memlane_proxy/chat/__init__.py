"""A chat request. `path` is the whole of it, and each of its steps is a module here."""
