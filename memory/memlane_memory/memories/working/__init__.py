"""Working memory: from topics to their interactions.

A topic is a segment of a conversation or, once the extractor has named it, all the turns given that name.
"""
