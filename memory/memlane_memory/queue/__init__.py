"""The durable queue of background work.

`jobs` has its rows and their queries. The `worker` claims and runs them, each kind in a lane of its own. `room` limits
how many jobs an import may add. The lanes themselves are set up in `lifecycle.lanes`.
"""
