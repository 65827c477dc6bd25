"""What the engine's process does between requests.

`maintenance` has its start-up, its tick of once a second and its daily round. `lanes` says which job runs in each lane
of the queue, and with what limits.
"""
