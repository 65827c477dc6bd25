"""The durable queue: `jobs` are its rows, and the `worker` runs each kind in one of its `lanes`."""
