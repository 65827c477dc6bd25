"""From an exchange to memory: the `recorder` or the `importer` stores and queues it, and jobs do the rest."""
