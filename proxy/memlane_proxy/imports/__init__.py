"""Files that users bring: `reading` finds the records, `formats` and `survey` check them, `importer` stores them."""
