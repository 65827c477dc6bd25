"""Memory as something to look after: browsing, searching, editing, erasure, retention, export and restoring."""
