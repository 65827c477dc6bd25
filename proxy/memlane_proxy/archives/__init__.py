"""Files that users bring. `reading` finds the records, `formats` understands them, and `importer` stores them."""
