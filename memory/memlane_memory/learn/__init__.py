"""From an exchange to memory: `intake` or `importing` stores and queues it, and the `worker` runs the other modules."""
