"""Episodic memory: from clue words to the passages in which they were said."""
