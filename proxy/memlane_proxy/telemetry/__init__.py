"""What the server reports about itself: `logs` formats the log, and `observer` records metrics and spans."""
