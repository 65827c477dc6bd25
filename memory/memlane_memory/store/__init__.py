"""SQL, the one source of truth. Each module holds the queries of one table or a few close ones."""
