"""O-Mem's three memories, each with the code that writes it and the code that searches it.

- `persona` holds who the user is and what has happened to them.
- `working` leads from topics to their interactions.
- `episodic` leads from clue words to the passages in which they were said.

`terms` reads a request into what they are searched by, and `matcher` scores stored texts against it. `lists` groups and
sums the persona's items, and `agenda` lays them out by day.
"""
