"""What the engine's process does between requests: its `maintenance`, and the `lanes` in which jobs run."""
